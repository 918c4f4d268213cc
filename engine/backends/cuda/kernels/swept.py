"""Sweeps on CUDA: a thread for each point."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, nullcontext

from opscope.engine.backends.cuda.kernels.grid import MAX_THREADS, Grid
from opscope.engine.backends.cuda.program import Place, Step, power_of_two_from
from opscope.engine.backends.loops import Element
from opscope.engine.backends.sweeps.form import Points, Sweep
from opscope.engine.core.dtypes import DType, int64
from opscope.engine.core.strides import ceil_div


def geometry(sweep: Sweep) -> tuple[int, int]:
    threads = min(MAX_THREADS, power_of_two_from(sweep.nest.numel))
    return ceil_div(sweep.nest.numel, threads), threads


def steps(sweep: Sweep) -> Iterator[Step]:
    points = _Points(sweep)
    sweep.body.write(points)
    return points.steps()


class _Points(Grid, Points):
    """A thread finds its point in 32 bits if it can. Addresses that come from data always have 64."""

    def __init__(self, sweep: Sweep) -> None:
        nest, (blocks, threads) = sweep.nest, geometry(sweep)
        super().__init__(blocks, threads, wide=blocks * threads >= 2**31)
        self.let_index("point", f"block * {self.number('threads', threads)} + thread")
        self.let("active", f"point < {self.number('points', nest.numel)}")
        self._nest, self._coordinates = nest, self.coordinates("dim", "point", nest.shape)
        self.widen()
        for name, value in sweep.numbers.items():
            self.number(name, value, int64)

    def rows(self) -> AbstractContextManager[None]:
        return self.block("if active")

    def along(self, *, vectors: int = 0) -> AbstractContextManager[None]:
        return nullcontext()

    def at(self, operand: int, dtype: DType, step: int | None = None) -> Element:
        start = self.address(f"start{operand}", Place(operand))
        strides = self._nest.operands[operand].stride_bytes
        return Element(dtype, self.offset(start, f"{start}_stride", self._coordinates, strides))

    def column(self) -> str:
        return self.index(self._coordinates[0])
