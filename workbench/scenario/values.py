"""Holding a tensor's values against expected ones."""

from pathlib import Path
from typing import Any

from opscope.engine.core.arrays import read_array
from opscope.engine.core.dtypes import DType
from opscope.engine.core.errors import OpError
from opscope.engine.core.lazy import np
from opscope.engine.core.tensor import Tensor
from opscope.workbench.accuracy.floats import Array, distance, magnitude, mismatches, widened
from opscope.workbench.accuracy.policies import Tolerance, dtype_default, passes_zeros
from opscope.workbench.language.arrays import load_array
from opscope.workbench.scenario.case import Problem
from opscope.workbench.scenario.document import Key

TOLERANCE_KEYS = ("rtol", "atol")
_WORST_SHOWN = 5


def check_values(tensor: Tensor, expect: dict[str, Any], key: Key, folder: Path) -> Problem | None:
    """`expect` has `values`, and may have `rounding` and the `TOLERANCE_KEYS`."""
    try:
        wanted, allowed = _expected(tensor, expect, folder)
    except OpError as error:
        return Problem(key, str(error))
    got = widened(read_array(tensor).reshape(-1))
    wrong = np.flatnonzero(mismatches(got, wanted, allowed))
    errors = distance(got, wanted)
    if not wrong.size:
        return None
    worst = wrong[np.argsort(-errors[wrong], kind="stable")[:_WORST_SHOWN]]
    detail = tuple(
        f"at {[int(i) for i in np.unravel_index(k, tensor.shape)]}: "
        f"expected {_shown(wanted[k], tensor.dtype)}, got {_shown(got[k], tensor.dtype)}, "
        f"error {errors[k]:.3g}"
        for k in worst
    )
    rtol, atol, _ = _tolerance(expect, tensor.dtype)
    bound = f"rtol {rtol:g}, atol {atol:g}{', and rounding' * bool(expect.get('rounding'))}"
    return Problem(key, f"{wrong.size:,} of {got.size:,} elements differ ({bound})", detail)


def is_all_nan(tensor: Tensor) -> bool:
    has_floats = tensor.dtype.is_inexact and tensor.numel() and tensor.storage.has_data
    return bool(has_floats and np.isnan(read_array(tensor)).all())


def is_too_wide(tensor: Tensor, expect: dict[str, Any], folder: Path) -> bool:
    """Whether zeros would pass as well. The values must have passed `check_values`."""
    return passes_zeros(*_expected(tensor, expect, folder))


def _tolerance(expect: dict[str, Any], dtype: DType) -> Tolerance:
    rtol, atol, _ = dtype_default(dtype)
    return Tolerance(expect.get("rtol", rtol), expect.get("atol", 0 if "rounding" in expect else atol))


def _expected(tensor: Tensor, expect: dict[str, Any], folder: Path) -> tuple[Array, Array]:
    """The values, flat, and the error that each may have. The tensor gives only its shape and dtype."""
    with np.errstate(all="ignore"):
        wanted = _rounded(widened(_expected_array(expect["values"], tensor, folder)), tensor.dtype)
    given = expect.get("rounding", 0)
    rounding = magnitude(load_array(folder / given) if isinstance(given, str) else given)
    if rounding.ndim and rounding.size != wanted.size:
        raise OpError("shape", f"`rounding` has {rounding.size:,} bounds for {wanted.size:,} values")
    return wanted, _tolerance(expect, tensor.dtype).allowed(wanted, tensor.dtype) + rounding.reshape(-1)


def _expected_array(values: Any, tensor: Tensor, folder: Path) -> Array:
    """The expected values, flat. If they are nested, it must be in the tensor's shape."""
    if isinstance(values, str) and values.endswith(".npy"):
        array = load_array(folder / values)
    else:
        try:
            array = np.array(_numbers(values))
        except ValueError:
            raise OpError("shape", "these lists differ in length, so they are no tensor") from None
        if tensor.dtype.is_complex and array.shape in ((*tensor.shape, 2), (tensor.numel(), 2)):
            array = np.ascontiguousarray(array, np.float64).view(np.complex128)[..., 0]
    if array.size != tensor.numel():
        raise OpError("shape", f"expected {array.size:,} values, but the shape is {list(tensor.shape)}")
    if array.ndim > 1 and array.size and array.shape != tensor.shape:
        raise OpError("shape", f"expected values of shape {list(array.shape)}, got {list(tensor.shape)}")
    return array.reshape(-1)


def _numbers(values: Any) -> Any:
    if isinstance(values, list):
        return [_numbers(item) for item in values]
    return float(values) if isinstance(values, str) else values


def _rounded(wanted: Array, dtype: DType) -> Array:
    """`0.1` stands for the nearest number of the dtype, but nothing finite stands for an infinity."""
    if not dtype.is_inexact or (wanted.dtype.kind == "c" and not dtype.is_complex):
        return wanted
    rounded = widened(wanted.astype(dtype.numpy))
    return np.where(np.isfinite(rounded), rounded, wanted)


def shortest(number: Any, dtype: DType) -> Any:
    """The float with the fewest digits that is the same number in `dtype`. Anything else stays as it is."""
    if not isinstance(number, float) or not dtype.is_inexact:
        return number
    convert = dtype.real.numpy.type
    with np.errstate(all="ignore"):
        candidates = (float(f"{number:.{digits}g}") for digits in range(4, 10))
        return next((short for short in candidates if float(convert(short)) == number), number)


def _shown(number: Any, dtype: DType) -> str:
    return str(shortest(number.item(), dtype))
