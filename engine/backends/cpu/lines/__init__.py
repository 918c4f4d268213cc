"""Scans and softmaxes. Each line is worked on by one thread, so the thread count changes no result."""

from functools import partial
from math import prod
from typing import NamedTuple

from opscope.engine.backends.cpu import kernels, sharing, walk
from opscope.engine.backends.cpu.lines import source
from opscope.engine.backends.cpu.lines.source import Variant
from opscope.engine.backends.cpu.reduction import layout
from opscope.engine.backends.cpu.reduction.layout import MAX_STEP, MAX_WIDTH, MIN_VECTOR, SMALL, steps_of
from opscope.engine.backends.jobs import Launch, LineJob, Schedule
from opscope.engine.iterator.coalescing import Loop

_SCAN_COST, _SOFTMAX_COST = 4, 6  # of one element, in additions
_TILE_ELEMENTS = 8192
_SWEEPS = {
    "softmax": "three: the maximum, the exponentials and their sum, the scaling",
    "log_softmax": "three: the maximum, the sum of exponentials, the subtraction",
}


class _Plan(NamedTuple):
    variant: Variant
    dims: tuple[Loop, ...]  # the line, then the dim that tiles are cut from, then the rest
    width: int  # lines in a tile
    chunks: int

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(dim.size for dim in self.dims)

    @property
    def tile(self) -> tuple[int, int]:
        return self.dims[0].size, self.width


def schedule(job: LineJob) -> Schedule:
    plan = _plan(job)
    workers = sharing.thread_count(plan.chunks)
    worker_of = partial(walk.worker_of, job.nest, [dim.dims for dim in plan.dims], plan.tile, plan.chunks)
    kernel, loop = {
        "along": ("along lines", "one line after another"),
        "across": ("across lines", f"vectors across {plan.width:,} lines, which are neighbours in memory"),
        "unrolled": ("short lines", "each line written out in full, with vectors across lines"),
    }[plan.variant.order]
    facts = (
        ("lines", f"{prod(plan.shape[1:]):,}, of length {plan.shape[0]:,}, in {job.accumulator}"),
        ("loop", loop),
        ("sweeps", _SWEEPS.get(job.kind, "one, with a running total")),
        ("threads", f"{workers}, each with whole lines"),
    )
    return Schedule(kernel, facts, workers, worker_of)


def prepare(job: LineJob) -> Launch:
    plan = _plan(job)
    strides = list(zip(*(dim.stride_bytes for dim in plan.dims), strict=True))
    loop = kernels.load(source.loop_source(job, plan.variant))
    return walk.launcher(loop, plan.shape, strides, (), plan.tile, plan.chunks)


def code(job: LineJob, form: str) -> str:
    return kernels.listing(source.loop_source(job, _plan(job).variant), form)


def _plan(job: LineJob) -> _Plan:
    nest = job.nest
    (line,), others = layout.coalesced(nest, [0]), layout.coalesced(nest, range(1, len(nest.shape)))
    beside, dims = others[0], (line, *others)
    if nest.numel < SMALL:
        return _Plan(Variant("along"), dims, beside.size, 1)

    along, across = (steps_of(dim.stride_bytes, nest.operands) for dim in (line, beside))
    interleaved = layout.span(beside, nest.operands) < layout.span(line, nest.operands)
    chunks = sharing.chunk_count(nest.numel, _SCAN_COST if job.is_scan else _SOFTMAX_COST)
    width = max(1, _TILE_ELEMENTS // line.size)
    if line.size <= MAX_STEP and beside.size >= MIN_VECTOR and None not in along + across:
        variant = Variant("unrolled", along, across, line.size)
    elif interleaved and (beside.size >= MIN_VECTOR or job.is_scan):
        variant = Variant("across", across=across)
        share = -(-nest.numel // line.size // sharing.thread_count(chunks))
        width = layout.even_share(beside.size, min(share, MAX_WIDTH), 16)
    else:
        variant = Variant("along") if job.is_scan else Variant("along", along)
        width = beside.size if interleaved else width  # threads must not write to the same cache lines
    width = min(width, beside.size)
    tasks = walk.task_count([dim.size for dim in dims], (line.size, width))
    return _Plan(variant, dims, width, min(chunks, tasks))
