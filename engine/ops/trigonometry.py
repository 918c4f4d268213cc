"""Circular and hyperbolic functions."""

from opscope.engine.core import dtypes
from opscope.engine.core.lazy import np
from opscope.engine.core.tensor import Tensor
from opscope.engine.iterator.config import BINARY, BINARY_FLOAT, UNARY_FLOAT
from opscope.engine.ops.elementwise import binary, conj, ops, unary
from opscope.engine.scalar import analytic, maths

_INSIDE_UNIT = (-0.9, 0.9)

unary(
    "sin",
    "The sine.",
    UNARY_FLOAT,
    analytic.sin,
    lambda x: np.sin(x),
    lambda grad, input: grad * conj(input.cos()),
    ulp=2,
)
unary(
    "cos",
    "The cosine.",
    UNARY_FLOAT,
    analytic.cos,
    lambda x: np.cos(x),
    lambda grad, input: grad * -conj(input.sin()),
    ulp=2,
)
unary(
    "tan",
    "The tangent.",
    UNARY_FLOAT,
    analytic.tan,
    lambda x: np.tan(x),
    lambda grad, result: grad * conj(1 + result.square()),
    domain=(-1.4, 1.4),
    ulp=2,
)
unary(
    "asin",
    "The inverse sine.",
    UNARY_FLOAT,
    analytic.asin,
    lambda x: np.arcsin(x),
    lambda grad, input: grad * conj((1 - input.square()).rsqrt()),
    domain=_INSIDE_UNIT,
    ulp=2,
    aliases=("arcsin",),
)
unary(
    "acos",
    "The inverse cosine.",
    UNARY_FLOAT,
    analytic.acos,
    lambda x: np.arccos(x),
    lambda grad, input: grad * -conj((1 - input.square()).rsqrt()),
    domain=_INSIDE_UNIT,
    ulp=2,
    aliases=("arccos",),
)
unary(
    "atan",
    "The inverse tangent.",
    UNARY_FLOAT,
    analytic.atan,
    lambda x: np.arctan(x),
    lambda grad, input: grad / conj(1 + input.square()),
    ulp=2,
    aliases=("arctan",),
)
unary(
    "sinh",
    "The hyperbolic sine.",
    UNARY_FLOAT,
    analytic.sinh,
    lambda x: np.sinh(x),
    lambda grad, input: grad * conj(input.cosh()),
    ulp=2,
)
unary(
    "cosh",
    "The hyperbolic cosine.",
    UNARY_FLOAT,
    analytic.cosh,
    lambda x: np.cosh(x),
    lambda grad, input: grad * conj(input.sinh()),
    ulp=2,
)
unary(
    "tanh",
    "The hyperbolic tangent.",
    UNARY_FLOAT,
    analytic.tanh,
    lambda x: np.tanh(x),
    lambda grad, result: ops.tanh_backward(grad, result),
    ulp=2,
)


def _over_squared_radius(grad: Tensor, input: Tensor, other: Tensor) -> Tensor:
    squared = input * input + other * other
    return ops.where(squared == 0, 0, grad / squared)


binary(
    "atan2",
    "The angle of the point whose y is input and whose x is other.",
    BINARY_FLOAT,
    maths.atan2,
    lambda y, x: np.arctan2(y, x),
    (
        lambda grad, input, other: _over_squared_radius(grad, input, other) * other,
        lambda grad, input, other: _over_squared_radius(grad, input, other) * -input,
    ),
    ulp=2,
    dtypes=dtypes.REALS,
    aliases=("arctan2",),
)
binary(
    "hypot",
    "sqrt(input ** 2 + other ** 2), without overflow on the way.",
    BINARY,
    maths.hypot,
    lambda a, b: np.hypot(a, b),
    (
        lambda grad, input, result: grad * (input / result),
        lambda grad, other, result: grad * (other / result),
    ),
    ulp=2,
    dtypes=dtypes.FLOATS,
)
