"""The values of a probe. They follow a formula, so that a program can spell out any number of them."""

from functools import lru_cache
from math import ceil, floor, log10
from typing import NamedTuple

import numpy as np

from opscope.engine.core import dtypes
from opscope.engine.core.dtypes import DType
from opscope.workbench.accuracy.floats import Array, rounded

_PERIOD = 1009  # a prime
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


class Values(NamedTuple):
    low: float
    high: float  # equal to `low` for a constant
    salt: int = 0  # tells operands apart
    mark: tuple[float, float] | None = None  # a value, and how far through the elements it is, from 0 to 1
    unusual: str = ""  # says how they differ from those of the op's sample

    @property
    def is_constant(self) -> bool:
        return not self.low < self.high

    def constant(self, value: float, unusual: str = "") -> "Values":
        return Values(value, value, self.salt, None, unusual)

    def scaled(self, factor: float, unusual: str) -> "Values":
        return self._replace(low=self.low * factor, high=self.high * factor, unusual=unusual)

    def marked_index(self, shape: tuple[int, ...]) -> tuple[int, ...]:
        assert self.mark
        return tuple(round((size - 1) * self.mark[1]) for size in shape)

    def cells(self, dtype: DType, first: int, count: int) -> Array:
        if self.is_constant:
            return np.full(count, rounded(self.low, dtype))
        real = formula(self.low, self.high, self.salt, dtype)
        cells = real.cells(first, count)
        if dtype.is_complex:
            cells = cells + 1j * imaginary(real).cells(first, count)
        return rounded(cells, dtype)


@lru_cache(maxsize=256)
def formula(low: float, high: float, salt: int, dtype: DType) -> Formula:
    exponent = floor(log10(high - low)) - 2 if dtype.is_inexact else 0
    if dtype is dtypes.bool_:
        low, high = (0, 1) if low <= 0 <= high else (1, 1)
    elif not dtype.is_signed and low < 0:
        low, high = (0, high) if high > 0 else (-high, -low)
    first, last = ceil(low / 10**exponent), floor(high / 10**exponent)
    multiplier = _MULTIPLIERS[salt % len(_MULTIPLIERS)]
    return Formula(1 + 7 * salt, multiplier, max(last - first, 0) + 1, first, exponent)


def imaginary(real: Formula) -> Formula:
    return real._replace(multiplier=real.multiplier // 3)
