"""A reduction as one pass over the data, or as two when few outputs must keep many threads busy.

The first of two passes leaves a partial result for each part of the reduced elements, and the second
is an ordinary small reduction over those.
"""

from dataclasses import replace
from functools import lru_cache
from itertools import accumulate
from operator import mul
from typing import NamedTuple

from opscope.engine.backends.combine import merging_parts, state_dtypes, unchanged
from opscope.engine.backends.cpu.reduction import folding
from opscope.engine.backends.cpu.reduction.layout import ENOUGH_TASKS, MAX_WIDTH, Layout, lay_out
from opscope.engine.backends.jobs import ArrayRef, ReductionJob
from opscope.engine.core.dtypes import DType
from opscope.engine.iterator.coalescing import Loop
from opscope.engine.scalar.expression import Expression, Node, argument, flatten
from opscope.engine.scalar.value import Value

# Room for one value of the state, of up to 16 bytes, from every task.
PARTIALS_BYTES = 2 * ENOUGH_TASKS * MAX_WIDTH * 16


class Pass(NamedTuple):
    """`job.finish` takes the running totals in their wide dtype, and then what the outputs held."""

    job: ReductionJob
    layout: Layout
    part_strides: tuple[int, ...]  # how far each operand moves from one part to the next, in bytes


def passes_of(job: ReductionJob) -> list[Pass]:
    layout = lay_out(job.nest, job.reduced)
    wide = folding.total_dtype(job.combine, job.accumulator)
    job = replace(job, finish=_after_narrowing(job.finish, wide, job.accumulator))
    if layout.parts == 1:
        return [Pass(job, layout, (0,) * len(job.nest.operands))]
    state = state_dtypes(job.combine, wide)
    return [_to_partials(job, layout, state), _from_partials(job, layout, state)]


def _to_partials(job: ReductionJob, layout: Layout, state: tuple[DType, ...]) -> Pass:
    """The same walk, with the arrays of partial results in place of the outputs."""
    outputs = len(job.nest.outputs)

    def redirected(dim: Loop, step: int) -> Loop:
        strides = tuple(step * dtype.itemsize for dtype in state)
        return dim._replace(stride_bytes=strides + dim.stride_bytes[outputs:])

    *steps, part_step = accumulate((dim.size for dim in layout.kept), mul, initial=1)
    kept = tuple(map(redirected, layout.kept, steps))
    reduced = tuple(redirected(dim, 0) for dim in layout.reduced)
    nest = replace(job.nest, outputs=tuple(ArrayRef(dtype, ()) for dtype in state))
    part_strides = tuple(part_step * dtype.itemsize for dtype in state) + (0,) * len(nest.inputs)
    first = replace(job, nest=nest, finish=unchanged(state))
    return Pass(first, replace(layout, kept=kept, reduced=reduced), part_strides)


def _from_partials(job: ReductionJob, layout: Layout, state: tuple[DType, ...]) -> Pass:
    second = merging_parts(job, layout.kept, layout.parts, state)
    return Pass(
        second, lay_out(second.nest, second.reduced, may_split=False), (0,) * len(second.nest.operands)
    )


@lru_cache(maxsize=256)
def _after_narrowing(finish: Expression, wide: DType, accumulator: DType) -> Expression:
    if wide is accumulator:
        return finish
    total = argument(0, wide).to(accumulator)

    def substitute(node: Node, _: object) -> Value | None:
        return total.parts[node.payload[1]] if node.primitive == "input" and node.payload[0] == 0 else None

    return flatten(finish.name, finish.replay(substitute))
