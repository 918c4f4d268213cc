"""Pieces that the polynomial kernels share: Horner's rule, and work on a float's bits."""

from collections.abc import Sequence
from typing import NamedTuple

from opscope.engine.core import dtypes
from opscope.engine.core.dtypes import DType
from opscope.engine.scalar.maths import fma, polynomial
from opscope.engine.scalar.value import Value, where


class Format(NamedTuple):
    bits: DType
    fraction_bits: int
    bias: int

    @property
    def rounder(self) -> float:
        """Adding this rounds a small number to an integer, and leaves that in the sum's lowest bits."""
        return 1.5 * 2.0**self.fraction_bits


FORMATS = {dtypes.float32: Format(dtypes.int32, 23, 127), dtypes.float64: Format(dtypes.int64, 52, 1023)}


def odd_series(x: Value, coefficients: Sequence[float]) -> Value:
    """`x + x^3 P(x^2)`."""
    square = x * x
    return fma(x * square, polynomial(square, coefficients), x)


def at_most(x: Value, limit: float) -> Value:
    """NaN passes through, and x86 needs one instruction."""
    return where(x > limit, limit, x)


def clamped(x: Value, low: float, high: float) -> Value:
    return at_most(where(x < low, low, x), high)


def bits_of(x: Value) -> Value:
    return x.view(FORMATS[x.dtype].bits)


def leading_half(x: Value) -> Value:
    """The first 12 bits of a float32. The product of two such numbers is exact."""
    return (bits_of(x) & -(1 << 12)).view(x.dtype)


def power_of_two(biased_exponent: Value, dtype: DType) -> Value:
    """The float whose exponent field is the lowest bits of an integer."""
    return (biased_exponent << FORMATS[dtype].fraction_bits).view(dtype)


def widened(x: Value) -> Value:
    return x.to(dtypes.float64)


def rarely(condition: Value, rare: Value, usual: Value) -> Value:
    """`where`, but a vector in which no lane meets the condition skips the steps that only `rare` needs."""
    return Value("rarely", dtypes.float32, condition, rare, usual)


def nearest_integer(x: Value, factor: float, offset: int) -> tuple[Value, Value]:
    """n = round(x * factor) as a float, and an integer whose lowest bits are n + offset."""
    rounder = FORMATS[x.dtype].rounder + offset
    shifted = x + rounder if factor == 1 else fma(x, factor, rounder)
    return shifted - rounder, bits_of(shifted)
