"""Philox4x32-10 (Salmon et al., 2011) and the distributions made from it, as scalar bodies.

A draw is a pure function of the seed, the call's number and the element's position, so threads and
devices cannot change it. Words are 32 bits held in uint64, the width that vector units multiply at.
"""

from collections.abc import Sequence
from math import factorial, log, sqrt, tau

from opscope.engine.core.dtypes import DType, float32, float64, int32, int64, uint64
from opscope.engine.scalar import maths
from opscope.engine.scalar.value import Value, where

_ROUNDS = 10
_MULTIPLIERS = (0xD2511F53, 0xCD9E8D57)
_KEY_STEPS = (0x9E3779B9, 0xBB67AE85)
_LOW = 0xFFFFFFFF

Words = Sequence[Value]


def _low_and_high(value: Value) -> tuple[Value, Value]:
    """The low and the high word."""
    return value & _LOW, value >> 32


def philox(position: Value, stream: Value, seed: Value) -> Words:
    """Four words, from the 128-bit counter (position, stream) and the key `seed`, all int64."""
    a, b = _low_and_high(position.to(uint64))
    c, d = _low_and_high(stream.to(uint64))
    key0, key1 = _low_and_high(seed.to(uint64))
    for _ in range(_ROUNDS):
        (low0, high0), (low1, high1) = _low_and_high(a * _MULTIPLIERS[0]), _low_and_high(c * _MULTIPLIERS[1])
        a, b, c, d = (high1 ^ b ^ key0) & _LOW, low1, (high0 ^ d ^ key1) & _LOW, low0
        key0, key1 = key0 + _KEY_STEPS[0], key1 + _KEY_STEPS[1]
    return a, b, c, d


def _fractions(words: Words, dtype: DType) -> list[Value]:
    """Values in [0, 1) with every bit of the mantissa random: four float32, or two float64."""
    if dtype is float64:
        wide = (high << 21 | low >> 11 for high, low in (words[:2], words[2:]))
        return [bits.to(int64).to(float64) * 2.0**-53 for bits in wide]
    return [(word >> 8).to(int32).to(float32) * 2.0**-24 for word in words]


def uniform(words: Words, dtype: DType, low: Value, high: Value) -> list[Value]:
    """In [low, high). What rounds up to `high` wraps round to `low`, which rounding shortchanged."""
    compute = dtype.opmath
    low, high = low.to(dtype).to(compute), high.to(dtype).to(compute)
    values = (low + fraction * (high - low) for fraction in _fractions(words, compute))
    return [where(value.to(dtype).to(compute) < high, value, low) for value in values]


def _log(x: Value) -> Value:
    """For `x` in (0, 1]. It is split as m * 2**e with m near 1, and log(m) is 2 atanh((m - 1) / (m + 1))."""
    mantissa_bits, integer, terms = (52, int64, 11) if x.dtype is float64 else (23, int32, 5)
    exponent = (x.view(integer) - x.like(sqrt(0.5)).view(integer)) >> mantissa_bits
    mantissa = (x.view(integer) - (exponent << mantissa_bits)).view(x.dtype)
    ratio = (mantissa - 1) / (mantissa + 1)
    small = ratio * maths.polynomial(ratio * ratio, [2 / (2 * k + 1) for k in range(terms)])
    return maths.fma(exponent.to(int32).to(x.dtype), log(2), small)


def _on_circle(fraction: Value, radius: Value) -> list[Value]:
    """The point that lies a fraction of a turn round a circle, from its lowest point."""
    far_side = fraction >= 0.5
    angle = (where(far_side, fraction - 0.5, fraction) - 0.25) * tau
    radius, terms = where(far_side, -radius, radius), range(11 if fraction.dtype is float64 else 7)
    cosine, sine = (
        maths.polynomial(angle * angle, [(-1) ** k / factorial(2 * k + odd) for k in terms]) for odd in (0, 1)
    )
    return [radius * cosine, radius * angle * sine]


def normal(words: Words, dtype: DType, mean: Value, std: Value) -> list[Value]:
    """By the Box-Muller transform, which turns each pair of fractions into two values.

    The arguments' ranges are known, so short series stand in for log, sin and cos. They vectorise in
    float64 too, and leave nothing to a device's own maths library.
    """
    compute = dtype.opmath
    fractions, values = _fractions(words, compute), []
    for first, second in zip(fractions[::2], fractions[1::2], strict=True):
        values += _on_circle(second, maths.sqrt(-2 * _log(1 - first)))
    return [maths.fma(value, std.to(compute), mean.to(compute)) for value in values]


def integers(words: Words, dtype: DType, low: Value, span: Value) -> list[Value]:
    """`low + floor(span * fraction)` for 64-bit fractions, so the bias is below span / 2**64."""
    span_low, span_high = _low_and_high(span.to(uint64))
    values = []
    for upper, lower in (words[:2], words[2:]):
        carried = upper * span_low + (lower * span_low >> 32)
        middle = lower * span_high + (carried & _LOW)
        values.append(low + (upper * span_high + (carried >> 32) + (middle >> 32)).to(int64))
    return values
