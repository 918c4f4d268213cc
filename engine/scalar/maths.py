"""Functions of real values for scalar bodies."""

from collections.abc import Callable, Sequence
from math import inf

from opscope.engine.core.dtypes import Number
from opscope.engine.scalar.value import Value, where


def _primitive(name: str) -> Callable[..., Value]:
    def apply(first: Value, *others: Value | Number) -> Value:
        assert first.dtype.is_floating_point, f"{name} of {first.dtype}"
        return Value(name, first.dtype, first, *map(first.like, others))

    return apply


floor, ceil, trunc, rint, sqrt = map(_primitive, ("floor", "ceil", "trunc", "rint", "sqrt"))
copysign, fmod, hypot, power, fma = map(_primitive, ("copysign", "fmod", "hypot", "pow", "fma"))
exp, exp2, expm1, erf, erfc = map(_primitive, ("exp", "exp2", "expm1", "erf", "erfc"))
log, log2, log10, log1p = map(_primitive, ("log", "log2", "log10", "log1p"))
sin, cos, tan, sinh, cosh, tanh = map(_primitive, ("sin", "cos", "tan", "sinh", "cosh", "tanh"))
asin, acos, atan, atan2 = map(_primitive, ("asin", "acos", "atan", "atan2"))


def isnan(x: Value) -> Value:
    return x != x


def maximum(a: Value, b: Value | Number) -> Value:
    """The larger value, or NaN if either is."""
    b = a.like(b)
    return where((a > b) | isnan(a) if a.dtype.is_inexact else a > b, a, b)


def minimum(a: Value, b: Value | Number) -> Value:
    """The smaller value, or NaN if either is."""
    b = a.like(b)
    return where((a < b) | isnan(a) if a.dtype.is_inexact else a < b, a, b)


def integer_divmod(a: Value, b: Value) -> tuple[Value, Value]:
    """Division towards zero and its remainder. The divisors that trap in hardware are kept from it."""
    traps = (b == 0) | (b == -1) if a.dtype.is_signed else b == 0
    divisor = where(traps, 1, b)
    quotient = Value("quotient", a.dtype, a, divisor)
    return where(traps, a * b, quotient), Value("modulo", a.dtype, a, divisor)


def multiply_add(a: Value, b: Value, c: Value) -> Value:
    """`a * b + c` in any dtype; real floats are rounded once."""
    return fma(a, b, c) if a.dtype.is_floating_point else a * b + c


def polynomial(x: Value, coefficients: Sequence[float]) -> Value:
    """The constant term comes first."""
    total = x.like(coefficients[-1])
    for coefficient in reversed(coefficients[:-1]):
        total = fma(total, x, coefficient)
    return total


def isinf(x: Value) -> Value:
    return abs(x) == inf


def isfinite(x: Value) -> Value:
    return abs(x) < inf
