"""Scalar functions whose number of steps depends on their arguments.

A traced body has no loops, so these are plain Python, which numba compiles into the kernel.
"""

import math
from collections.abc import Callable

from opscope.engine.core.dtypes import DType
from opscope.engine.scalar.value import Value

BERNOULLI = (  # B(2), B(4) and so on
    1 / 6, -1 / 30, 1 / 42, -1 / 30, 5 / 66, -691 / 2730, 7 / 6, -3617 / 510, 43867 / 798, -174611 / 330,
    854513 / 138, -236364091 / 2730,
)  # fmt: skip


def called(function: Callable[..., float], dtype: DType, *values: Value) -> Value:
    """`function` of values that are first converted to `dtype`, in the dtype of the first."""
    return Value("call", dtype, *(x.to(dtype) for x in values), payload=function).to(values[0].dtype)


def euclid(a: int, b: int) -> int:
    while b != 0:
        a, b = b, (0 if b == -1 else a % b)  # the lowest int64 by -1 would trap
    return abs(a)


def hurwitz_zeta(s: float, q: float) -> float:
    """The sum of (q + k) ** -s over k from 0: ten terms, and the Euler-Maclaurin formula for the rest."""

    def from_positive(start: float) -> float:
        end = start + 10.0
        last = end**-s
        total, term = end ** (1 - s) / (s - 1) + last / 2, last * s / (2 * end)
        for k in range(12):
            if term > 0:
                total += BERNOULLI[k] * term
                term *= (s + 2 * k + 1) * (s + 2 * k + 2) / ((2 * k + 3) * (2 * k + 4) * end * end)
        for k in range(9, -1, -1):
            total += (start + k) ** -s
        return total

    if s == 1:
        return math.inf
    if not s > 1 or q != q:
        return math.nan
    if q > 0:
        return from_positive(q)
    fraction = q % 1.0
    if not fraction > 0:
        return math.inf
    if s % 1.0 != 0:
        return math.nan
    # The terms below zero, taken from the right, are the start of another such sum.
    return from_positive(fraction) + (-1.0) ** s * (from_positive(1 - fraction) - from_positive(1 - q))


def incomplete_gamma(a: float, x: float, upper: float) -> float:
    """The share of the gamma function's integral that lies below `x`, or with `upper` above it."""
    if not (a >= 0 and x >= 0) or (a == 0 and x == 0) or (a == math.inf and x == math.inf):
        return math.nan
    if x == 0 or a == math.inf:
        return upper
    if a == 0 or x == math.inf:
        return 1 - upper
    excess = (x - a) / a
    if a < 100 or excess < -0.5:
        scale = math.exp(a * math.log(x) - x - math.lgamma(a))
    else:  # those terms would cancel, so Stirling's series takes their place
        fall = a * (excess - math.log1p(excess))
        scale = math.exp(-fall - (1 - (1 - 2 / (7 * a * a)) / (30 * a * a)) / (12 * a)) * math.sqrt(
            a / math.tau
        )
        if a > 1e7:  # the loops below take some sqrt(a) steps, and one term of Temme's expansion is enough
            sign, distance = 2 * upper - 1, math.copysign(math.sqrt(max(fall, 0.0)), excess)
            return math.erfc(sign * distance) / 2 - sign * scale / a * (1 / 3 - min(excess, 1.0) / 12)
    if scale == 0:
        return upper if x < a else 1 - upper
    if x < a + 1:
        term, total, k = 1 / a, 1 / a, 1.0
        while term > total * 1e-17:
            term *= x / (a + k)
            total, k = total + term, k + 1
        return 1 - scale * total if upper else scale * total
    # Legendre's continued fraction, by Lentz's method.
    denominator = x + 1 - a
    ahead, behind, total, change, k = math.inf, 1 / denominator, 1 / denominator, 0.0, 1.0
    while abs(change - 1) > 3e-16 and k < 1e5:
        denominator += 2
        behind = 1 / (denominator + k * (a - k) * behind)
        ahead = denominator + k * (a - k) / ahead
        change = ahead * behind
        total, k = total * change, k + 1
    return scale * total if upper else 1 - scale * total
