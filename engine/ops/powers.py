"""Powers and roots."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

from opscope.engine.core.dtypes import Number
from opscope.engine.core.errors import OpError
from opscope.engine.core.lazy import np
from opscope.engine.core.numbers import check_fits
from opscope.engine.core.tensor import Tensor
from opscope.engine.dispatch.op import Like, Sample
from opscope.engine.dispatch.planning import Input
from opscope.engine.dispatch.pointwise import Pointwise
from opscope.engine.iterator.config import BINARY, PROMOTING, UNARY_FLOAT
from opscope.engine.ops.elementwise import (
    NUMBER_EITHER,
    NUMBERS,
    binary_schemas,
    conj,
    elementary,
    ops,
    promoted,
    record,
    result_type,
    row_major,
    unary,
)
from opscope.engine.scalar import analytic
from opscope.engine.scalar.value import Value, where

_POSITIVE = (0.25, 4)


def _rsqrt(x: Value) -> Value:
    return 1 / analytic.sqrt(x)


elementary(
    analytic.sqrt,
    "The square root.",
    lambda grad, result: grad / (2 * conj(result)),
    domain=_POSITIVE,
    ulp=0.5,
)
unary(
    "rsqrt",
    "1 / sqrt(input).",
    UNARY_FLOAT,
    _rsqrt,
    lambda x: 1 / np.sqrt(x),
    lambda grad, result: -0.5 * grad * conj(result**3),
    domain=_POSITIVE,
    ulp=2,
)


def _integer_power(base: Value, exponent: Value) -> Value:
    """Square and multiply for the low third of the exponent's bits; the rest has a closed form."""
    steps = max(-(-8 * base.dtype.itemsize // 3) - 2, 3)
    result, square = base.like(1), base
    for bit in range(steps):
        result = where((exponent >> bit) & 1 != 0, result * square, result)
        square = square * square
    # An even base has wrapped to 0 by now. An odd one is 1 + t, where t ** 3 wraps to 0, so the
    # binomial series of (1 + t) ** rest ends after three terms.
    rest, t = exponent >> steps, square - 1
    series = 1 + rest * t + ((rest * (rest - 1)) >> 1) * t * t
    result = result * where((square == 0) & (rest != 0), 0, series)
    # A negative power is a fraction, which truncates to 0, unless the base is 1 or -1.
    return where((exponent < 0) & (abs(base) != 1), 0, result)


def _power(base: Value, exponent: Value) -> Value:
    return _integer_power(base, exponent) if base.dtype.is_integer else analytic.power(base, exponent)


_POW = Pointwise("pow", _power, ("input", "exponent"), BINARY, NUMBERS)
_TO_NUMBER = Pointwise("pow", _power, ("input",), PROMOTING)
_SHORTCUTS: dict[Number, Callable[[Value], Value]] = {
    0: lambda x: x.like(1),
    1: lambda x: x,
    2: lambda x: x * x,
    3: lambda x: x * x * x,
    0.5: analytic.sqrt,
    -0.5: _rsqrt,
    -1: lambda x: 1 / x,
    -2: lambda x: 1 / (x * x),
}
_TO_CONSTANT = {exponent: replace(_TO_NUMBER, body=body) for exponent, body in _SHORTCUTS.items()}
_SQUARE = replace(_TO_CONSTANT[2], name="square")


def _pow(input: Input, exponent: Input, out: Tensor | None = None) -> Tensor:
    if isinstance(exponent, Tensor):
        if out is None and not isinstance(input, Tensor):
            out = row_major(exponent.shape, result_type(input, exponent), exponent.device)
        return _POW(input, exponent, out=out)
    assert isinstance(input, Tensor)
    if isinstance(exponent, int) and exponent < 0 and not input.dtype.is_inexact:
        raise OpError(
            "argument", f"{input.dtype} to the power {exponent} is no integer; write {float(exponent)}"
        )
    base = promoted(input, exponent)
    if exponent in _TO_CONSTANT:
        return _TO_CONSTANT[exponent](base, out=out)
    check_fits(exponent, base.dtype, "exponent")
    return _TO_NUMBER(base, out=out, exponent=exponent)


def _reference_pow(input: Any, exponent: Any) -> Any:
    if input.dtype.kind == "b":
        return input | np.logical_not(exponent)
    if input.dtype.kind in "iu":
        exponent = np.asarray(exponent).astype(input.dtype)
        whole = np.power(input, np.where(exponent < 0, exponent & 1, exponent))
        return np.where((exponent < 0) & (np.abs(input) != 1), 0, whole)
    if not isinstance(exponent, np.ndarray) and exponent in (0.5, -0.5):  # roots differ at -inf and -0
        return np.sqrt(input) if exponent == 0.5 else 1 / np.sqrt(input)
    return np.float_power(input, exponent)  # `power` takes a root for a lone 0.5 in an array too


def _base_gradient(grad: Tensor, input: Tensor, exponent: Any) -> Tensor:
    if not isinstance(exponent, Tensor) and exponent == 0:
        return grad.new_zeros(grad.shape)
    gradient = grad * conj(exponent * input ** (exponent + -1))
    return ops.where(exponent == 0, 0, gradient) if isinstance(exponent, Tensor) else gradient


def _exponent_gradient(grad: Tensor, input: Any, exponent: Tensor, result: Tensor) -> Tensor:
    if not isinstance(input, Tensor):
        number, input = input, ops.full((), input, dtype=result.dtype, device=result.device)
        if number != 0:
            return grad * conj(result * input.log())
    not_negative = (exponent.real >= 0) & (exponent.imag == 0) if exponent.is_complex() else exponent >= 0
    return grad * conj(ops.where((input == 0) & not_negative, 0, result * input.to(result.dtype).log()))


_BASE = Like("m n", None, *_POSITIVE)
record(
    _POW,
    "input ** exponent. The exponents 0, 1, 2, 3, 0.5, -0.5, -1 and -2 have kernels of their own.",
    binary_schemas("pow", NUMBER_EITHER, other="exponent"),
    run=_pow,
    reference=_reference_pow,
    derivatives={"input": _base_gradient, "exponent": _exponent_gradient},
    samples=(
        Sample(_BASE, Like()),
        Sample(_BASE, Like("n")),
        Sample(2, Like()),
        *(Sample(Like(), exponent) for exponent in (0, 1, 2, 3, 5)),
        *(Sample(_BASE, exponent) for exponent in (0.5, -0.5, -1.0, -2.0, 1.75)),
    ),
    tolerance_ulp=2,
    operator="pow",
)
record(
    _SQUARE,
    "input ** 2.",
    ["square(Tensor self) -> Tensor"],
    run=lambda input, out=None: _SQUARE(promoted(input, 2), out=out),
    reference=lambda input: input * input,
    derivatives={"input": lambda grad, input: _base_gradient(grad, input, 2)},
    tolerance_ulp=0.5,
)
