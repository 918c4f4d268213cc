"""Loop nests for the jobs that no iterator plans, in the order that an iterator would choose."""

from collections.abc import Sequence

from opscope.engine.backends.jobs import ArrayRef, LoopNest
from opscope.engine.core.dtypes import DType
from opscope.engine.core.meta import TensorMeta
from opscope.engine.core.strides import Shape
from opscope.engine.iterator.coalescing import Loop, coalesce
from opscope.engine.iterator.dimensions import broadcast_stride_bytes
from opscope.engine.iterator.ordering import UNDECIDED, sort_dims, vote


def ordered_loops(shape: Shape, operands: Sequence[TensorMeta]) -> dict[int, Loop]:
    """By dim, fastest first. Dims of size 1 are left out."""
    table = [broadcast_stride_bytes(meta, shape) for meta in operands]

    def first_vote(inner: int, outer: int) -> int:
        return next(filter(None, (vote(shape, strides, inner, outer) for strides in table)), UNDECIDED)

    order = [dim for dim in sort_dims(len(shape), first_vote) if shape[dim] > 1]
    return {dim: Loop(shape[dim], tuple(strides[dim] for strides in table)) for dim in order}


def merged(loops: Sequence[Loop], operands: int) -> list[Loop]:
    """Coalesced, and at least one."""
    return coalesce(loops) or [Loop(1, (0,) * operands)]


def nest_of(loops: Sequence[Loop], dtypes: Sequence[DType], outputs: int = 1) -> LoopNest:
    operands = tuple(map(ArrayRef, dtypes, zip(*(loop.stride_bytes for loop in loops), strict=True)))
    return LoopNest(tuple(loop.size for loop in loops), operands[:outputs], operands[outputs:])


def nest_over(output: TensorMeta, *inputs: TensorMeta) -> LoopNest:
    """Over every element of the output, against which the inputs broadcast."""
    metas = (output, *inputs)
    loops = merged(list(ordered_loops(output.shape, metas).values()), len(metas))
    return nest_of(loops, [meta.dtype for meta in metas])
