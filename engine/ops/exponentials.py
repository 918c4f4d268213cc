"""Exponentials, logarithms and the error function."""

import math
from collections.abc import Callable
from typing import Any

from opscope.engine.core import dtypes
from opscope.engine.core.lazy import np
from opscope.engine.core.tensor import Tensor
from opscope.engine.dispatch.op import Form
from opscope.engine.iterator.config import BINARY, BINARY_FLOAT, UNARY_FLOAT
from opscope.engine.ops.elementwise import (
    INEXACT,
    NUMBER_EITHER,
    binary,
    conj,
    elementary,
    ops,
    scipy_special,
    unary,
)
from opscope.engine.scalar import analytic, maths
from opscope.engine.scalar.value import Value, where

_POSITIVE = (0.25, 4)

elementary(analytic.exp, "e ** input.", lambda grad, result: grad * conj(result))
elementary(analytic.exp2, "2 ** input.", lambda grad, result: grad * conj(result) * math.log(2))
elementary(analytic.expm1, "exp(input) - 1, accurate near 0.", lambda grad, result: grad * (conj(result) + 1))
elementary(
    analytic.log,
    "The natural logarithm.",
    lambda grad, input: grad / conj(input),
    domain=_POSITIVE,
)
elementary(
    analytic.log2,
    "The logarithm to base 2.",
    lambda grad, input: grad / (conj(input) * math.log(2)),
    domain=_POSITIVE,
)
elementary(
    analytic.log10,
    "The logarithm to base 10.",
    lambda grad, input: grad / (conj(input) * math.log(10)),
    domain=_POSITIVE,
)
elementary(
    analytic.log1p,
    "log(1 + input), accurate near 0.",
    lambda grad, input: grad / conj(input + 1),
    # NumPy's complex log1p adds 1 first.
    reference=lambda x: scipy_special().log1p(x) if np.iscomplexobj(x) else np.log1p(x),
    domain=(-0.75, 3),
)


def _gaussian_gradient(sign: int) -> Callable[..., Tensor]:
    return lambda grad, input: (sign * 2 / math.sqrt(math.pi)) * (-input.square()).exp() * grad


unary(
    "erf",
    "The error function.",
    UNARY_FLOAT,
    maths.erf,
    lambda x: scipy_special().erf(x),
    _gaussian_gradient(1),
    ulp=2,
    dtypes=dtypes.REALS,
)
unary(
    "erfc",
    "1 - erf(input), accurate in the tail.",
    UNARY_FLOAT,
    maths.erfc,
    # SciPy's erfc is hundreds of ULP out in the tail.
    lambda x: np.vectorize(math.erfc, otypes=[float])(x),
    _gaussian_gradient(-1),
    ulp=4,
    dtypes=dtypes.REALS,
)


def _xlogy(x: Value, y: Value) -> Value:
    return where((x == 0) & ~maths.isnan(y), 0, x * maths.log(y))


def _xlogy_factor_gradient(grad: Tensor, input: Tensor, other: Any) -> Tensor:
    if not isinstance(other, Tensor) and other > 0:
        return ops.xlogy(grad, other)
    return ops.xlogy(grad, other).masked_fill((input == 0) & (other <= 0), 0)


binary(
    "xlogy",
    "input * log(other), and 0 where input is.",
    BINARY_FLOAT,
    _xlogy,
    lambda x, y: scipy_special().xlogy(x, y),
    (_xlogy_factor_gradient, lambda grad, input, other: grad * input / other),
    overloads=NUMBER_EITHER,
    domain=_POSITIVE,
    ulp=4,
    dtypes=dtypes.REALS,
)


def _log_of_sum(a: Value, b: Value, power: Callable[[Value], Value], scale: float) -> Value:
    if a.dtype is dtypes.complex64:  # the two terms may cancel
        return _log_of_sum(a.to(dtypes.complex128), b.to(dtypes.complex128), power, scale).to(a.dtype)
    is_first = a.real >= b.real
    larger, gap = where(is_first, a, b), where(is_first, b - a, a - b)
    return larger + analytic.log1p(power(where(a == b, 0, gap))) * scale  # equal infinities would give NaN


def _reference_logaddexp(a: Any, b: Any) -> Any:
    if not np.iscomplexobj(a):
        return np.logaddexp(a, b)
    larger = np.where(a.real >= b.real, a, b)
    return larger + np.log(np.exp(a - larger) + np.exp(b - larger))


binary(
    "logaddexp",
    "log(exp(input) + exp(other)), without overflow.",
    BINARY,
    lambda a, b: _log_of_sum(a, b, analytic.exp, 1),
    _reference_logaddexp,
    (
        lambda grad, input, other: grad / conj(1 + (other - input).exp()),
        lambda grad, input, other: grad / conj(1 + (input - other).exp()),
    ),
    dtypes=INEXACT,
    ulp=4,
    rounds_midway=True,
    forms=Form.FUNCTIONAL | Form.OUT,
)
binary(
    "logaddexp2",
    "log2(2 ** input + 2 ** other), without overflow.",
    BINARY,
    lambda a, b: _log_of_sum(a, b, maths.exp2, 1 / math.log(2)),
    lambda a, b: np.logaddexp2(a, b),
    (
        lambda grad, input, other: grad / (1 + (other - input).exp2()),
        lambda grad, input, other: grad / (1 + (input - other).exp2()),
    ),
    dtypes=dtypes.FLOATS,
    ulp=4,
    rounds_midway=True,
    forms=Form.FUNCTIONAL | Form.OUT,
)
