"""Exponentials and logarithms."""

from engine.core import dtypes
from engine.core.lazy import np
from engine.iterator.config import BINARY_FLOAT, UNARY_FLOAT
from engine.ops.elementwise import binary, unary
from engine.scalar import maths

unary(
    "exp",
    "e ** input.",
    UNARY_FLOAT,
    maths.exp,
    lambda x: np.exp(x),
    lambda grad, result: grad * result,
    ulp=2,
)
unary(
    "sigmoid",
    "1 / (1 + exp(-input)).",
    UNARY_FLOAT,
    lambda x: 1 / (1 + maths.exp(-x)),
    lambda x: 1 / (1 + np.exp(-x)),
    ulp=4,
)
binary(
    "atan2",
    "The angle of the point (other, input).",
    BINARY_FLOAT,
    maths.atan2,
    lambda a, b: np.arctan2(a, b),
    dtypes=dtypes.REALS,
    ulp=2,
)
