"""Quotients and remainders."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

from opscope.engine.core import dtypes
from opscope.engine.core.arrays import read_array
from opscope.engine.core.dtypes import DType
from opscope.engine.core.errors import OpError
from opscope.engine.core.lazy import np
from opscope.engine.core.tensor import Tensor
from opscope.engine.dispatch.op import Like, Sample
from opscope.engine.dispatch.planning import Input
from opscope.engine.dispatch.pointwise import Pointwise
from opscope.engine.dispatch.reduction import Reduction, Types
from opscope.engine.dispatch.registry import add_method, binary_operator
from opscope.engine.dispatch.trace import untraced
from opscope.engine.dispatch.traits import Role
from opscope.engine.iterator.config import BINARY, BINARY_FLOAT, UNARY_FLOAT
from opscope.engine.iterator.plan import Plan
from opscope.engine.ops.elementwise import (
    NUMBER_BOTH,
    NUMBER_EITHER,
    NUMBER_SECOND,
    REAL_NUMBERS,
    Overloads,
    binary,
    binary_samples,
    binary_schemas,
    conj,
    is_readable,
    no_slope,
    ops,
    record,
    unary,
)
from opscope.engine.scalar import iterative, maths
from opscope.engine.scalar.value import Value, where

_POSITIVE, _NEGATIVE = (1, 3), (-3, -1)


def _truncated_quotient(a: Value, b: Value) -> Value:
    return maths.integer_divmod(a, b)[0] if a.dtype.is_integer else maths.trunc(a / b)


def _fmod(a: Value, b: Value) -> Value:
    return maths.integer_divmod(a, b)[1] if a.dtype.is_integer else maths.fmod(a, b)


def _signs_differ(rest: Value, divisor: Value) -> Value:
    """Whether division towards zero, which left `rest`, went up where flooring goes down."""
    return (rest != 0) & ((rest < 0) ^ (divisor < 0))


def _remainder(a: Value, b: Value) -> Value:
    rest = _fmod(a, b)
    return where(_signs_differ(rest, b), rest + b, rest)


def _floored_quotient(a: Value, b: Value) -> Value:
    rest = _fmod(a, b)
    step = _signs_differ(rest, b).to(a.dtype)
    if a.dtype.is_integer:
        return _truncated_quotient(a, b) - step
    # floor(a / b) is one too high when the division rounds up to a whole number, as 1 / 0.1 does.
    whole = maths.rint((a - rest) / b - step)
    return where(b == 0, a / b, maths.copysign(whole, a / b))


def _as_common(own: DType, common: DType | None) -> Types:
    return Types(*[common or own] * 3)


_HAS_NO_ZERO = Reduction("check the divisor", "min", _as_common, lambda x, **_: x != 0)


def _holds_zero(divisor: Tensor, common: DType) -> bool:
    with untraced():
        return not read_array(_HAS_NO_ZERO(divisor, dtype=common))


def _refuse_zero_divisor(plan: Plan, dividend: Input, divisor: Input) -> None:
    common = plan.common_dtype
    if not (common and common.is_integer and plan.numel):
        return
    if not isinstance(divisor, Tensor):
        has_zero = int(divisor.real) % (1 << 8 * common.itemsize) == 0
    else:
        has_zero = is_readable(divisor) and _holds_zero(divisor, common)
    if has_zero:
        raise OpError("argument", f"integer division by zero: as {common}, {plan.inputs[1]} holds a 0")


def _dividing(kernel: Pointwise) -> Callable[..., Tensor]:
    """A `run` that looks for a zero divisor, unless a float tensor settles that there is no need."""
    guarded = replace(kernel, guard=_refuse_zero_divisor)

    def run(input: Input, other: Input, out: Tensor | None = None) -> Tensor:
        has_floats = any(isinstance(x, Tensor) and x.dtype.is_inexact for x in (input, other))
        return (kernel if has_floats else guarded)(input, other, out=out)

    return run


_TRUE = Pointwise("div", lambda a, b: a / b, ("input", "other"), BINARY_FLOAT, exact_numbers=True)
_ROUNDED = replace(_TRUE, config=BINARY, dtypes=REAL_NUMBERS)
_BY_MODE: dict[str | None, Callable[..., Tensor]] = {
    None: _TRUE,
    "trunc": _dividing(replace(_ROUNDED, body=_truncated_quotient)),
    "floor": _dividing(replace(_ROUNDED, body=_floored_quotient)),
}


def _div(input: Input, other: Input, rounding_mode: str | None, out: Tensor | None = None) -> Tensor:
    if rounding_mode not in _BY_MODE:
        raise OpError("argument", f"rounding_mode must be None, 'trunc' or 'floor', not {rounding_mode!r}")
    return _BY_MODE[rounding_mode](input, other, out=out)


def _reference_div(input: Any, other: Any, rounding_mode: str | None) -> Any:
    if rounding_mode is None:
        return input / other
    if rounding_mode == "floor":
        return input // other
    return np.trunc(input / other) if input.dtype.kind == "f" else (input - np.fmod(input, other)) // other


def _dividend_gradient(grad: Tensor, other: Input, rounding_mode: str | None) -> Tensor:
    return no_slope(grad) if rounding_mode else grad / conj(other)


def _divisor_gradient(grad: Tensor, input: Input, other: Tensor, rounding_mode: str | None) -> Tensor:
    return no_slope(grad) if rounding_mode else -grad * conj(ops.div(input, other) / other)


def _samples(overloads: Overloads, **options: object) -> tuple[Sample, ...]:
    negative = Sample(Like(), Like("m n", None, *_NEGATIVE), **options)
    return (*binary_samples(overloads, _POSITIVE, **options), negative)


record(
    _TRUE,
    "input / other, rounded towards zero or down if rounding_mode is 'trunc' or 'floor'.",
    binary_schemas("div", NUMBER_BOTH, "*, str? rounding_mode=None"),
    run=_div,
    reference=_reference_div,
    derivatives={"input": _dividend_gradient, "other": _divisor_gradient},
    samples=(
        *_samples(NUMBER_BOTH),
        *_samples(NUMBER_SECOND, rounding_mode="trunc"),
        *_samples(NUMBER_SECOND, rounding_mode="floor"),
    ),
    tolerance_ulp=2,
    aliases=("divide", "true_divide"),
    operator="truediv",
    roles={"other": Role.DIVISOR},
)
# PyTorch's `2 / a` is two ops, and rounds twice.
add_method(
    "__rtruediv__", binary_operator(lambda tensor, other: tensor.reciprocal() * other, takes_arrays=False)
)

unary(
    "reciprocal",
    "1 / input.",
    UNARY_FLOAT,
    lambda x: 1 / x,
    lambda x: 1 / x,
    lambda grad, result: -grad * conj(result * result),
    domain=_POSITIVE,
    ulp=2,
)
_rounded_division = partial(binary, dtypes=REAL_NUMBERS, runner=_dividing, roles={"other": Role.DIVISOR})
_rounded_division(
    "floor_divide",
    "input / other, rounded down as Python's // does.",
    BINARY,
    _floored_quotient,
    lambda a, b: a // b,
    overloads=NUMBER_BOTH,
    samples=_samples(NUMBER_BOTH),
    ulp=2,
    exact_numbers=True,
    operator="floordiv",
)
_rounded_division(
    "remainder",
    "What floor_divide leaves, with the sign of other, as Python's % does.",
    BINARY,
    _remainder,
    lambda a, b: np.remainder(a, b),
    (lambda grad: grad, lambda grad, input, other: -grad * ops.div(input, other, rounding_mode="floor")),
    overloads=NUMBER_EITHER,
    samples=_samples(NUMBER_EITHER),
    operator="mod",
)
_rounded_division(
    "fmod",
    "What division towards zero leaves, with the sign of input, as C's fmod does.",
    BINARY,
    _fmod,
    lambda a, b: np.fmod(a, b),
    (lambda grad: grad, lambda grad, input, other: -grad * ops.div(input, other, rounding_mode="trunc")),
    overloads=NUMBER_SECOND,
    samples=_samples(NUMBER_SECOND),
)


def _gcd(a: Value, b: Value) -> Value:
    return iterative.called(iterative.euclid, dtypes.int64, a, b)


binary("gcd", "The greatest common divisor.", BINARY, _gcd, lambda a, b: np.gcd(a, b), dtypes=dtypes.INTEGERS)
binary(
    "lcm",
    "The least common multiple.",
    BINARY,
    lambda a, b: abs(maths.integer_divmod(a, _gcd(a, b))[0] * b),
    lambda a, b: np.lcm(a, b),
    dtypes=dtypes.INTEGERS,
)
