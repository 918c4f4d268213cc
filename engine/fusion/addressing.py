"""Following an element back through views: from the loops that read a tensor to those that wrote it.

It works on byte strides alone, so a transpose, a slice, a reshape and a broadcast are all one rule.
"""

from collections.abc import Sequence
from math import prod
from typing import NamedTuple

from opscope.engine.backends.jobs import LineJob, PointwiseJob, ReductionJob
from opscope.engine.core.dtypes import DType
from opscope.engine.core.strides import is_dense
from opscope.engine.iterator.coalescing import Loop

Fusible = PointwiseJob | ReductionJob | LineJob


class Place(NamedTuple):
    buffer: int  # a storage, by its number in the queue
    offset_bytes: int


NO_MEMORY = Place(-1, 0)  # of an index operand


class Waiting(NamedTuple):
    """A launch, with one output, that has been put off."""

    job: Fusible
    places: tuple[Place, ...]  # of its operands
    writers: tuple[int | None, ...]  # for each input: the last launch before this one that wrote its buffer
    first_scalar: int  # among those of the whole queue


class Walk(NamedTuple):
    """How the loops of a group move through a buffer, as one launch left it."""

    place: Place
    stride_bytes: tuple[int, ...]
    dtype: DType
    writer: int | None


class Cut(Exception):
    """One of the reader's loops spans several of the writer's, and must become two."""

    def __init__(self, dim: int, inner_size: int) -> None:
        self.dim, self.inner_size = dim, inner_size


def operand_walks(launch: Waiting, loops: Sequence[Loop], offsets: Sequence[int] | None = None) -> list[Walk]:
    """Each of `loops` has a stride for every operand of the launch."""
    operands, writers = launch.job.nest.operands, (None, *launch.writers)
    return [
        Walk(
            Place(place.buffer, place.offset_bytes + (offsets[k] if offsets else 0)),
            tuple(loop.stride_bytes[k] for loop in loops),
            operands[k].dtype,
            writers[k],
        )
        for k, place in enumerate(launch.places)
    ]


def followed(walk: Walk, shape: Sequence[int], writer: Waiting) -> list[Walk] | None:
    """The writer's operands, where it makes the elements that `walk` reads. None if no strides say that."""
    nest = writer.job.nest
    dims = [loop for loop in nest.loops(range(len(nest.shape))) if loop.stride_bytes[0]]
    dims.sort(key=lambda loop: -loop.stride_bytes[0])
    if walk.dtype is not nest.outputs[0].dtype or not _is_packed(dims, walk.dtype):
        return None
    rest, reached = walk.place.offset_bytes - writer.places[0].offset_bytes, []
    for loop in dims:
        index, rest = divmod(rest, loop.stride_bytes[0])
        reached.append(index)
    if rest:
        return None
    offsets = [
        sum(index * loop.stride_bytes[k] for index, loop in zip(reached, dims, strict=True))
        for k in range(len(nest.operands))
    ]
    if min(reached, default=0) < 0:
        return None
    loops = []
    for dim, (size, stride) in enumerate(zip(shape, walk.stride_bytes, strict=True)):
        if size == 1 or not stride:
            loops.append(Loop(size, (0,) * len(nest.operands)))
            continue
        along = next((k for k, loop in enumerate(dims) if loop.stride_bytes[0] <= stride), None)
        if along is None or stride % dims[along].stride_bytes[0]:
            return None
        step = stride // dims[along].stride_bytes[0]
        fitting, spare = divmod(dims[along].size, step)
        if size > fitting > 1 and not spare and size % fitting == 0:
            raise Cut(dim, fitting)
        reached[along] += step * (size - 1)
        loops.append(Loop(size, tuple(step * stride for stride in dims[along].stride_bytes)))
    if any(index >= loop.size for index, loop in zip(reached, dims, strict=True)):
        return None
    return operand_walks(writer, loops, offsets)


def covers(walk: Walk, shape: Sequence[int], writer: Waiting) -> bool:
    """Whether it reaches all that the launch wrote, and only a broadcast brings it anywhere twice."""
    nest = writer.job.nest
    moving = [Loop(size, (stride,)) for size, stride in zip(shape, walk.stride_bytes, strict=True) if stride]
    written = prod(size for size, step in zip(nest.shape, nest.outputs[0].stride_bytes, strict=True) if step)
    return _is_packed(moving, walk.dtype) and prod(loop.size for loop in moving) == written


def repeats(walk: Walk, shape: Sequence[int]) -> list[int]:
    """The dims along which it is broadcast."""
    return [dim for dim, size in enumerate(shape) if size > 1 and not walk.stride_bytes[dim]]


def _is_packed(loops: Sequence[Loop], dtype: DType) -> bool:
    strides = tuple(loop.stride_bytes[0] // dtype.itemsize for loop in loops)
    return is_dense(tuple(loop.size for loop in loops), strides)
