"""How a reduction's loops are ordered, tiled and split.

All of it follows from shapes and strides, never from the thread count, so the order in which
values are combined, and with it the result, is the same on every run.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from math import inf, prod

from opscope.engine.backends.jobs import ArrayRef, LoopNest
from opscope.engine.iterator.coalescing import Loop, coalesce

SMALL = 1024  # below this many elements, compiling a vectorised variant would never pay
MAX_WIDTH = 1024  # outputs that one task works on
MIN_VECTOR = 8  # a shorter dim does not fill a vector
MAX_STEP = 4  # the largest element stride that is worth compiling in
ENOUGH_TASKS = 64
INTERLEAVED_RUN = 1024
_TASK_ELEMENTS = 8192
_PART_ELEMENTS = 32768
_MIN_PART = 256  # reduced elements for each partial result, which keeps the partial results few

Steps = tuple[int | None, ...]  # for each operand, its stride in elements, or None if left to run time


@dataclass(frozen=True)
class Layout:
    """A task combines one part of the reduced elements, for one tile of the first kept dim."""

    kept: tuple[Loop, ...]
    reduced: tuple[Loop, ...]
    across: bool  # vectors run across outputs, rather than along the reduced dim
    width: int  # outputs in a tile
    run: int  # the most elements of the first reduced dim in one call of the kernel
    part_length: int

    @property
    def outputs(self) -> int:
        return prod(dim.size for dim in self.kept)

    @property
    def length(self) -> int:
        """Elements for each output."""
        return prod(dim.size for dim in self.reduced)

    @property
    def is_small(self) -> bool:
        return self.outputs * self.length < SMALL

    @property
    def is_interleaved(self) -> bool:
        """Whether a few outputs' elements alternate in memory, so that all must share short runs."""
        return self.run < self.length

    @property
    def parts(self) -> int:
        return -(-self.length // self.part_length)

    @property
    def tiles(self) -> int:
        return -(-self.kept[0].size // self.width)

    @property
    def tasks(self) -> int:
        return self.tiles * self.outputs // self.kept[0].size * self.parts

    def task_of(self, nest: LoopNest, point: Sequence[int]) -> int:
        output = nest.position(point, [dim for loop in self.kept for dim in loop.dims])
        line, column = divmod(output, self.kept[0].size)
        part = nest.position(point, [dim for loop in self.reduced for dim in loop.dims]) // self.part_length
        return part * (self.tasks // self.parts) + line * self.tiles + column // self.width


def span(dim: Loop, operands: Sequence[ArrayRef]) -> float:
    """How far one step along the dim moves through memory; the smaller, the better an inner loop it is."""
    pairs = zip(dim.stride_bytes, operands, strict=True)
    return sum(abs(stride) for stride, operand in pairs if not operand.is_index) or inf


def coalesced(nest: LoopNest, chosen: Sequence[int]) -> list[Loop]:
    """Some dims of the nest, fastest in the inputs first, merged where they continue each other."""
    dims = sorted(nest.loops(chosen), key=lambda dim: _input_span(dim, nest))
    return coalesce(dims) or [Loop(1, (0,) * len(nest.operands))]


def _input_span(dim: Loop, nest: LoopNest) -> float:
    return span(dim._replace(stride_bytes=dim.stride_bytes[len(nest.outputs) :]), nest.inputs)


def steps_of(stride_bytes: Sequence[int], operands: Sequence[ArrayRef]) -> Steps:
    """The strides that are compiled in, since LLVM vectorises a load only if it knows the step."""

    def step(stride: int, operand: ArrayRef) -> int | None:
        count, rest = divmod(stride, operand.dtype.itemsize)
        return count if 0 <= count <= MAX_STEP and not rest and not operand.is_index else None

    return tuple(map(step, stride_bytes, operands))


def even_share(size: int, limit: int, multiple: int = 1) -> int:
    """The length of the fewest nearly equal pieces of about `limit` that make up `size`."""
    share = -(-size // -(-size // limit))
    return min(size, -(-share // multiple) * multiple)


def lay_out(nest: LoopNest, is_reduced: Sequence[bool], *, may_split: bool = True) -> Layout:
    kept = coalesced(nest, [d for d, flag in enumerate(is_reduced) if not flag])
    reduced = coalesced(nest, [d for d, flag in enumerate(is_reduced) if flag])
    length = prod(dim.size for dim in reduced)
    if nest.numel < SMALL:
        return Layout(
            tuple(kept), tuple(reduced), across=False, width=kept[0].size, run=length, part_length=length
        )

    long_enough = [dim for dim in reduced + kept if dim.size >= MIN_VECTOR]
    candidates = long_enough or [max(reduced + kept, key=lambda dim: dim.size)]
    vector = min(candidates, key=lambda dim: _input_span(dim, nest))
    across = vector in kept
    for dims in (kept, reduced):
        dims.sort(key=lambda dim: dim != vector)

    run = length
    if across:
        width = even_share(vector.size, MAX_WIDTH, 32)
    elif _input_span(kept[0], nest) < _input_span(vector, nest):
        width, run = kept[0].size, INTERLEAVED_RUN  # each output takes its turn while the run is in cache
    else:
        width = even_share(kept[0].size, max(1, _TASK_ELEMENTS // vector.size))

    whole = Layout(tuple(kept), tuple(reduced), across, width, run, length)
    parts = min(-(-ENOUGH_TASKS // whole.tasks), length * width // _PART_ELEMENTS, length // _MIN_PART)
    if parts < 2 or not may_split:
        return whole
    multiple = reduced[0].size if reduced[0].size < MIN_VECTOR else 32
    return replace(whole, part_length=even_share(length, -(-length // parts), multiple))
