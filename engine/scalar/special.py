"""Special functions for scalar bodies, with no branches. They work in float64, and round once."""

import math
from collections.abc import Callable
from functools import wraps
from itertools import accumulate
from math import factorial, inf, nan, pi
from operator import mul

from opscope.engine.core.dtypes import float64
from opscope.engine.scalar import maths
from opscope.engine.scalar.iterative import BERNOULLI, hurwitz_zeta
from opscope.engine.scalar.value import Value, where

_EULER = 0.5772156649015329
_ASYMPTOTIC_FROM = 10  # where eight terms of Stirling's series are enough


def in_float64(function: Callable[..., Value]) -> Callable[..., Value]:
    @wraps(function)
    def widened(*values: Value, **options: object) -> Value:
        return function(*(x.to(float64) for x in values), **options).to(values[0].dtype)

    return widened


def _log_gamma_of_positive(x: Value) -> Value:
    """A small argument is stepped to within a half of 2, where the Taylor series keeps the zeros exact."""
    whole = maths.rint(x)
    taylor = [0, 1 - _EULER, *((-1) ** k * hurwitz_zeta(k, 2) / k for k in range(2, 29))]
    steps = where(whole == 0, abs(x) * (1 + x), where(whole == 1, x, 1))
    for k in range(1, _ASYMPTOTIC_FROM - 1):
        steps = steps * where(whole >= k + 2, x - k, 1)
    is_large = x >= _ASYMPTOTIC_FROM
    logarithm = maths.log(where(is_large, x, steps))
    series = maths.polynomial(
        1 / (x * x), [b / (2 * k * (2 * k - 1)) for k, b in enumerate(BERNOULLI[:8], 1)]
    )
    stirling = (x - 0.5) * (logarithm - 1) + (math.log(2 * pi) / 2 - 0.5) + series / x
    return where(
        is_large, stirling, maths.polynomial(x - whole, taylor) + where(whole < 2, -logarithm, logarithm)
    )


@in_float64
def lgamma(x: Value) -> Value:
    is_reflected = x < -0.5
    direct = _log_gamma_of_positive(where(is_reflected, -x, x))
    reflected = maths.log(pi / abs(x * maths.sin(pi * (x - maths.rint(x))))) - direct
    return where(maths.isinf(x), inf, where(is_reflected, reflected, direct))


@in_float64
def digamma(x: Value) -> Value:
    start = where(x < 0, 1 - x, x)
    far = start + _ASYMPTOTIC_FROM
    series = maths.polynomial(1 / (far * far), [0, *(b / (2 * k) for k, b in enumerate(BERNOULLI[:8], 1))])
    total = maths.log(far) - 0.5 / far - series
    for k in reversed(range(_ASYMPTOTIC_FROM)):
        total = total - 1 / (start + k if k else start)  # -0.0 keeps its sign
    fraction = x - maths.rint(x)
    return where(x < 0, where(fraction == 0, nan, total - pi / maths.tan(pi * fraction)), total)


def _inverse_erf(y: Value, complement: Value) -> Value:
    """For y from 0 to 1. `complement` is 1 - y, which the caller may know to more digits."""
    t = maths.sqrt(-2 * (maths.log(complement) - math.log(2)))
    # Abramowitz and Stegun 26.2.23 gives three digits, and each of Halley's steps trebles them.
    ratio = maths.polynomial(t, (2.515517, 0.802853, 0.010328)) / maths.polynomial(
        t, (1, 1.432788, 0.189269, 0.001308)
    )
    z = where(y < 0.01, y * (math.sqrt(pi) / 2), (t - ratio) * math.sqrt(0.5))
    for _ in range(2):
        excess = where(y < 0.5, maths.erf(z) - y, complement - maths.erfc(z))
        growth = maths.exp(0.5 * z * z)
        step = excess * growth * growth * (math.sqrt(pi) / 2)
        z = z - step / (1 + z * step)
    return where(complement == 0, inf, where(complement < 0, nan, z))


@in_float64
def erfinv(y: Value) -> Value:
    return maths.copysign(_inverse_erf(abs(y), 1 - abs(y)), y)


@in_float64
def ndtri(p: Value) -> Value:
    centred = 2 * p - 1
    return math.sqrt(2) * maths.copysign(_inverse_erf(abs(centred), 2 * maths.minimum(p, 1 - p)), centred)


@in_float64
def erfcx(x: Value) -> Value:
    square = x * x
    lost = where(square < 1e3, maths.fma(x, x, -square), 0)
    near = maths.exp(square) * maths.erfc(x) * (1 + lost)
    series = maths.polynomial(-0.5 / square, [1, *accumulate(range(1, 16, 2), mul)])
    return where(x < 25, near, series * (1 / math.sqrt(pi)) / x)


@in_float64
def log_ndtr(x: Value) -> Value:
    t = x * math.sqrt(0.5)
    return where(x < -1, maths.log(0.5 * erfcx(-t)) - 0.5 * x * x, maths.log1p(-0.5 * maths.erfc(t)))


@in_float64
def bessel_i(x: Value, *, order: int) -> Value:
    """The modified Bessel function of order 0 or 1: its power series, or beyond 20 its asymptotic one."""
    size = abs(x)
    near = maths.polynomial(0.25 * x * x, [1 / (factorial(k) * factorial(k + order)) for k in range(36)])
    ratios = (((2 * k - 1) ** 2 - 4 * order) / (8 * k) for k in range(1, 26))
    growth = maths.exp(0.5 * size)  # in halves, since exp overflows before the result does
    far = (
        growth
        * maths.polynomial(1 / size, [1, *accumulate(ratios, mul)])
        / maths.sqrt(2 * pi * size)
        * growth
    )
    return (
        where(size <= 20, near * 0.5 * x, maths.copysign(far, x)) if order else where(size <= 20, near, far)
    )
