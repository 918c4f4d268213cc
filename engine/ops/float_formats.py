"""Ops on the fields of a floating-point number: its sign bit, its exponent and its last place."""

from math import inf
from typing import Any, NamedTuple

from opscope.engine.core import dtypes
from opscope.engine.core.errors import OpError
from opscope.engine.core.lazy import np
from opscope.engine.core.tensor import Tensor
from opscope.engine.dispatch.op import Form, Like, Sample
from opscope.engine.dispatch.pointwise import Pointwise
from opscope.engine.iterator.config import BINARY, UNARY
from opscope.engine.ops.comparison import PREDICATE
from opscope.engine.ops.declare import declare
from opscope.engine.ops.elementwise import delivered, no_slope, ops, record, result_type, unary
from opscope.engine.scalar import maths
from opscope.engine.scalar.value import Value, constant, where

_BITS = {2: dtypes.int16, 4: dtypes.int32, 8: dtypes.int64}


def _bits(x: Value) -> Value:
    return x.view(_BITS[x.dtype.itemsize])


def _check_bool_output(plan: Any) -> None:
    if (output := plan.outputs[0]).meta.dtype is not dtypes.bool_:
        raise OpError("dtype", f"the result is bool, and {output} is {output.meta.dtype}")


def _define_test(name: str, summary: str, of_floats: Any, of_integers: Any) -> None:
    unary(
        name,
        summary,
        PREDICATE,
        lambda x: of_floats(x) if x.dtype.is_inexact else of_integers(x),
        lambda x: getattr(np, name)(x + 0.0 if x.dtype.kind in "biu" else x),
        dtypes=dtypes.REALS,
        check=_check_bool_output,
        forms=Form.FUNCTIONAL | Form.OUT,
    )


def _never(x: Value) -> Value:
    return constant(False, dtypes.bool_)


_define_test("signbit", "Whether the sign bit is set, as in -0.0.", lambda x: _bits(x) < 0, lambda x: x < 0)
_define_test("isposinf", "Whether input is +inf.", lambda x: x == inf, _never)
_define_test("isneginf", "Whether input is -inf.", lambda x: x == -inf, _never)


def _nextafter(a: Value, b: Value, stored: str) -> Value:
    """Neighbouring floats of one sign have neighbouring bits."""
    dtype = dtypes.BY_NAME[stored]
    bits = _bits(where(a == 0, maths.copysign(a, b), a).to(dtype))
    moved = where((a == 0) | ((a < b) == (a > 0)), bits + 1, bits - 1).view(dtype).to(a.dtype)
    return where(maths.isnan(a) | maths.isnan(b), a + b, where(a == b, b, moved))


_NEXTAFTER = Pointwise("nextafter", _nextafter, ("input", "other"), BINARY, dtypes.FLOATS)
record(
    _NEXTAFTER,
    "The number next to input in the direction of other.",
    ["nextafter(Tensor self, Tensor other) -> Tensor"],
    run=lambda input, other, out=None: _NEXTAFTER(
        input, other, out=out, stored=result_type(input, other).name
    ),
    reference=lambda input, other, result_dtype: np.nextafter(
        input.astype(result_dtype.numpy), other.astype(result_dtype.numpy)
    ),
    derivatives={"input": lambda grad, input, other: ops.where(input != other, grad, 0), "other": no_slope},
    samples=(Sample(Like(), Like()), Sample(Like(), Like("n"))),
)


def _fields(x: Value) -> tuple[Value, Value]:
    """A mantissa from 0.5 to 1, and an exponent. 0, infinities and NaN are their own mantissa."""
    width, bias = (23, 126) if x.dtype is dtypes.float32 else (52, 1022)
    is_tiny, is_plain = abs(x) < 2.0**-bias, (x != 0) & maths.isfinite(x)
    bits = _bits(where(is_tiny, x * 2.0**width, x))
    exponent = ((bits >> width) & (2 * bias + 3)) - bias
    mantissa = (bits - (exponent << width)).view(x.dtype)
    return where(is_plain, mantissa, x), where(is_plain, where(is_tiny, exponent - width, exponent), 0)


