"""A reduction as one pass over the data, or as two when few outputs must keep many threads busy.

The first of two passes leaves a partial result for each part of the reduced elements, and the second
is an ordinary small reduction over those.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache
from typing import NamedTuple

from opscope.engine.backends.combine import state_dtypes, unchanged
from opscope.engine.backends.cpu.reduction import folding
from opscope.engine.backends.cpu.reduction.layout import ENOUGH_TASKS, MAX_WIDTH, Dim, Layout, lay_out
from opscope.engine.backends.jobs import ArrayRef, LoopNest, ReductionJob
from opscope.engine.core.dtypes import DType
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

    def redirected(dim: Dim, step: int) -> Dim:
        strides = tuple(step * dtype.itemsize for dtype in state)
        return dim._replace(stride_bytes=strides + dim.stride_bytes[outputs:])

    *steps, part_step = _dense_steps(layout.kept)
    kept = tuple(map(redirected, layout.kept, steps))
    reduced = tuple(redirected(dim, 0) for dim in layout.reduced)
    nest = replace(job.nest, outputs=tuple(ArrayRef(dtype, ()) for dtype in state))
    part_strides = tuple(part_step * dtype.itemsize for dtype in state) + (0,) * len(nest.inputs)
    first = replace(job, nest=nest, finish=unchanged(state))
    return Pass(first, replace(layout, kept=kept, reduced=reduced), part_strides)


def _from_partials(job: ReductionJob, layout: Layout, state: tuple[DType, ...]) -> Pass:
    steps = _dense_steps(layout.kept)
    inputs = tuple(ArrayRef(dtype, tuple(step * dtype.itemsize for step in steps)) for dtype in state)
    outputs = tuple(
        ArrayRef(output.dtype, (*(dim.stride_bytes[k] for dim in layout.kept), 0))
        for k, output in enumerate(job.nest.outputs)
    )
    nest = LoopNest((*(dim.size for dim in layout.kept), layout.parts), outputs, inputs)
    reduced = (False,) * len(layout.kept) + (True,)
    second = replace(job, nest=nest, reduced=reduced, accumulator=state[0], load=unchanged(state))
    return Pass(second, lay_out(nest, reduced, may_split=False), (0,) * len(nest.operands))


def _dense_steps(dims: Sequence[Dim]) -> list[int]:
    """Element strides of a dense array over the dims, and then its length."""
    steps = [1]
    for dim in dims:
        steps.append(steps[-1] * dim.size)
    return steps


@lru_cache(maxsize=256)
def _after_narrowing(finish: Expression, wide: DType, accumulator: DType) -> Expression:
    if wide is accumulator:
        return finish
    total = argument(0, wide).to(accumulator)

    def substitute(node: Node, _: object) -> Value | None:
        return total.parts[node.payload[1]] if node.primitive == "input" and node.payload[0] == 0 else None

    return flatten(finish.name, finish.replay(substitute))
