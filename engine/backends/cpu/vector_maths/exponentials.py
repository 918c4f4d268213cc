"""exp, and the functions that are made from it."""

import math

from opscope.engine.backends.cpu.vector_maths import coefficients
from opscope.engine.backends.cpu.vector_maths.floats import (
    FORMATS,
    at_most,
    bits_of,
    clamped,
    nearest_integer,
    odd_series,
    power_of_two,
    rarely,
    widened,
)
from opscope.engine.core.dtypes import float32, float64
from opscope.engine.scalar.maths import copysign, fma, polynomial
from opscope.engine.scalar.value import Value, where

LOG2_E = 1 / math.log(2)

# log(2) in two parts. The first is short, so its product with any exponent is exact.
LN2 = {
    float32: (0.693145751953125, 1.4286068203094173e-06),
    float64: (0.6931471803691238, 1.9082149292705877e-10),
}

_EXP = {float32: (1, 1, *coefficients.EXP_32), float64: (1, 1, *coefficients.EXP_64)}
_EXP2 = (1, *coefficients.EXP2)
_EXP_RANGE = {float32: (-104.0, 90.0), float64: (-746.0, 711.0)}  # beyond these, 0 and infinity

_NEAR_TAIL = 5.5  # beyond it, 1 - tail is 1
_HEADROOM = 64  # doublings, which keep the scale of the far tail a normal number
_NORMAL_ABOVE = [-2 * c for c in coefficients.NORMAL_ABOVE]
_NORMAL_EXP = [c * (-0.5) ** k for k, c in enumerate(_EXP[float32])]


def _scaled(x: Value, twice_biased: Value) -> Value:
    """x * 2^n in two steps, since 2^n itself may overflow or be denormal."""
    half = twice_biased >> 1
    return x * power_of_two(half, x.dtype) * power_of_two(twice_biased - half, x.dtype)


def _exp_near_zero(x: Value, offset: int) -> tuple[Value, Value]:
    """exp(x) / 2^n for the n that brings it nearest 1, and n + offset."""
    n, exponent = nearest_integer(x, LOG2_E, offset)
    high, low = LN2[x.dtype]
    return polynomial(fma(n, -low, fma(n, -high, x)), _EXP[x.dtype]), exponent


def exp(x: Value, doublings: int = 0) -> Value:
    offset = 2 * FORMATS[x.dtype].bias + doublings
    return _scaled(*_exp_near_zero(clamped(x, *_EXP_RANGE[x.dtype]), offset))


def exp2(x: Value) -> Value:
    x = clamped(x, -151, 129)
    n, exponent = nearest_integer(x, 1, 2 * FORMATS[float32].bias)
    return _scaled(polynomial(x - n, _EXP2), exponent)


def short_exp2(x: Value, factor: float = 1) -> tuple[Value, Value]:
    """Two factors of 2^(x * factor), to float32's precision, where the result is a normal number."""
    n, exponent = nearest_integer(x, factor, FORMATS[x.dtype].bias)
    return polynomial(x - n if factor == 1 else fma(x, factor, -n), _EXP2), power_of_two(exponent, x.dtype)


def expm1(x: Value) -> Value:
    bounded = clamped(x, -20, 89)
    n, exponent = nearest_integer(bounded, LOG2_E, FORMATS[float32].bias - 1)
    high, low = LN2[float32]
    head, tail = fma(n, -high, bounded), n * -low
    r = head + tail
    rest = fma(r * r, polynomial(r, coefficients.EXPM1), tail)
    half_scale = power_of_two(exponent, float32)  # half, since 2^128 overflows
    half = fma(half_scale, head + rest, half_scale - 0.5)
    return where(abs(x) < 2.0**-25, x, half + half)


def cosh(x: Value) -> Value:
    half = exp(abs(x), doublings=-1)
    return half + 0.25 / half


def sinh(x: Value) -> Value:
    size = abs(x)
    half = exp(size, doublings=-1)
    return copysign(where(size < 1, odd_series(size, coefficients.SINH), half - 0.25 / half), x)


def tanh(x: Value) -> Value:
    size = at_most(abs(x), 10)
    far = 1 - 2 / fma(*short_exp2(size, 2 * LOG2_E), 1)
    return copysign(where(size < 0.625, odd_series(size, coefficients.TANH), far), x)


def erf(x: Value) -> Value:
    size = at_most(abs(x), 4)
    near = fma(size, polynomial(size * size, coefficients.ERF_NEAR), size)
    near_one, scale = short_exp2(polynomial(size - 1, coefficients.ERF_FAR))
    far = fma(-near_one, scale, 1)
    return copysign(where(size < 1, near, far), x)


def erfc(x: Value) -> Value:
    size = widened(at_most(abs(x), 10.2))
    ratio = polynomial(size, coefficients.ERFC_ABOVE) / polynomial(size, coefficients.ERFC_BELOW)
    near_one, scale = short_exp2(size * size, -LOG2_E)
    tail = (near_one * scale * ratio).to(float32)
    return where(x < 0, 2 - tail, tail)


def normal_cdf(x: Value) -> Value:
    """Within 3 ULP. By way of erfc, the rounding of x / sqrt(2) could cost 200.

    Multiplications are what limit its speed, so exponents are kept at -2 times their size.
    """
    tail = _near_tail(at_most(abs(x), _NEAR_TAIL))
    is_far = ~(x >= -_NEAR_TAIL)  # or NaN
    return rarely(is_far, _far_tail(at_most(-x, 14.5)), where(x < 0, tail, 1 - tail))


def _near_tail(size: Value) -> Value:
    divisor = fma(size, polynomial(size - 2, coefficients.NORMAL_NEAR), 2)
    (high, low), rounder = LN2[float32], FORMATS[float32].rounder
    shifted = fma(size * size, -0.5 * LOG2_E, rounder)
    octaves = fma(shifted, 2 * high, -2 * high * rounder)  # n times 2 * high, exactly
    near_one = polynomial(fma(octaves, low / high, fma(size, size, octaves)), _NORMAL_EXP)
    return (bits_of(near_one / divisor) + (bits_of(shifted) << 23)).view(float32)


def _far_tail(size: Value) -> Value:
    rest = size * (polynomial(size, _NORMAL_ABOVE) / polynomial(size, coefficients.NORMAL_BELOW))
    n, exponent = nearest_integer(fma(size, size, rest), -0.5 * LOG2_E, FORMATS[float32].bias + _HEADROOM)
    high, low = LN2[float32]
    near_one = polynomial(fma(size, size, n * (2 * high)) + fma(n, 2 * low, rest), _NORMAL_EXP)
    return near_one / (1 + size) * power_of_two(exponent, float32) * 0.5 ** (_HEADROOM + 1)
