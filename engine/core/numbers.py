"""Python numbers as arguments of ops."""

from math import isfinite

from opscope.engine.core import dtypes
from opscope.engine.core.dtypes import DType, Kind, Number
from opscope.engine.core.errors import OpError


def as_number(value: object) -> Number | None:
    """`value` as a plain Python number, or None if it is not one. NumPy scalars count."""
    if type(value).__module__ in ("numpy", "ml_dtypes") and not hasattr(value, "__len__"):
        value = getattr(value, "item", lambda: None)()
    for kind in dtypes.NUMBER_DTYPES:
        if isinstance(value, kind):
            if kind is int and not -(1 << 63) <= int(value) < 1 << 63:  # type: ignore[call-overload]
                raise OpError("argument", "an integer argument does not fit in int64")
            return kind(value)
    return None


def check_fits(number: Number, dtype: DType, label: str = "the value") -> None:
    """Refuse a number that PyTorch would not convert to `dtype`."""
    if dtype.kind is Kind.BOOL:
        return
    low, high = dtype.bounds
    if dtype.is_inexact:
        fits = all(low <= part <= high or not isfinite(part) for part in (number.real, number.imag))
    else:
        # A negative int may wrap round in an unsigned dtype.
        fits = (-high if low == 0 and isinstance(number, int) else low) <= number.real <= high
    if not fits or (number.imag and not dtype.is_complex):
        raise OpError("argument", f"{label} {number!r} cannot be converted to {dtype} without overflow")
