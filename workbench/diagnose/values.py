"""The values of a probe. They follow a formula, so that a program can spell out any number of them."""

from collections.abc import Callable
from functools import lru_cache
from math import ceil, floor, log10
from typing import NamedTuple

import numpy as np

from opscope.engine.core import dtypes
from opscope.engine.core.dtypes import DType
from opscope.workbench.accuracy.floats import Array, rounded

_PERIOD = 1009  # a prime
_FINE_PERIOD = 9973
_MULTIPLIERS = (623, 418, 739, 291, 557, 853)


class Formula(NamedTuple):
    """Cell k is ((k + start) * multiplier % period % span + low) * 10^exponent: short, mixed decimals."""

    start: int
    multiplier: int
    span: int
    low: int
    exponent: int

    def cells(self, first: int, count: int) -> Array:
        period = (np.arange(first, first + min(count, _PERIOD)) + self.start) * self.multiplier % _PERIOD
        whole = np.resize(period % self.span + self.low, count)
        return whole / 10**-self.exponent if self.exponent < 0 else whole * 10**self.exponent

    def text(self, count: int, library: str) -> str:
        ramp = f"{library}.arange({self.start}, {self.start + count}, dtype={library}.float64)"
        sign = "-" if self.low < 0 else "+"
        whole = f"({ramp} * {self.multiplier} % {_PERIOD} % {self.span} {sign} {abs(self.low)})"
        scale = f"{'/' if self.exponent < 0 else '*'} {10 ** abs(self.exponent)}"
        return f"({whole} {scale})" if self.exponent else whole


class FineFormula(NamedTuple):
    """Cell k is ((k + start)^2 % period * multiplier % period + low) * step * 10^exponent: few ties."""

    start: int
    multiplier: int
    low: int
    step: int
    exponent: int

    def cells(self, first: int, count: int) -> Array:
        ramp = np.arange(first, first + min(count, _FINE_PERIOD)) + self.start
        whole = np.resize(
            (ramp**2 % _FINE_PERIOD * self.multiplier % _FINE_PERIOD + self.low) * self.step, count
        )
        return whole / float(10**-self.exponent) if self.exponent < 0 else whole * float(10**self.exponent)

    def text(self, count: int, library: str) -> str:
        ramp = f"{library}.arange({self.start}, {self.start + count}, dtype={library}.float64)"
        mixed = f"{ramp} ** 2 % {_FINE_PERIOD} * {self.multiplier} % {_FINE_PERIOD}"
        scale = f"{'/' if self.exponent < 0 else '*'} 1e{abs(self.exponent)}"
        return f"(({mixed} {'-' if self.low < 0 else '+'} {abs(self.low)}) * {self.step} {scale})"


class Pattern(NamedTuple):
    """Elements that follow no formula, such as labels or a mask. A program lists them."""

    words: str
    fill: "Callable[[np.random.Generator, tuple[int, ...], Values], Array]"  # may raise InvalidCall


class Values(NamedTuple):
    low: float
    high: float  # equal to `low` for a constant
    salt: int = 0  # tells operands apart
    mark: tuple[float, float] | None = None  # a value, and how far through the elements it is, from 0 to 1
    unusual: str = ""  # says how they differ from those of the op's sample
    is_fine: bool = False  # whether floats have the digits to keep clear of ties
    pattern: Pattern | None = None  # of the elements; the gaps between them follow the formula

    @property
    def is_constant(self) -> bool:
        return not self.low < self.high

    @property
    def words(self) -> str:
        """What its pattern is called."""
        return self.pattern.words if self.pattern else ""

    def constant(self, value: float, unusual: str = "") -> "Values":
        return Values(value, value, self.salt, None, unusual)

    def scaled(self, factor: float, unusual: str) -> "Values":
        return self._replace(low=self.low * factor, high=self.high * factor, unusual=unusual)

    def marked_index(self, shape: tuple[int, ...]) -> tuple[int, ...]:
        assert self.mark
        return tuple(round((size - 1) * self.mark[1]) for size in shape)

    def formula(self, dtype: DType) -> Formula | FineFormula:
        if self.is_fine and dtype.is_inexact:
            return _fine_formula(self.low, self.high, self.salt)
        return _formula(self.low, self.high, self.salt, dtype)

    def cells(self, dtype: DType, first: int, count: int) -> Array:
        if self.is_constant:
            return np.full(count, rounded(self.low, dtype))
        real = self.formula(dtype)
        cells = real.cells(first, count)
        if dtype.is_complex:
            cells = cells + 1j * imaginary(real).cells(first, count)
        return rounded(cells, dtype)


@lru_cache(maxsize=256)
def _formula(low: float, high: float, salt: int, dtype: DType) -> Formula:
    exponent = floor(log10(high - low)) - 2 if dtype.is_inexact else 0
    if dtype is dtypes.bool_:
        low, high = (0, 1) if low <= 0 <= high else (1, 1)
    elif not dtype.is_signed and low < 0:
        low, high = (0, high) if high > 0 else (-high, -low)
    first, last = ceil(low / 10**exponent), floor(high / 10**exponent)
    multiplier = _MULTIPLIERS[salt % len(_MULTIPLIERS)]
    return Formula(1 + 7 * salt, multiplier, max(last - first, 0) + 1, first, exponent)


def _fine_formula(low: float, high: float, salt: int) -> FineFormula:
    exponent = floor(log10((high - low) / _FINE_PERIOD))
    step = max(1, floor((high - low) / _FINE_PERIOD / 10.0**exponent))
    first = round((low + high) / 2 / (step * 10.0**exponent)) - _FINE_PERIOD // 2
    return FineFormula(100 + 37 * salt, 6163 + 211 * salt % 3000, first, step, exponent)


def imaginary(real: Formula | FineFormula) -> Formula | FineFormula:
    return real._replace(multiplier=real.multiplier // 3)
