"""The policy for a kernel that is known only by an example and a reference.

Nothing says which steps it takes, so each result is held to its own typical size, and not element by element.
"""

from collections.abc import Collection, Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import islice

from opscope.engine.core import dtypes
from opscope.engine.core.dtypes import DType
from opscope.engine.core.lazy import np
from opscope.workbench.accuracy.any_kernel import AnyKernel
from opscope.workbench.accuracy.floats import (
    Array,
    epsilon,
    magnitude,
    smallest_normal,
    typical,
    ulp,
    widened,
)

_RELATIVE = {dtypes.float16: 3e-3, dtypes.bfloat16: 2.4e-2, dtypes.float32: 2e-5, dtypes.float64: 1e-7}
_JITTERS = 3  # each is tried in both directions
_WIDER = 16  # for integer results, where a near miss is as far off as any other
_JUMP = 0.01  # of a result's size; no rounding of float32 moves a smooth function so far


def jitter(values: Array, dtype: DType, seed: int) -> Array:
    """A few roundings' worth of change for each element. It parts ties, and moves zeros off a kink."""
    ulps = np.random.default_rng(seed).uniform(-1, 1, np.shape(values)) * (1 if dtype.is_half else 4)
    size = magnitude(values)
    return ulps * epsilon(dtype) * np.where(size > 0, size, typical(values) / 64 or 1)


@dataclass(eq=False)
class FusedKernel(AnyKernel):
    scales: tuple[float, ...] = ()  # the typical size of each result for the example
    discrete: Collection[str] = ()  # floats that are masks, and so are never rounded

    def _rounding(self, position: int, precision: DType | None) -> Array:
        if not (dtype := self.metas[position].dtype).is_inexact:
            # Halves have too few digits to settle which way a quantised value rounds.
            return int(
                dtype.is_integer and dtype.itemsize == 1 and any(x.is_half for x in self._floats.values())
            )
        precision = precision or self.precision(position)
        expected = self.expected[position]
        relative = _RELATIVE[precision] + self.length**0.5 * epsilon(precision.opmath)
        # A result that cancels altogether keeps the errors of its terms, which the example's results show.
        cancelled = _RELATIVE[precision.opmath] * sum(self.scales[position : position + 1])
        underflow = 2 * ulp(0, precision) + smallest_normal(precision.opmath)
        return relative * (magnitude(expected) + typical(expected)) + cancelled + underflow

    def _slack(self, position: int, precision: DType | None) -> Array:
        centre, dtype = widened(self._centre[position]) * 1.0, self.metas[position].dtype
        jittered = self._jittered if dtype.is_inexact else self._jittered + self._widely_jittered
        moves = [magnitude(widened(moved[position]) * 1.0 - centre) for moved in jittered]
        spread = np.max([np.zeros(centre.shape), *moves], axis=0)
        errors = magnitude(widened(self.plain[position]) * 1.0 - centre)
        if not dtype.is_inexact:
            return spread + errors
        lost = errors[errors > 2 * epsilon(dtype) * magnitude(centre)].max(initial=0)
        if self.precision(position).is_half:
            return 2 * spread + 3 * lost
        jump = spread[spread > _JUMP * (magnitude(centre) + typical(centre))].max(initial=0)
        return 4 * (spread + typical(spread) * spread.astype(bool).mean()) + 4 * lost + 2 * jump

    @cached_property
    def _jittered(self) -> list[tuple[Array, ...]]:
        """Both ways along one direction show any kink or tie. Most calls have none, and need no more."""
        moved = (self.exact(changes) for changes in self._changes(1) if changes)
        first = list(islice(moved, 2))
        return first if all(map(self._is_steady, first)) else [*first, *moved]

    def _is_steady(self, moved: tuple[Array, ...]) -> bool:
        return all(
            np.all(magnitude(widened(x) * 1.0 - widened(centre)) <= self._rounding(position, None) / 4)
            for position, (x, centre) in enumerate(zip(moved, self._centre, strict=True))
        )

    @cached_property
    def _widely_jittered(self) -> list[tuple[Array, ...]]:
        factor = 2 if any(dtype.is_half for dtype in self._floats.values()) else _WIDER
        return [self.exact(changes) for changes in self._changes(factor) if changes]

    def _changes(self, factor: int) -> Iterator[dict[str, Array]]:
        smooth = {name: dtype for name, dtype in self._floats.items() if name not in self.discrete}
        for seed in range(_JITTERS):
            steps = {
                name: jitter(self.inputs[name], dtype, seed * len(smooth) + k)
                for k, (name, dtype) in enumerate(smooth.items())
            }
            for sign in (factor, -factor):
                yield {name: widened(self.inputs[name]) + sign * step for name, step in steps.items()}
