"""Philox4x32-10 (Salmon et al., 2011) and the distributions made from it, as scalar bodies.

A draw is a pure function of the seed, the call's number and the element's position, so threads and
devices cannot change it. Words are 32 bits held in uint64, the width that vector units multiply at.
"""

from collections.abc import Sequence
from math import tau

from engine.core.dtypes import DType, float32, float64, int32, int64, uint64
from engine.scalar import maths
from engine.scalar.value import Value, where

_ROUNDS = 10
_MULTIPLIERS = (0xD2511F53, 0xCD9E8D57)
_KEY_STEPS = (0x9E3779B9, 0xBB67AE85)
_LOW = 0xFFFFFFFF

Words = Sequence[Value]


def _halves(value: Value) -> tuple[Value, Value]:
    """The low and the high word."""
    return value & _LOW, value >> 32


def philox(position: Value, stream: Value, seed: Value) -> Words:
    """Four words, from the 128-bit counter (position, stream) and the key `seed`, all int64."""
    a, b = _halves(position.to(uint64))
    c, d = _halves(stream.to(uint64))
    key0, key1 = _halves(seed.to(uint64))
    for _ in range(_ROUNDS):
        (low0, high0), (low1, high1) = _halves(a * _MULTIPLIERS[0]), _halves(c * _MULTIPLIERS[1])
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


def normal(words: Words, dtype: DType, mean: Value, std: Value) -> list[Value]:
    """By the Box-Muller transform, which turns each pair of fractions into two values."""
    compute = dtype.opmath
    fractions, values = _fractions(words, compute), []
    for first, second in zip(fractions[::2], fractions[1::2], strict=True):
        radius = maths.sqrt(-2 * maths.log(1 - first)) * std.to(compute)
        values += [radius * maths.cos(tau * second), radius * maths.sin(tau * second)]
    return [value + mean.to(compute) for value in values]


def integers(words: Words, dtype: DType, low: Value, span: Value) -> list[Value]:
    """`low + floor(span * fraction)` for 64-bit fractions, so the bias is below span / 2**64."""
    span_low, span_high = _halves(span.to(uint64))
    values = []
    for upper, lower in (words[:2], words[2:]):
        carried = upper * span_low + (lower * span_low >> 32)
        middle = lower * span_high + (carried & _LOW)
        values.append(low + (upper * span_high + (carried >> 32) + (middle >> 32)).to(int64))
    return values
