"""Circular and hyperbolic functions."""

from opscope.engine.core import dtypes
from opscope.engine.core.lazy import np
from opscope.engine.core.tensor import Tensor
from opscope.engine.iterator.config import BINARY, BINARY_FLOAT
from opscope.engine.ops.elementwise import binary, conj, elementary, ops
from opscope.engine.scalar import analytic, maths

_INSIDE_UNIT = (-0.9, 0.9)

elementary(analytic.sin, "The sine.", lambda grad, input: grad * conj(input.cos()))
elementary(analytic.cos, "The cosine.", lambda grad, input: grad * -conj(input.sin()))
elementary(
    analytic.tan,
    "The tangent.",
    lambda grad, result: grad * conj(1 + result.square()),
    domain=(-1.4, 1.4),
)
elementary(
    analytic.asin,
    "The inverse sine.",
    lambda grad, input: grad * conj((1 - input.square()).rsqrt()),
    domain=_INSIDE_UNIT,
    aliases=("arcsin",),
)
elementary(
    analytic.acos,
    "The inverse cosine.",
    lambda grad, input: grad * -conj((1 - input.square()).rsqrt()),
    domain=_INSIDE_UNIT,
    aliases=("arccos",),
)
elementary(
    analytic.atan,
    "The inverse tangent.",
    lambda grad, input: grad / conj(1 + input.square()),
    aliases=("arctan",),
)
elementary(analytic.sinh, "The hyperbolic sine.", lambda grad, input: grad * conj(input.cosh()))
elementary(analytic.cosh, "The hyperbolic cosine.", lambda grad, input: grad * conj(input.sinh()))
elementary(analytic.tanh, "The hyperbolic tangent.", lambda grad, result: ops.tanh_backward(grad, result))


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