_MANTISSA = Pointwise("frexp", lambda x: _fields(x)[0], ("input",), UNARY, dtypes.FLOATS)
_EXPONENT = Pointwise(
    "frexp", lambda x: _fields(x)[1], ("input",), PREDICATE._replace(static_dtype=dtypes.int32), dtypes.FLOATS
)


class MantissaAndExponent(NamedTuple):
    mantissa: Tensor
    exponent: Tensor


@declare(
    "unary",
    "frexp(Tensor self) -> (Tensor mantissa, Tensor exponent)",
    forms=Form.FUNCTIONAL | Form.OUT,
    reference=lambda input: np.frexp(input),
    derivatives={"input": lambda grad, result1: ops.ldexp(grad[0], -result1)},
    dtypes=dtypes.FLOATS,
)
def frexp(input: Tensor, out: tuple[Any, Any] = (None, None)) -> MantissaAndExponent:
    """A mantissa of magnitude 0.5 to 1, and an int32 exponent, with mantissa * 2 ** exponent == input."""
    if out[1] is not None and out[1].dtype is not dtypes.int32:
        raise OpError("dtype", f"frexp() writes its exponent to an int32 tensor, not to a {out[1].dtype} one")
    exponent = _EXPONENT(input, out=out[1])  # first, since the mantissa may replace the input
    return MantissaAndExponent(_MANTISSA(input, out=out[0]), exponent)


def _shifted(x: Value, exponent: Value) -> Value:
    """In thirds, each of which is a power of two that float64 holds."""
    rest = maths.minimum(maths.maximum(exponent.to(dtypes.int64), -2200), 2200)
    third, wide = (rest * 85) >> 8, x.to(dtypes.float64)
    for step in (rest - 2 * third, third, third):
        wide = wide * ((step + 1023) << 52).view(dtypes.float64)
    return wide.to(x.dtype)


_SHIFT = Pointwise("ldexp", _shifted, ("input", "other"), BINARY, dtypes.FLOATS, masks=("other",))


@declare(
    "binary",
    "ldexp(Tensor self, Tensor other) -> Tensor",
    forms=Form.ALL,
    reference=lambda input, other: input * 2.0**other,
    derivatives={
        "input": lambda grad, other: ops.ldexp(grad, other.conj_physical()),
        "other": lambda grad, result: grad * result.conj_physical() * 0.6931471805599453,
    },
    samples=(Sample(Like(), Like()), Sample(Like(), Like("n", dtypes.int32))),
    tolerance_ulp=4,
    rounds_midway=True,
)
def ldexp(input: Tensor, other: Tensor, out: Tensor | None = None) -> Tensor:
    """input * 2 ** other. With a float and an integer it is exact, and cannot overflow on the way."""
    if input.dtype.is_floating_point and not other.dtype.is_inexact:
        return _SHIFT(input, other, out=out)
    is_plain = input.dtype is dtypes.float32 or not input.dtype.is_inexact
    return ops.mul(input, ops.pow(2.0 if is_plain else input.new_full((), 2), other), out=out)


@declare(
    "binary",
    *(
        f"float_power({a} self, {b} exponent) -> Tensor"
        for a, b in (("Tensor", "Tensor"), ("Tensor", "Scalar"), ("Scalar", "Tensor"))
    ),
    forms=Form.ALL,
    reference=lambda input, exponent: np.float_power(input, exponent),
    samples=tuple(Sample(Like("m n", None, 1, 4), exponent) for exponent in (Like("n"), 2, 1.75)),
    composite=True,
    tolerance_ulp=4,
    rounds_midway=True,
)
def float_power(input: Any, exponent: Any, out: Tensor | None = None) -> Tensor:
    """input ** exponent, in float64 or complex128."""
    dtype = dtypes.complex128 if result_type(input, exponent).is_complex else dtypes.float64
    widen = complex if dtype.is_complex else float
    operands = (x.to(dtype, copy=x is out) if isinstance(x, Tensor) else widen(x) for x in (input, exponent))
    return delivered(ops.pow(*operands), out, input, exponent, casts=False)
