"""What a walk through memory costs, in nanoseconds for each element, in a typical core's caches."""

from collections.abc import Sequence
from math import gcd
from typing import NamedTuple

from opscope.engine.core.meta import TensorMeta
from opscope.workbench.processor import processor_name

CACHE_LINE_BYTES = 64
_PAGE_BYTES = 4096
_L1_BYTES, _L2_BYTES, _L3_BYTES = 32 << 10, 1 << 20, 16 << 20
_PREFETCHED_BYTES = 256  # the longest stride that the prefetcher keeps up with
_STREAMED = 0.012  # for a byte of a dense walk
_LINE_FROM_L2, _LINE_FROM_L3, _LINE_STREAMED, _LINE_EVICTED, _LINE_MISSED = 0.7, 0.9, 2.7, 2.4, 4.2
_STREAMED_ON_XEON = 0.021  # beyond the second-level cache, since the third lies across a mesh
_MAPPED_BYTES = 32 << 20  # from this size, malloc asks the system for new pages every time
_FRESH = 0.4  # for a byte of such pages


class Walk(NamedTuple):
    """One operand's way through nested loops, the innermost first."""

    sizes: Sequence[int]
    stride_bytes: Sequence[int]
    itemsize: int

    @property
    def is_strided(self) -> bool:
        return bool(self.sizes) and self.stride_bytes[0] > self.itemsize

    @property
    def extent_bytes(self) -> int:
        return sum((size - 1) * step for size, step in zip(self.sizes, self.stride_bytes, strict=True))

    @property
    def dense_cost(self) -> float:
        """What it would cost without gaps. An operand that stays in the nearest cache costs nothing."""
        return self.itemsize * _STREAMED if all(self.stride_bytes) else 0.0

    @property
    def cost(self) -> float:
        if not self.is_strided:
            return self.dense_cost
        stride, part = self.stride_bytes[0], min(self.stride_bytes[0] / CACHE_LINE_BYTES, 1)
        lines, spacing = self._lines_held()
        held = lines * spacing
        if held <= _L1_BYTES:
            return self.dense_cost
        if held <= _L2_BYTES:
            return _LINE_EVICTED if spacing == _PAGE_BYTES else _LINE_FROM_L2 * part
        if stride <= _PREFETCHED_BYTES:
            return (_LINE_FROM_L3 if self.extent_bytes < _L3_BYTES else _LINE_STREAMED) * part
        return _LINE_MISSED if spacing == _PAGE_BYTES else _LINE_EVICTED

    def _lines_held(self) -> tuple[float, int]:
        """The lines that it touches before it comes back to one, and the bytes of cache that each takes.

        Lines that lie a multiple of a large power of two apart compete for the same few sets of a cache.
        """
        lines, alignment = 1.0, _PAGE_BYTES
        for position, (size, stride) in enumerate(zip(self.sizes, self.stride_bytes, strict=True)):
            if position and stride < min(CACHE_LINE_BYTES, self.stride_bytes[0]):
                break
            lines *= size * min(stride / CACHE_LINE_BYTES, 1)
            alignment = gcd(alignment, stride)
        return lines, max(alignment, CACHE_LINE_BYTES)


def allocation_cost(size_bytes: int) -> float:
    """For the whole of a temporary."""
    return size_bytes * _FRESH if size_bytes >= _MAPPED_BYTES else 0.0


def slowdown(actual: float, best: float, streamed: Sequence[TensorMeta]) -> float:
    """A call's cost over its best, on this processor. It goes through all of each `streamed` tensor.

    A Xeon waits for memory even on the best layout, so it loses less without vectors, and more to gaps.
    """
    if "Xeon" not in processor_name():
        return actual / best
    used = sum(min(x.extent_bytes, x.numel * x.dtype.itemsize) for x in streamed)
    fetched = sum(min(x.extent_bytes, x.numel * CACHE_LINE_BYTES) for x in streamed)
    least = used * _STREAMED_ON_XEON if used > _L2_BYTES else 0
    return (actual + (fetched - used) * _STREAMED_ON_XEON) / max(best, least)
