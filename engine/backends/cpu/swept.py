"""Sweeps on the CPU: `walk` deals out tiles of their points."""

from contextlib import AbstractContextManager
from functools import lru_cache
from math import prod
from typing import Any

from opscope.engine.backends.cpu import kernels, sharing, walk
from opscope.engine.backends.cpu.language import Generated
from opscope.engine.backends.cpu.reduction.layout import even_share
from opscope.engine.backends.cpu.tile import Tile
from opscope.engine.backends.jobs import Launch, Schedule, SweptJob
from opscope.engine.backends.loops import Element
from opscope.engine.backends.sweeps import sweeps_of
from opscope.engine.backends.sweeps.form import Body, Points, Sweep
from opscope.engine.core.dtypes import DType, int64

_STEP_COST = 2  # in additions
_TASKS_PER_CHUNK = 4
_LEAST_SHARE = 16  # elements of a row, so that two threads seldom write to one cache line


class _Points(Tile, Points):
    """One operand more than the job's has no memory, and counts along dim 0."""

    def rows(self) -> AbstractContextManager[None]:
        return self.loop("j", "n1")

    def along(self, *, vectors: int = 0) -> AbstractContextManager[None]:
        return self.loop("i", "n0", vectors=vectors)

    def at(self, operand: int, dtype: DType, step: int | None = None) -> Element:
        return self.element(operand, dtype, step)

    def guard(self, condition: str, error_flag: Element) -> Any:
        return super().guard(f"likely({condition})", error_flag)  # or each element takes a jump

    def column(self) -> str:
        return f"({self.once('column', self.words(self._operands - 1)[0])} + i)"


def schedule(job: SweptJob) -> Schedule:
    plan = sweeps_of(job)
    workers = max(sharing.thread_count(_tiling(sweep)[2]) for sweep in plan.sweeps)
    return Schedule(plan.kernel, (*plan.facts, ("threads", str(workers))), workers)


def prepare(job: SweptJob) -> Launch:
    launches = [(_launcher(sweep), (0, *sweep.numbers.values())) for sweep in sweeps_of(job).sweeps]

    def launch_all(*addresses: int) -> None:
        for launch, numbers in launches:
            launch(*addresses, *numbers)

    return launch_all


def code(job: SweptJob, form: str) -> str:
    sources = dict.fromkeys(map(_source, sweeps_of(job).sweeps))
    return "\n\n".join(kernels.listing(source, form) for source in sources)


def _launcher(sweep: Sweep) -> Launch:
    shape, tile, chunks = _tiling(sweep)
    rows = [*(operand.stride_bytes for operand in sweep.nest.operands), (1,)]
    strides = [(*row, *[0] * (len(shape) - len(row))) for row in rows]
    loop, scalars = kernels.load(_source(sweep)), [int64] * len(sweep.numbers)
    return walk.launcher(loop, shape, strides, scalars, tile, chunks, steps=sweep.steps)


def _tiling(sweep: Sweep) -> tuple[tuple[int, ...], tuple[int, int], int]:
    """The shape to walk, a tile's size and the count of chunks."""
    width, *others = sweep.nest.shape
    shape, chunks = (width, *(others or [1])), sharing.chunk_count(sweep.work, _STEP_COST)
    if chunks == 1:
        return shape, (width, shape[1]), 1
    if (rows := prod(others)) >= (tasks := _TASKS_PER_CHUNK * chunks):
        tile = width, min(shape[1], rows // tasks)
    elif sweep.shares_rows:
        tile = even_share(width, -(-width // sharing.thread_count(chunks)), _LEAST_SHARE), 1
    else:
        tile = -(-width // -(-tasks // rows)), 1
    return shape, tile, min(chunks, walk.task_count(shape, tile))


def _source(sweep: Sweep) -> Generated:
    return _loop(sweep.body, len(sweep.nest.operands), tuple(sweep.numbers))


@lru_cache(maxsize=512)
def _loop(body: Body, operands: int, numbers: tuple[str, ...]) -> Generated:
    points = _Points(operands + 1)
    for k, name in enumerate(numbers):
        points.once(name, points.scalar_word(k))
    body.write(points)
    return points.source("sweep")
