"""An operand with the memory in and around it."""

from dataclasses import dataclass, replace
from math import prod
from typing import Any

import numpy as np

from opscope.engine.core.dtypes import DType
from opscope.engine.core.strides import MemoryFormat, Shape, Strides, contiguous_strides, extent, has_format
from opscope.workbench.accuracy.floats import Array, rounded
from opscope.workbench.calls import TensorSpec

GUARD = 64  # cells that are watched on each side of a storage
HUGE_BYTES = 2**28  # of a larger storage, only the surroundings of the operand's slices are held
SENTINEL = 77  # fills an output and its surroundings; it fits every dtype


@dataclass(frozen=True, eq=False)
class Placed:
    """`memory` is a row of equal windows on the storage: just one, unless the operand is huge."""

    dtype: DType
    shape: Shape
    strides: Strides
    offset: int
    size: int  # of the storage, in cells
    memory: Array
    starts: tuple[int, ...]  # the storage cell at which each window begins
    origin: int  # the first element, in `memory`
    steps: Strides  # the strides, in `memory`
    unusual: str = ""  # what sets its values apart, such as "NaN"
    is_conjugated: bool = False  # the kernel gets the conjugates of `memory`, and a bit that says so

    @property
    def values(self) -> Array:
        return self._over(self.memory)

    @property
    def places(self) -> Array:
        """Where each element is in `memory`."""
        return self._over(np.arange(len(self.memory)))

    @property
    def is_huge(self) -> bool:
        return self.starts != (-GUARD,)

    @property
    def is_blank(self) -> bool:
        return not self.memory.size

    @property
    def is_contiguous(self) -> bool:
        return has_format(self.shape, self.strides, MemoryFormat.CONTIGUOUS)

    @property
    def is_expanded(self) -> bool:
        return any(size > 1 and not stride for size, stride in zip(self.shape, self.strides, strict=True))

    def spec(self, storage: int) -> TensorSpec:
        kind = "conjugated" if self.is_conjugated else ""
        return TensorSpec(self.dtype.name, self.shape, self.strides, self.offset, storage, kind=kind)

    @property
    def stored(self) -> Array:
        """The memory as the kernel gets it."""
        return self.memory.conj() if self.is_conjugated else self.memory

    def _over(self, memory: Array) -> Array:
        size = memory.itemsize
        steps = [step * size for step in self.steps]
        return np.ndarray(self.shape, memory.dtype, memory, self.origin * size, steps)

    def cells(self, places: Array) -> Array:
        """Places in `memory` as cells of the storage."""
        window, within = np.divmod(places, len(self.memory) // len(self.starts))
        return np.asarray(self.starts)[window] + within

    def holding(self, values: Any) -> "Placed":
        changed = replace(self, memory=self.memory.copy(), unusual="")
        changed.values[...] = rounded(values, self.dtype)
        return changed

    def surrounded_by(self, value: float) -> "Placed":
        filled = replace(self, memory=rounded(np.full(len(self.memory), value), self.dtype))
        filled.values[...] = self.values
        return replace(filled, unusual=self.unusual)

    def cast(self, dtype: DType) -> "Placed":
        return replace(self, dtype=dtype, memory=rounded(self.memory, dtype))

    def packed(self, shape: Shape | None = None) -> "Placed":
        """The same values, contiguous and at the start of a storage of their own; broadcast to `shape`."""
        shape = self.shape if shape is None else shape
        memory = np.resize(self.memory[:GUARD], prod(shape) + 2 * GUARD)
        fresh = place(self.dtype, shape, contiguous_strides(shape), 0, prod(shape), memory)
        fresh.values[...] = self.values
        return replace(fresh, unusual=self.unusual)

    def rebased(self) -> "Placed":
        """The same values and strides, at the start of their storage."""
        memory, size = self.memory[self.offset :], self.size - self.offset
        return replace(self, memory=memory, offset=0, origin=GUARD, size=size)

    def compacted(self) -> "Placed":
        """A huge operand with its windows side by side: the same kind of layout, at small offsets."""
        near = place(self.dtype, self.shape, self.steps, self.origin - GUARD, len(self.memory) - 2 * GUARD)
        if self.offset:
            near = replace(near, offset=GUARD, origin=2 * GUARD, size=near.size + GUARD)
        memory = np.concatenate([self.memory[: near.offset], self.memory])
        return replace(near, memory=memory, unusual=self.unusual)

    def seen_as(self, steps: Strides, origin: int | None = None) -> "Placed | None":
        """What a kernel with other ideas of the layout would see; None if that leaves the known memory."""
        origin = self.origin if origin is None else origin
        if self.is_huge or origin + extent(self.shape, steps) > len(self.memory):
            return None
        return replace(self, strides=steps, steps=steps, origin=origin, offset=origin - GUARD)


def place(
    dtype: DType, shape: Shape, strides: Strides, offset: int, size: int, memory: Array | None = None
) -> Placed:
    """An operand in a storage of `size` cells. Without `memory`, all cells hold the sentinel."""
    starts, origin, steps, length = (-GUARD,), offset + GUARD, strides, size + 2 * GUARD
    if size * dtype.itemsize > HUGE_BYTES:
        distant = [
            dim for dim, stride in enumerate(strides) if stride * dtype.itemsize > HUGE_BYTES // shape[dim]
        ]
        dim = max(distant, key=strides.__getitem__, default=None)
        width = extent(shape, [0 if k == dim else stride for k, stride in enumerate(strides)]) + 2 * GUARD
        count, stride = (1, 0) if dim is None else (shape[dim], strides[dim])
        if count == 1 or width <= stride:
            starts = tuple(offset - GUARD + k * stride for k in range(count))  # type: ignore[assignment]
            steps = tuple(width if k == dim else stride for k, stride in enumerate(strides))
            origin, length = GUARD, width * count
    if memory is None:
        memory = np.full(length, SENTINEL, dtype.numpy)
    return Placed(dtype, shape, strides, offset, size, memory, starts, origin, steps)


def blank(dtype: DType, shape: Shape) -> Placed:
    """A contiguous operand of any size, without data."""
    strides = contiguous_strides(shape)
    return Placed(dtype, shape, strides, 0, prod(shape), np.empty(0, dtype.numpy), (0,), 0, strides)


def differing(before: Array, after: Array) -> Array:
    """A mask of the cells whose bits differ."""
    if before.itemsize <= 8:
        return before.view(f"u{before.itemsize}") != after.view(f"u{before.itemsize}")
    return differing(before.real, after.real) | differing(before.imag, after.imag)
