"""The elementary functions for scalar bodies, on real or complex values.

Complex ones are built from the real primitives, in float64 whatever the dtype, and take the side of a
branch cut from the sign of zero, as C99 does. The inverse functions and tanh use Kahan's formulas.
"""

from collections.abc import Callable
from functools import wraps
from math import inf, nan, pi
from math import log as _ln

from opscope.engine.core.dtypes import complex128
from opscope.engine.scalar import maths
from opscope.engine.scalar.value import Value, make_complex, where

Function = Callable[..., Value]


def _continuation_of(real_function: Function) -> Callable[[Function], Function]:
    """Mark a complex function as the continuation of `real_function`, which serves real values."""

    def decorate(complex_function: Function) -> Function:
        @wraps(complex_function)
        def function(*values: Value) -> Value:
            dtype = values[0].dtype
            if not dtype.is_complex:
                return real_function(*values)
            return complex_function(*(value.to(complex128) for value in values)).to(dtype)

        return function

    return decorate


def conj(z: Value) -> Value:
    return make_complex(z.real, -z.imag) if z.dtype.is_complex else z


def _times_i(z: Value) -> Value:
    return make_complex(-z.imag, z.real)


def _over_i(z: Value) -> Value:
    return make_complex(z.imag, -z.real)


def _product(growing: Value, bounded: Value) -> Value:
    """A product that stays zero where one factor is, though the other has overflowed or is undefined."""
    product = growing * bounded
    return where(maths.isnan(product) & ((growing == 0) | (bounded == 0)), 0, product)


@_continuation_of(maths.exp)
def exp(z: Value) -> Value:
    x, y = z.parts
    # exp(x) can overflow while both parts of the result are finite, so a large one is applied in halves.
    large = x > 700
    first = maths.exp(where(large, x * 0.5, x))
    second = where(large, first, 1)
    real, imag = (_product(second, _product(first, turn(y))) for turn in (maths.cos, maths.sin))
    return make_complex(where((x == inf) & ~maths.isfinite(y), inf, real), imag)


@_continuation_of(maths.exp2)
def exp2(z: Value) -> Value:
    size, angle = maths.exp2(z.real), z.imag * _ln(2)
    return make_complex(_product(size, maths.cos(angle)), _product(size, maths.sin(angle)))


@_continuation_of(maths.expm1)
def expm1(z: Value) -> Value:
    x, y = z.parts
    half_sine = maths.sin(y * 0.5)
    real = maths.expm1(x) * maths.cos(y) - 2 * half_sine * half_sine
    return make_complex(real, _product(maths.exp(x), maths.sin(y)))


@_continuation_of(maths.log)
def log(z: Value) -> Value:
    x, y = z.parts
    large, small = maths.maximum(abs(x), abs(y)), maths.minimum(abs(x), abs(y))
    near_unit_circle = 0.5 * maths.log1p((large - 1) * (large + 1) + small * small)
    huge = large > 1e300  # where the modulus itself may overflow
    elsewhere = maths.log(abs(z * where(huge, 0.5, x.like(1)))) + where(huge, _ln(2), x.like(0))
    return make_complex(where((large > 0.5) & (large < 2), near_unit_circle, elsewhere), maths.atan2(y, x))


@_continuation_of(maths.log2)
def log2(z: Value) -> Value:
    return log(z) / _ln(2)


@_continuation_of(maths.log10)
def log10(z: Value) -> Value:
    return log(z) / _ln(10)


@_continuation_of(maths.log1p)
def log1p(z: Value) -> Value:
    x, y = z.parts
    shifted = log(make_complex(x + 1, y))
    near_zero = 0.5 * maths.log1p(x * (2 + x) + y * y)
    return make_complex(where(abs(x) + abs(y) < 0.5, near_zero, shifted.real), shifted.imag)


@_continuation_of(maths.sqrt)
def sqrt(z: Value) -> Value:
    x, y = z.parts
    size = abs(x) + abs(y)
    scale = where(size > 1e300, 0.5, where(size < 1e-300, 2.0**54, x.like(1)))
    scaled = z * (scale * scale)
    major = maths.sqrt((abs(scaled.real) + abs(scaled)) * 0.5) / scale
    minor = where(major == 0, 0, abs(y) / (2 * major))
    root = make_complex(where(x < 0, minor, major), maths.copysign(where(x < 0, major, minor), y))
    return where(maths.isinf(y), make_complex(x.like(inf), y), root)


@_continuation_of(maths.power)
def power(base: Value, exponent: Value) -> Value:
    general = exp(exponent * log(base))
    return where(exponent == 0, 1, where((base == 0) & (exponent.real > 0), 0, general))


