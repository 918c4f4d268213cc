"""Reductions. `layout` orders and splits the loops, `source` writes the kernels, and `driver` calls them."""

from functools import partial

from opscope.engine.backends.combine import identity
from opscope.engine.backends.cpu import kernels, sharing, threads
from opscope.engine.backends.cpu.language import Generated
from opscope.engine.backends.cpu.reduction import driver, folding, source
from opscope.engine.backends.cpu.reduction.layout import SMALL, Layout
from opscope.engine.backends.cpu.reduction.passes import PARTIALS_BYTES, Pass, passes_of
from opscope.engine.backends.cpu.vector_maths import expand
from opscope.engine.backends.jobs import Launch, LoopNest, ReductionJob, Schedule
from opscope.engine.core import dtypes
from opscope.engine.core.memory import HostMemory
from opscope.engine.core.words import counted

# Blocks for partial results. A launch holds one while it runs, so concurrent launches never share one.
_spare_blocks: list[tuple[int, object]] = []


def schedule(job: ReductionJob) -> Schedule:
    first = passes_of(job)[0]
    layout, chunks = first.layout, _chunks(first)
    kernel, loop = _describe_loop(first)
    workers = sharing.thread_count(chunks)
    facts = [("work", f"{counted(layout.outputs, 'output')}, each from {counted(layout.length, 'element')}")]
    facts.append(("loop", loop))
    if (wide := folding.total_dtype(job.combine, job.accumulator)) is not job.accumulator:
        facts.append(("accuracy", f"running totals are {wide}, so the error does not grow with the length"))
    if layout.parts > 1:
        split = f"{layout.parts} parts of {layout.part_length:,} elements, merged in order by a second pass"
        facts.append(("split", f"{split}; the thread count does not change the result"))
    facts.append(("threads", f"{workers}, for {counted(layout.tasks, 'task')}"))
    return Schedule(kernel, tuple(facts), workers, partial(_worker_of, layout, job.nest, chunks))


def prepare(job: ReductionJob) -> Launch:
    passes = passes_of(job)
    if len(passes) == 1:
        return _launcher(passes[0])
    to_partials, from_partials = map(_launcher, passes)
    offsets = [k * PARTIALS_BYTES for k in range(len(passes[0].job.nest.outputs))]
    outputs, operands = len(job.nest.outputs), len(job.nest.operands)

    def launch(*arguments: float) -> None:
        try:
            block = _spare_blocks.pop()
        except IndexError:
            block = HostMemory().allocate(2 * PARTIALS_BYTES)
        partials = [block[0] + offset for offset in offsets]
        to_partials(*partials, *arguments[outputs:])
        from_partials(*arguments[:outputs], *partials, *arguments[operands:])
        _spare_blocks.append(block)

    return launch


def code(job: ReductionJob, form: str) -> str:
    return "\n".join(kernels.listing(kernel, form) for each in passes_of(job) for kernel in _sources(each))


def _sources(one: Pass) -> tuple[Generated, ...]:
    return source.accumulate_source(one.job, one.layout), source.finish_source(one.job, one.layout)


def _launcher(one: Pass) -> Launch:
    job, layout = one.job, one.layout
    accumulate, finish = map(kernels.load, _sources(one))
    start = identity(job.combine, folding.total_dtype(job.combine, job.accumulator))
    plan = driver.plan_of(layout, accumulate, finish, len(job.nest.outputs), start, one.part_strides)
    arguments = [dtypes.int64] * len(job.nest.operands) + list(job.scalars)
    brief = job.nest.numel < sharing.LEAST_PER_THREAD
    return threads.launcher(driver.reduce, plan, arguments, layout.tasks, _chunks(one), brief=brief)


def _chunks(one: Pass) -> int:
    cost = 0.5 + len(expand(one.job.load).nodes) / 16
    return min(one.layout.tasks, sharing.chunk_count(one.job.nest.numel, cost))


def _worker_of(layout: Layout, nest: LoopNest, chunks: int, point: tuple[int, ...]) -> int:
    return sharing.thread_of(layout.task_of(nest, point), layout.tasks, chunks)


def _describe_loop(one: Pass) -> tuple[str, str]:
    layout, variant = one.layout, source.variant_of(one.job, one.layout)
    if layout.is_small:
        return "small reduction", f"one element at a time, as under {SMALL:,} do not pay for a vector kernel"
    if variant.order is source.Order.INTERLEAVED:
        return "interleaved reduction", f"rows of {variant.group} outputs, read as one long row of vectors"
    steps = variant.across if layout.across else variant.along
    manner = "vectors" if source.is_packed(steps, one.job.nest.inputs) else "strided loads"
    if not layout.across:
        return "inner reduction", f"{manner} along runs of {layout.reduced[0].size:,} reduced elements"
    rows = counted(variant.group, "reduced row")
    return "outer reduction", f"{manner} across tiles of {layout.width:,} outputs, {rows} at a time"
