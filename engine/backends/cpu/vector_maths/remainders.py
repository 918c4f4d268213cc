"""An exact float32 fmod with no loop."""

from opscope.engine.core.dtypes import float64
from opscope.engine.scalar import maths
from opscope.engine.scalar.value import Value, where

# A digit of the quotient times the divisor's 24 bits is exact in float64, with or without FMA.
_DIGIT_BITS = 28
_DIGITS = 10  # float32 spans 277 bits


def fmod(dividend: Value, divisor: Value) -> Value:
    """Long division. Digits are rounded to nearest, so an inexact reciprocal does no harm."""
    rest, size = abs(dividend).to(float64), abs(divisor).to(float64)
    reciprocal = 1 / size
    for place in reversed(range(_DIGITS)):
        weight = 2.0 ** (place * _DIGIT_BITS)
        digit = maths.rint(rest * (reciprocal * (1 / weight)))
        rest = maths.fma(digit, size * -weight, rest)
    result = maths.copysign(where(rest < 0, rest + size, rest).to(dividend.dtype), dividend)
    return where(abs(dividend) < abs(divisor), dividend, result)
