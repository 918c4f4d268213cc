"""The tiled matrix product, for the dtypes that cuBLAS lacks and for the simulator."""

from collections.abc import Sequence
from dataclasses import dataclass

from opscope.engine.backends.cuda.kernels import access
from opscope.engine.backends.cuda.kernels.writer import Writer
from opscope.engine.backends.cuda.program import Place, Step, ceil_div, power_of_two_from
from opscope.engine.backends.jobs import ProductJob
from opscope.engine.core import dtypes
from opscope.engine.core.dtypes import DType
from opscope.engine.scalar.expression import Expression, argument, flatten, launch_scalar
from opscope.engine.scalar.value import Value, constant, make_complex, where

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

    def step(self) -> Step:
        job, dtype = self.job, self.job.dtype
        writer = Writer(scalar_dtypes(dtype), wide=True)
        finish = writer.function("finish", _finish(job), [[dtype.opmath], *[[dtype]] * job.reads_out])
        shift = self.side.bit_length() - 1
        for name, value in {"m": job.m, "n": job.n, "k": job.k, "side": self.side, "shift": shift}.items():
            writer.number(name, value)
        writer.assign_index("thread", "cuda.threadIdx.x")
        writer.line("x, y = thread & (side - 1), thread >> shift")
        column, row, batch = writer.coordinates(
            "at", writer.assign_index("block", "cuda.blockIdx.x"), self.sizes
        )
        writer.line(f"batch, row, column = {batch}, {row} * side + y, {column} * side + x")
        writer.line("active = row < m and column < n")
        self._write_loop(writer)
        with writer.block("if active"):
            writer.line(f"target = {self._address(writer, 0, 'out', 'row', 'column', job.out_strides)}")
            old = [access.load(dtype, "target")] * job.reads_out
            writer.line(access.store(dtype, "target", finish("total", *old)))
        return writer.step(*self.geometry)

    def _write_loop(self, writer: Writer) -> None:
        job, wide = self.job, self.job.dtype.opmath
        total, a, b = (argument(k, wide) for k in range(3))
        widen = writer.function("widen", flatten("widen", [argument(0, job.dtype).to(wide)]), [[job.dtype]])
        zero = writer.function("zero", flatten("zero", [constant(0, wide)]), [])()
        add = writer.function("add", flatten("add", [total + a]), [[wide]] * 2)
        add_product = writer.function("add_product", flatten("add_product", [total + a * b]), [[wide]] * 3)
        a_tile, b_tile = (writer.shared(name, [wide], _SIDE**2) for name in ("a_tile", "b_tile"))
        writer.line(f"total = {zero}")
        with writer.block("for start in range(0, k, side)"):
            with writer.block("if row < m and start + x < k"):
                address = self._address(writer, 1, "a", "row", "(start + x)", job.a_strides)
                writer.line(f"{a_tile('thread')} = {widen(access.load(job.dtype, address))}")
            with writer.block("if start + y < k and column < n"):
                address = self._address(writer, 2, "b", "(start + y)", "column", job.b_strides)
                writer.line(f"{b_tile('thread')} = {widen(access.load(job.dtype, address))}")
            writer.barrier()
            with writer.block("if active"):
                # Summing each tile apart keeps the error of a long inner dim down.
                writer.line(f"partial = {zero}")
                with writer.block("for inner in range(where(k - start < side, k - start, side))"):
                    factors = a_tile("y * side + inner"), b_tile("inner * side + x")
                    writer.line(f"partial = {add_product('partial', *factors)}")
                writer.line(f"total = {add('total', 'partial')}")
            writer.barrier()

    def _address(
        self, writer: Writer, buffer: int, name: str, row: str, column: str, strides: Sequence[int]
    ) -> str:
        stride_bytes = [stride * self.job.dtype.itemsize for stride in strides]
        base = writer.address(name, Place(buffer))
        return writer.offset(base, f"{name}_stride", ["batch", row, column], stride_bytes)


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
