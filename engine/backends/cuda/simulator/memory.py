"""Global and shared memory for the simulator. Every access is checked."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from opscope.engine.backends.cuda.program import Span
from opscope.engine.backends.printer import type_name
from opscope.engine.core import dtypes
from opscope.engine.core.arrays import array_at
from opscope.engine.core.dtypes import DType


class KernelFault(Exception):
    """Something that is undefined on a GPU."""


class Clock:
    """Which thread of a block is running, and how many barriers the block has passed."""

    x = 0
    barriers = 0


class GlobalMemory:
    """The buffers of one launch, as arrays of parts."""

    def __init__(self, addresses: Sequence[int], spans: Sequence[Span | None]) -> None:
        pairs = zip(addresses, spans, strict=True)
        self._spans = [(address, span) for address, span in pairs if span]

    def loader(self, dtype: DType, width: int | None) -> Any:
        find, count = self._finder(dtype, width, writing=False), (width or 1) * (1 + dtype.is_complex)

        def load(address: int) -> Any:
            array, start = find(address)
            if count == 1 and not width:
                return array[start] != 0 if dtype is dtypes.bool_ else array[start]
            parts = array[start : start + count]
            values = tuple(parts != 0 if dtype is dtypes.bool_ else parts)
            return (
                tuple(zip(values[::2], values[1::2], strict=True)) if dtype.is_complex and width else values
            )

        return load

    def storer(self, dtype: DType, width: int | None) -> Any:
        find = self._finder(dtype, width, writing=True)

        def store(address: int, value: Any) -> None:
            array, start = find(address)
            parts = value if width else (value,)
            if dtype.is_complex:
                parts = [part for pair in parts for part in pair]
            for position, part in enumerate(parts, start):
                array[position] = part

        return store

    def _finder(self, dtype: DType, width: int | None, *, writing: bool) -> Any:
        part = np.dtype("uint8" if dtype is dtypes.bool_ else type_name(dtype))
        size = dtype.itemsize * (width or 1)
        alignment = size if width else part.itemsize
        windows = [
            (address + span.start, address + span.stop - size, _array(address, span, part))
            for address, span in self._spans
            if span.dtype is dtype and (span.writable or not writing)
        ]

        def find(address: int) -> tuple[Any, int]:
            if address % alignment:
                raise KernelFault(f"an access of {size} bytes is misaligned")
            for first, last, array in windows:
                if first <= address <= last:
                    return array, (address - first) // part.itemsize
            raise KernelFault(f"a {'store' if writing else 'load'} of {dtype} is outside the operands")

        return find


class SharedArray:
    """Rejects a read of what was never written, and any two accesses that only a barrier could order."""

    def __init__(self, count: int, kind: Any, clock: Clock) -> None:
        self._count, self._kind, self._clock = count, kind, clock
        self._cells: dict[int, tuple[Any, int, int]] = {}  # the value, the barriers passed and the writer
        self._first_reads: dict[tuple[int, int], int] = {}  # the lowest reader, by index and barriers passed

    def __getitem__(self, index: int) -> Any:
        if index not in self._cells:
            raise KernelFault(f"shared element {index} is read before it is written")
        value, barriers, writer = self._cells[index]
        clock = self._clock
        if barriers == clock.barriers and writer != clock.x:
            raise KernelFault(f"a read of shared element {index} races with the write of thread {writer}")
        self._first_reads.setdefault((index, clock.barriers), clock.x)
        return value

    def __setitem__(self, index: int, value: Any) -> None:
        clock = self._clock
        if not 0 <= index < self._count:
            raise KernelFault(f"shared element {index} is outside an array of {self._count}")
        _, barriers, writer = self._cells.get(index, (None, -1, -1))
        other = writer if barriers == clock.barriers else clock.x
        if (other := min(other, self._first_reads.get((index, clock.barriers), clock.x))) != clock.x:
            raise KernelFault(f"a write of shared element {index} races with thread {other}")
        self._cells[index] = self._kind(value), clock.barriers, clock.x


def _array(address: int, span: Span, part: Any) -> Any:
    size = span.stop - span.start
    return array_at(address + span.start, None, dtypes.uint8, [size], [1], writable=span.writable).view(part)
