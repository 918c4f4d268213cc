"""The logarithms, and pow."""

import math
import struct
from typing import NamedTuple

from opscope.engine.backends.cpu.vector_maths import coefficients
from opscope.engine.backends.cpu.vector_maths.exponentials import LN2, short_exp2
from opscope.engine.backends.cpu.vector_maths.floats import (
    FORMATS,
    bits_of,
    clamped,
    leading_half,
    rarely,
    widened,
)
from opscope.engine.core.dtypes import float32, float64, int32, uint32
from opscope.engine.scalar.maths import copysign, fma, polynomial, trunc
from opscope.engine.scalar.value import Value, where

_LOG = {float32: coefficients.LOG_32, float64: coefficients.LOG_64}
_LEAST_NORMAL_BITS, _INFINITY_BITS = 1 << 23, 255 << 23  # of float32
_SQRT_HALF_BITS = {
    float32: struct.unpack("i", struct.pack("f", math.sqrt(0.5)))[0],
    float64: struct.unpack("q", struct.pack("d", math.sqrt(0.5)))[0],
}


class _Parts(NamedTuple):
    """log(x) = exponent * log(2) + fraction - excess, where the excess is small."""

    exponent: Value
    fraction: Value
    excess: Value


def _split_normal(x: Value) -> tuple[Value, Value]:
    """e and f for a positive, normal x = 2^e (1 + f), with 1 + f between the square roots of 1/2 and 2."""
    bits, fraction_bits = bits_of(x), FORMATS[x.dtype].fraction_bits
    exponent = (bits - _SQRT_HALF_BITS[x.dtype]) >> fraction_bits
    return exponent.to(int32).to(x.dtype), (bits - (exponent << fraction_bits)).view(x.dtype) - 1


def _split(x: Value) -> tuple[Value, Value]:
    """The same for any positive x."""
    _, fraction_bits, bias = FORMATS[x.dtype]
    denormal = x < 2.0 ** (1 - bias)
    exponent, fraction = _split_normal(where(denormal, x * 2.0**fraction_bits, x))
    return exponent - where(denormal, x.like(fraction_bits), 0), fraction


def _parts(exponent: Value, fraction: Value) -> _Parts:
    s = fraction / (fraction + 2)
    square = s * s
    return _Parts(exponent, fraction, s * fma(-square, polynomial(square, _LOG[s.dtype]), fraction))


def _natural(parts: _Parts) -> Value:
    high, low = LN2[parts.exponent.dtype]
    return fma(parts.exponent, high, parts.fraction - fma(parts.exponent, -low, parts.excess))


def _with_special_values(x: Value, logarithm: Value) -> Value:
    unless_positive = where(x == 0, x.like(-math.inf), math.nan)
    return where(x > 0, where(x < math.inf, logarithm, x), unless_positive)


def log(x: Value) -> Value:
    general = _with_special_values(x, _natural(_parts(*_split(x))))
    if x.dtype is not float32:
        return general
    is_unusual = (bits_of(x) - _LEAST_NORMAL_BITS).view(uint32) >= _INFINITY_BITS - _LEAST_NORMAL_BITS
    return rarely(is_unusual, general, _natural(_parts(*_split_normal(x))))


def _to_base(x: Value, base: int) -> Value:
    """The large terms are exact products, so only the last two sums round by much."""
    exponent, fraction, excess = _parts(*_split(x))
    head, scale = leading_half(fraction), 1 / math.log(base)
    (octave_high, octave_low), (high, low) = _in_two(math.log(2, base)), _in_two(scale)
    small = fma(fraction - head - excess, scale, fma(head, low, exponent * octave_low))
    return _with_special_values(x, fma(exponent, octave_high, fma(head, high, small)))


def _in_two(number: float) -> tuple[float, float]:
    """At most 12 leading bits of a number below 2, and the rest."""
    high = round(number * 2048) / 2048
    return high, number - high


def log2(x: Value) -> Value:
    return _to_base(x, 2)


def log10(x: Value) -> Value:
    return _to_base(x, 10)


def log1p(x: Value) -> Value:
    total = x + 1
    parts = _parts(*_split(total))
    lost = (x - (total - 1)) / total  # what rounding the sum took from the logarithm
    logarithm = _natural(parts._replace(excess=parts.excess - lost))
    return where(abs(x) < 2.0**-24, x, _with_special_values(total, logarithm))


def power(x: Value, y: Value) -> Value:
    """2^(y log2|x|) in float64, which has the bits that a large y magnifies."""
    size = abs(x)
    exponent, fraction = _split(size)
    exponent, fraction = widened(_with_special_values(size, exponent)), widened(fraction)
    s = fraction / (fraction + 2)
    logarithm = fma(s, polynomial(s * s, coefficients.LOG2_WIDE), exponent)
    near_one, scale = short_exp2(clamped(logarithm * widened(y), -160, 160))
    result = where((y == 0) | (size == 1), 1, (near_one * scale).to(float32))

    whole = trunc(y) == y
    odd = whole & (trunc(y * 0.5) != y * 0.5)
    undefined = (x < 0) & (x > -math.inf) & ~whole
    return where(undefined, math.nan, where(odd, copysign(result, x), result))