@_continuation_of(maths.sinh)
def sinh(z: Value) -> Value:
    x, y = z.parts
    return make_complex(_product(maths.sinh(x), maths.cos(y)), _product(maths.cosh(x), maths.sin(y)))


@_continuation_of(maths.cosh)
def cosh(z: Value) -> Value:
    x, y = z.parts
    return make_complex(maths.cosh(x) * maths.cos(y), _product(maths.sinh(x), maths.sin(y)))


@_continuation_of(maths.tanh)
def tanh(z: Value) -> Value:
    x, y = z.parts
    tangent, sine = maths.tan(y), maths.sinh(x)
    secant_squared = 1 + tangent * tangent
    divisor = 1 + secant_squared * sine * sine
    real = secant_squared * maths.sqrt(1 + sine * sine) * sine / divisor
    saturated = abs(x) > 22
    imag = where(saturated, _product(maths.exp(-2 * abs(x)), 4 * tangent / secant_squared), tangent / divisor)
    return make_complex(where(saturated, maths.copysign(x.like(1), x), real), where(y == 0, y, imag))


@_continuation_of(maths.sin)
def sin(z: Value) -> Value:
    return _over_i(sinh(_times_i(z)))


@_continuation_of(maths.cos)
def cos(z: Value) -> Value:
    return cosh(_times_i(z))


@_continuation_of(maths.tan)
def tan(z: Value) -> Value:
    return _over_i(tanh(_times_i(z)))


def _bounded(z: Value) -> Value:
    """`z` with a huge number for each infinity, so that sums and products keep its direction."""
    return make_complex(*(where(maths.isinf(x), maths.copysign(x.like(1e300), x), x) for x in z.parts))


def _real_asinh(x: Value) -> Value:
    size = abs(x)
    moderate = maths.log1p(size + size * size / (1 + maths.sqrt(1 + size * size)))
    return maths.copysign(where(size > 1e8, maths.log(size) + _ln(2), moderate), x)


def _roots_about_one(z: Value) -> tuple[Value, Value]:
    """sqrt(1 - z) and sqrt(1 + z), with the sign of a zero imaginary part kept."""
    x, y = z.parts
    return sqrt(make_complex(1 - x, -y)), sqrt(make_complex(1 + x, y))


def _at_infinity(z: Value, limit: float, part: Value) -> Value:
    """`part`, or `limit` with its sign where `z` is infinite."""
    return where(maths.isinf(z.real) | maths.isinf(z.imag), maths.copysign(part.like(limit), part), part)


@_continuation_of(maths.asin)
def asin(z: Value) -> Value:
    bounded = _bounded(z)
    below, above = _roots_about_one(bounded)
    imag = _real_asinh((conj(below) * above).imag)
    return make_complex(maths.atan2(bounded.real, (below * above).real), _at_infinity(z, inf, imag))


@_continuation_of(maths.acos)
def acos(z: Value) -> Value:
    below, above = _roots_about_one(_bounded(z))
    imag = _real_asinh((conj(above) * below).imag)
    return make_complex(2 * maths.atan2(below.real, above.real), _at_infinity(z, inf, imag))


@_continuation_of(maths.atan)
def atan(z: Value) -> Value:
    x, y = z.parts
    gap = 1 - abs(y)
    real = 0.5 * maths.atan2(x, 0.5 * (gap * (1 + abs(y)) - x * x))
    imag = 0.25 * maths.log1p(abs(y) / (gap * gap + x * x) * 4)
    real = where(maths.isinf(x), maths.copysign(x.like(pi / 2), x), real)
    return make_complex(real, maths.copysign(_at_infinity(z, 0, imag), y))


@_continuation_of(_real_asinh)
def asinh(z: Value) -> Value:
    return _over_i(asin(_times_i(z)))


def _real_acosh(x: Value) -> Value:
    excess = x - 1
    moderate = maths.log1p(excess + maths.sqrt(excess * (x + 1)))
    return where(x < 1, nan, where(x > 1e8, maths.log(x) + _ln(2), moderate))


@_continuation_of(_real_acosh)
def acosh(z: Value) -> Value:
    angle, size = acos(z).parts
    return make_complex(abs(size), maths.copysign(angle, z.imag))


@_continuation_of(lambda x: maths.copysign(0.5 * maths.log1p(2 * abs(x) / (1 - abs(x))), x))
def atanh(z: Value) -> Value:
    return _over_i(atan(_times_i(z)))


def sigmoid(z: Value) -> Value:
    # On the left exp(-z) overflows well before the result underflows.
    left = z.real < 0
    decay = exp(where(left, z, -z))
    return where(left, decay, 1) / (1 + decay)
