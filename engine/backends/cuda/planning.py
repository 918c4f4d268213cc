"""Chooses the launches for a job, and says why. It needs no GPU, no numba and no NumPy."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from functools import cache
from math import prod
from operator import sub

from opscope.engine.backends.cuda import products
from opscope.engine.backends.cuda.kernels import access, pointwise, reduction, swept
from opscope.engine.backends.cuda.kernels.lines import Lines
from opscope.engine.backends.cuda.kernels.rows import Rows
from opscope.engine.backends.cuda.program import Program, launch_fact
from opscope.engine.backends.jobs import (
    Job,
    LineJob,
    PointwiseJob,
    ProductJob,
    ReductionJob,
    RowJob,
    SweptJob,
)
from opscope.engine.backends.rows import stages_of, sweeps_in_words
from opscope.engine.backends.sweeps import sweeps_of
from opscope.engine.core.strides import Shape
from opscope.engine.core.words import counted
from opscope.engine.iterator.splitting import Split


def program_for(job: Job, *, aligned: bool = True, use_cublas: bool = False) -> Program:
    """The job's launches. Unless `aligned`, they ask nothing of its addresses."""
    if isinstance(job, ProductJob):
        return products.program_for(job, use_cublas=use_cublas and aligned)
    job = replace(job, nest=access.without_idle_strides(job.nest))
    if isinstance(job, PointwiseJob):
        return _pointwise(job, aligned)
    if isinstance(job, SweptJob):
        return _swept(job)
    if isinstance(job, RowJob):
        return _rows(job, aligned)
    return _reduction(job, aligned) if isinstance(job, ReductionJob) else _lines(job, aligned)


def _pointwise(job: PointwiseJob, aligned: bool) -> Program:
    split = Split(job.nest.shape, [operand.stride_bytes for operand in job.nest.operands])

    @cache
    def kernel_of(shape: Shape) -> pointwise.Flat | pointwise.Tiled:
        """For counting threads, every piece is taken to be as aligned as the first."""
        return next(pointwise.pieces(replace(job, nest=replace(job.nest, shape=shape)), aligned=aligned))[1]

    def threads(shapes: Counter[Shape]) -> int:
        return sum(count * prod(kernel_of(shape).geometry) for shape, count in shapes.items())

    def worker_of(point: tuple[int, ...]) -> int:
        piece, earlier = split.locate(point)
        return threads(earlier) + kernel_of(piece.shape).thread_of(tuple(map(sub, point, piece.start)))

    _, first = next(pointwise.pieces(job, aligned=aligned))
    count = split.shapes().total()
    facts = [launch_fact(*first.geometry), ("per thread", f"{first.per_thread} elements")]
    if isinstance(first, pointwise.Tiled):
        turned = f"{len(first.staged)} of {len(job.nest.inputs)} inputs turned in shared memory"
        tile = f"{pointwise.TILE} × {pointwise.TILE} over dims 0 and {first.across}"
        facts.append(("tile", f"{tile}, with {turned}"))
    facts += [_vector_fact(first.width), ("offsets", "32-bit"), ("splits", _splits(count))]
    return Program(
        first.name,
        lambda: pointwise.steps(job, aligned=aligned),
        tuple(facts),
        threads(split.shapes()),
        alignment_bytes=access.vector_alignments(job.nest.operands, first.width),
        worker_of=worker_of,
    )


def _splits(count: int) -> str:
    if count == 1:
        return "none: 32-bit offsets reach every element"
    return f"{count:,} launches, so that each needs only 32-bit offsets; the first is described"


def _reduction(job: ReductionJob, aligned: bool) -> Program:
    passes = reduction.passes(job, aligned=aligned)
    first = passes[0][0]
    kind = "all" if not first.kept_dims else "inner" if first.is_inner else "outer"
    parts = f"each row is cut into {first.parts:,} parts, which are merged in a fixed order"
    facts = (
        *_team_facts(first, "output element"),
        ("passes", f"{len(passes)}: {parts}" if first.parts > 1 else "1"),
    )
    return Program(
        f"{kind} reduction",
        lambda: (step for one, filled in passes for step in one.steps(filled)),
        facts,
        first.geometry[0] * first.geometry[1],
        tuple(span for one, _ in passes for span in one.workspaces),
        access.vector_alignments(first.ordered.inputs, first.width, first_buffer=len(job.nest.outputs)),
        first.thread_of,
    )


def _lines(job: LineJob, aligned: bool) -> Program:
    lines = Lines(job, aligned)
    parts = f"2: the totals of {lines.parts:,} parts of each line, then the scan"
    facts = (*_team_facts(lines, "line"), ("passes", parts if lines.parts > 1 else "1"))
    return Program(
        f"{'inner' if lines.teams.inner else 'outer'} {'scan' if job.is_scan else job.kind}",
        lines.steps,
        facts,
        lines.geometry[0] * lines.geometry[1],
        lines.workspaces,
        access.vector_alignments(job.nest.operands, lines.width),
        lines.thread_of,
    )


def _rows(job: RowJob, aligned: bool) -> Program:
    rows = Rows(job, aligned)
    facts = (*_team_facts(rows, "line"), ("sweeps", sweeps_in_words(stages_of(job))))
    alignments = access.vector_alignments(job.nest.operands, rows.width)
    return Program("fused rows", rows.steps, facts, prod(rows.geometry), (), alignments, rows.thread_of)


def _swept(job: SweptJob) -> Program:
    plan = sweeps_of(job)
    blocks, threads = swept.geometry(plan.sweeps[0])
    return Program(
        plan.kernel,
        lambda: (step for sweep in plan.sweeps for step in swept.steps(sweep)),
        (launch_fact(blocks, threads), *plan.facts),
        blocks * threads,
    )


def _vector_fact(width: int | None) -> tuple[str, str]:
    if width is None:
        return "vector width", "1 element"
    return "vector width", f"{width} × {8 * access.VECTOR_BYTES // width} bits, if aligned at launch"


def _team_facts(kernel: reduction.Pass | Lines | Rows, row: str) -> Iterator[tuple[str, str]]:
    yield launch_fact(*kernel.geometry)
    yield "team", f"{counted(kernel.teams.lanes, 'thread')} for each {row}"
    yield _vector_fact(kernel.width)
    yield "offsets", "64-bit, in place of a split" if access.needs_wide_offsets(kernel.job.nest) else "32-bit"
