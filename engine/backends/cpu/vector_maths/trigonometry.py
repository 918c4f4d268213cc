"""The circular functions, their inverses, and hypot."""

import math
from functools import cache

from opscope.engine.backends.cpu.vector_maths import coefficients
from opscope.engine.backends.cpu.vector_maths.floats import (
    FORMATS,
    bits_of,
    nearest_integer,
    odd_series,
    rarely,
    widened,
)
from opscope.engine.core.dtypes import float32, float64
from opscope.engine.scalar.maths import copysign, fma, polynomial, rint, sqrt
from opscope.engine.scalar.value import Value, where

_TURNS_PER_RADIAN = 0x28BE60DB9391054A7F09D5F47D4D377036D8A5664F10E4107F9458EAF7AEF158, 2**256  # a ratio
_HALF_PI = (1.5707963705062866, -4.371138828673793e-08, -1.7151245100058819e-15)
_NEAR = 2.0**17  # radians
_HUGE_EXPONENT = 80
_CHUNK_BITS = 29  # times a float32's 24, this fills a float64 exactly


@cache
def _chunks(skipped_bits: int) -> list[float]:
    """1 / 2 pi, less its first bits, as three short floats and a full one."""
    from fractions import Fraction  # slow to import, and planning loads this module

    rest, chunks = Fraction(*_TURNS_PER_RADIAN), []
    for k in range(4):
        unit = Fraction(1, 2 ** (skipped_bits + k * _CHUNK_BITS))
        chunks.append(round(rest / unit) * unit)
        rest -= chunks[-1]
    return [*map(float, chunks[1:]), float(rest)]


def _turns(x: Value) -> tuple[Value, Value]:
    """x / 2 pi less some whole number, as a head and a small tail, for any float32 and with no branch.

    Each product with a chunk is exact, so whole turns can be dropped as they appear. A huge x is a
    multiple of a large power of two, so the first bits of 1 / 2 pi would give it whole turns only.
    """
    x = widened(x)
    huge = abs(x) >= 2.0**_HUGE_EXPONENT
    pairs = zip(_chunks(_HUGE_EXPONENT - FORMATS[float32].fraction_bits), _chunks(1), strict=True)
    first, second, third, last = (where(huge, x.like(late), early) for late, early in pairs)
    head = x * first
    for chunk in (second, third):
        head = fma(x, chunk, head - rint(head))
    return head, x * last


def _wave(x: Value, lead: float) -> Value:
    """sin(x + lead * pi) in float64, measured from its nearest zero so that small results stay exact."""
    head, tail = _turns(x)
    rounder = FORMATS[float64].rounder
    shifted = fma(head, 2, lead) + rounder if lead else fma(head, 2, rounder)
    half_turns = shifted - rounder - lead if lead else shifted - rounder
    t = fma(half_turns, -0.5, head) + tail
    signed = (bits_of(t) ^ (bits_of(shifted) << 63)).view(float64)
    return signed * polynomial(t * t, coefficients.SIN_WIDE)


def _near_wave(x: Value, lead: int) -> Value:
    """sin(x + lead * pi / 2) in float32, for as long as three floats hold enough of pi."""
    quarters, quadrant = nearest_integer(x, 2 / math.pi, lead)
    for part in _HALF_PI:
        x = fma(quarters, -part, x)
    cosine = polynomial(x * x, (1, *coefficients.COS))
    return _flipped(where(quadrant & 1 == 1, cosine, odd_series(x, coefficients.SIN)), quadrant << 30)


def _flipped(x: Value, sign: Value) -> Value:
    """Negated where an int32 is negative."""
    return (bits_of(x) ^ (sign & -(1 << 31))).view(float32)


def sin(x: Value) -> Value:
    size = abs(x)  # so that -0.0 keeps its sign
    return _flipped(rarely(size > _NEAR, _wave(size, 0).to(float32), _near_wave(size, 0)), bits_of(x))


def cos(x: Value) -> Value:
    return rarely(abs(x) > _NEAR, _wave(x, 0.5).to(float32), _near_wave(x, 1))


def tan(x: Value) -> Value:
    return where(x == 0, x, (_wave(x, 0) / _wave(x, 0.5)).to(float32))


def _small_angle(x: Value) -> tuple[Value, Value]:
    """Whether |x| is above 1/2; and in float64, acos|x| if so, and otherwise asin|x|."""
    size = abs(x)
    steep = size > 0.5
    square = where(steep, fma(size, -0.5, 0.5), size * size)
    head = where(steep, 2 * sqrt(square), size)
    return steep, widened(head) + widened(head * square * polynomial(square, coefficients.ASIN))


def asin(x: Value) -> Value:
    steep, angle = _small_angle(x)
    return copysign(where(steep, math.pi / 2 - angle, angle).to(float32), x)


def acos(x: Value) -> Value:
    steep, angle = _small_angle(x)
    angle = where(steep, angle, math.pi / 2 - angle)
    return where(x < 0, math.pi - angle, angle).to(float32)


def _first_quadrant(rise: Value, run: Value) -> Value:
    """The angle of a point with no negative coordinate, in float64."""
    steep = rise > run
    slope = widened(where(steep, run, rise)) / widened(where(steep, rise, run))
    angle = odd_series(slope, coefficients.ATAN_WIDE)
    return where(steep, math.pi / 2 - angle, angle)


def atan(x: Value) -> Value:
    return copysign(_first_quadrant(abs(x), x.like(1)).to(float32), x)


def atan2(y: Value, x: Value) -> Value:
    rise, run = abs(y), abs(x)
    level = rise == run  # two zeros or two infinities would divide to NaN
    angle = _first_quadrant(where(level & (rise > 0), 1, rise), where(level, 1, run))
    return copysign(where(bits_of(x) < 0, math.pi - angle, angle).to(float32), y)


def hypot(x: Value, y: Value) -> Value:
    a, b = widened(x), widened(y)
    infinite = (abs(x) == math.inf) | (abs(y) == math.inf)  # even beside NaN
    return where(infinite, math.inf, sqrt(fma(a, a, b * b)).to(float32))
