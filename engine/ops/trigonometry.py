"""Circular and hyperbolic functions."""

from math import pi

from opscope.engine.core import dtypes
from opscope.engine.core.lazy import np
from opscope.engine.core.tensor import Tensor
from opscope.engine.iterator.config import BINARY, BINARY_FLOAT, UNARY_FLOAT
from opscope.engine.ops.elementwise import binary, conj, elementary, ops, unary
from opscope.engine.scalar import analytic, maths
from opscope.engine.scalar.value import where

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
elementary(
    analytic.asinh,
    "The inverse hyperbolic sine.",
    lambda grad, input: grad * conj((input.square() + 1).rsqrt()),
    ulp=4,
    aliases=("arcsinh",),
)
elementary(
    analytic.acosh,
    "The inverse hyperbolic cosine.",
    lambda grad, input: (
        grad
        * conj(
            (input + 1).rsqrt() * (input - 1).rsqrt() if input.is_complex() else (input * input - 1).rsqrt()
        )
    ),
    domain=(1.25, 4),
    ulp=4,
    aliases=("arccosh",),
)
elementary(
    analytic.atanh,
    "The inverse hyperbolic tangent.",
    lambda grad, input: grad / conj(1 - input.square()),
    domain=_INSIDE_UNIT,
    ulp=4,
    aliases=("arctanh",),
)


def _sinc_gradient(grad: Tensor, input: Tensor) -> Tensor:
    angle, divisor = input * pi, input * input * pi
    return ops.where(divisor == 0, 0, grad * conj((angle * angle.cos() - angle.sin()) / divisor))


unary(
    "sinc",
    "sin(pi * input) / (pi * input), and 1 at 0.",
    UNARY_FLOAT,
    lambda x: where(x == 0, 1, analytic.sin(x * pi) / (x * pi)),
    lambda x: np.where(x == 0, 1, np.sin(np.pi * x) / (np.pi * x)),
    _sinc_gradient,
    ulp=4,
    rounds_midway=True,
)


def _define_conversion(name: str, summary: str, factor: float) -> None:
    unary(
        name,
        summary,
        UNARY_FLOAT,
        lambda x: x * factor,
        lambda x: getattr(np, name)(x),
        lambda grad: grad * factor,
        ulp=2,
        dtypes=dtypes.REALS,
    )


_define_conversion("deg2rad", "Degrees as radians.", pi / 180)
_define_conversion("rad2deg", "Radians as degrees.", 180 / pi)
