"""The tiled matrix product, for the dtypes that cuBLAS lacks and for the simulator."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from operator import mul

from opscope.engine.backends.cuda.kernels.grid import Grid
from opscope.engine.backends.cuda.program import Place, Step, power_of_two_from
from opscope.engine.backends.jobs import ProductJob
from opscope.engine.backends.loops import Element, Variable, conversion
from opscope.engine.core import dtypes
from opscope.engine.core.dtypes import DType
from opscope.engine.core.strides import ceil_div
from opscope.engine.scalar.expression import Expression, argument, flatten, launch_scalar
from opscope.engine.scalar.value import Value, make_complex, where

_SIDE = 16


def scalar_dtypes(dtype: DType) -> tuple[DType, ...]:
    """The launch scalars that carry alpha and beta: a complex one takes two."""
    return (dtypes.float64 if dtype.is_inexact else dtypes.int64,) * (4 if dtype.is_complex else 2)


@dataclass(frozen=True)
class TiledProduct:
    """A thread for each element of the result. A block shares square tiles of both factors."""

    job: ProductJob

    @property
    def side(self) -> int:
        return min(_SIDE, power_of_two_from(max(self.job.m, self.job.n)))

    @property
    def sizes(self) -> tuple[int, int, int]:
        return ceil_div(self.job.n, self.side), ceil_div(self.job.m, self.side), self.job.batch

    @property
    def geometry(self) -> tuple[int, int]:
        columns, rows, batch = self.sizes
        return columns * rows * batch, self.side**2

    def steps(self) -> Iterator[Step]:
        job, wide = self.job, self.job.dtype.opmath
        grid = Grid(*self.geometry, scalar_dtypes(job.dtype), wide=True)
        shift = self.side.bit_length() - 1
        for name, value in {"m": job.m, "n": job.n, "k": job.k, "side": self.side, "shift": shift}.items():
            grid.number(name, value)
        grid.let("x, y", "thread & (side - 1), thread >> shift")
        column, row, batch = grid.coordinates("at", "block", self.sizes)
        grid.let("batch, row, column", f"{batch}, {row} * side + y, {column} * side + x")
        grid.let("active", "row < m and column < n")

        def element(buffer: int, name: str, row: str, column: str, strides: Sequence[int]) -> Element:
            base, steps = grid.address(name, Place(buffer)), [s * job.dtype.itemsize for s in strides]
            return Element(job.dtype, grid.offset(base, f"{name}_stride", ["batch", row, column], steps))

        a_tile, b_tile = (grid.array(name, wide, _SIDE**2) for name in ("a_tile", "b_tile"))
        total, partial = Variable("total", wide), Variable("partial", wide)
        grid.start([total], "sum")
        with grid.loop("start", 0, "k", "side"):
            with grid.block("if row < m and start + x < k"):
                a = element(1, "a", "row", "(start + x)", job.a_strides)
                grid.assign([a_tile("thread")], conversion(wide), a)
            with grid.block("if start + y < k and column < n"):
                b = element(2, "b", "(start + y)", "column", job.b_strides)
                grid.assign([b_tile("thread")], conversion(wide), b)
            grid.barrier()
            with grid.block("if active"):
                # Summing each tile apart keeps the error of a long inner dim down.
                grid.start([partial], "sum")
                with grid.loop("inner", grid.let("depth", "where(k - start < side, k - start, side)")):
                    product = grid.value(mul, a_tile("y * side + inner"), b_tile("inner * side + x"))
                    grid.accumulate([partial], "sum", [product])
                grid.accumulate([total], "sum", [partial])
            grid.barrier()
        with grid.block("if active"):
            out = element(0, "out", "row", "column", job.out_strides)
            grid.assign([out], _finish(job), total, out)
        return grid.steps()


def _finish(job: ProductJob) -> Expression:
    wide = job.dtype.opmath
    scalars = [launch_scalar(k, dtype).to(wide.real) for k, dtype in enumerate(scalar_dtypes(job.dtype))]
    alpha, beta = (make_complex(*scalars[:2]), make_complex(*scalars[2:])) if wide.is_complex else scalars
    result = _scaled(argument(0, wide), alpha)
    if job.reads_out:
        result = result + _scaled(argument(1, job.dtype).to(wide), beta)
    return flatten("finish", [result.to(job.dtype)])


def _scaled(value: Value, factor: Value) -> Value:
    """A complex factor of 1 is skipped, as in BLAS: multiplying by it would turn an infinity into NaN."""
    return where(factor == 1, value, value * factor) if value.dtype.is_complex else value * factor
