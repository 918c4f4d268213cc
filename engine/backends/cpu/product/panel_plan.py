"""Which products the engine's own kernel takes, and the shapes that the processor's registers give it."""

from dataclasses import replace
from typing import TYPE_CHECKING, NamedTuple

from opscope.engine.backends import address_space, settings
from opscope.engine.backends.blas_layout import transposed_product
from opscope.engine.backends.cpu import sharing
from opscope.engine.backends.cpu.product.plan import Matrices, why_not_blas
from opscope.engine.backends.jobs import LEAST_PANEL_WORK, ProductJob, WindowsJob
from opscope.engine.core import dtypes
from opscope.engine.core.strides import ceil_div

if TYPE_CHECKING:
    from opscope.engine.backends.cpu.machine import Processor

# A panel, and the sums of a slab, are on each thread's stack.
STEPS, MOST_ROWS, ROW_BYTES = 256, 384, 256

_TALLEST = 8  # rows of a block; the address of each takes a register
_THINNEST = 48  # rows of a slab; each slab packs the panel again
_LARGEST, _LARGEST_IN_BATCH = 1 << 33, 1 << 24  # multiplications in one matrix


class Shape(NamedTuple):
    """Of the block of sums that stays in registers."""

    height: int
    vectors: int
    lanes: int
    takes_pairs: bool  # one instruction multiplies two bfloat16 terms in each lane

    @property
    def width(self) -> int:
        return self.vectors * self.lanes


class PanelPlan(NamedTuple):
    job: ProductJob  # transposed if `swapped`, and with the strides of a's copy if it has one
    swapped: bool
    a: Matrices
    shape: Shape
    thickness: int  # the rows of a slab
    chunks: int

    @property
    def per_column(self) -> bool:
        return isinstance(self.job, WindowsJob) and self.job.per_column

    @property
    def has_odd_term(self) -> bool:
        return self.shape.takes_pairs and self.job.k % 2 == 1

    @property
    def tasks(self) -> int:
        return self.job.batch * ceil_div(self.job.m, self.thickness) * ceil_div(self.job.n, self.shape.width)


def suits_panels(job: ProductJob) -> bool:
    if isinstance(job, WindowsJob):
        return True
    work = job.m * job.n * job.k
    if why_not_blas(job) or job.batch * work < LEAST_PANEL_WORK:
        return False
    if job.dtype is dtypes.bfloat16:
        return host().has("avx512bf16")
    if job.dtype not in (dtypes.float32, dtypes.float64):
        return False
    if job.batch > 1:
        return work <= _LARGEST_IN_BATCH and min(job.m, job.n) >= 4 and host().has("fma")
    return _outruns_blas(job) and host().has("avx512f")


def _outruns_blas(job: ProductJob) -> bool:
    """BLAS first packs both factors, which pays if they are huge, or if `a` would be read across its rows."""
    has_tasks_to_share = max(job.m, job.n) >= 128 and min(job.m, job.n, job.k) >= 16
    along_a = _with_out_by_rows(job).a_strides[2]
    return has_tasks_to_share and job.m * job.n * job.k <= _LARGEST and (along_a == 1 or job.k <= 2 * STEPS)


def _with_out_by_rows(job: ProductJob) -> ProductJob:
    is_by_columns = job.out_strides[1] < job.out_strides[2] and not isinstance(job, WindowsJob)
    return transposed_product(job) if is_by_columns else job


def plan_panels(job: ProductJob) -> PanelPlan:
    given, job = job, _with_out_by_rows(job)
    swapped = job is not given
    shape = block_shape(job, host())
    a = Matrices((job.batch, job.m, job.k), job.a_strides, job.a_strides, "")
    if shape.takes_pairs and job.a_strides[2] != 1:
        a = _as_rows_of_pairs(job)
    chunks = sharing.chunk_count(job.batch, 256 + job.m * job.n * (job.k + 8) / 16)
    plan = PanelPlan(replace(job, a_strides=a.blas_strides), swapped, a, shape, job.m, chunks)
    slabs = ceil_div(job.m, MOST_ROWS // shape.height * shape.height)
    if chunks > 1:  # enough tasks to share evenly
        slabs = max(slabs, min(ceil_div(4 * settings.get_num_threads(), plan.tasks), job.m // _THINNEST))
    plan = plan._replace(thickness=ceil_div(job.m, slabs * shape.height) * shape.height)
    return plan._replace(chunks=min(chunks, plan.tasks))


def block_shape(job: ProductJob, processor: "Processor") -> Shape:
    """The sums leave a register for each vector of the panel, and one for a."""
    lanes, registers = processor.vector_bytes // job.dtype.opmath.itemsize, processor.vector_registers
    across = ceil_div(job.n, lanes)
    vectors = ceil_div(across, ceil_div(across, registers // 8))
    most = min((registers - vectors - 1) // vectors, _TALLEST)
    height = min(range(most, 3, -1), key=lambda rows: ceil_div(job.m, rows) * (rows + 1))
    return Shape(height, vectors, lanes, job.dtype is dtypes.bfloat16)


def host() -> "Processor":
    """Imported late, so that only these products' schedules need LLVM."""
    address_space.load("llvmlite.binding")
    from opscope.engine.backends.cpu.machine import processor

    return processor()


def _as_rows_of_pairs(job: ProductJob) -> Matrices:
    shared = job.a_strides[0] == 0  # one copy then serves the whole batch
    shape, dense = (1 if shared else job.batch, job.m, job.k), (0 if shared else job.m * job.k, job.k, 1)
    return Matrices(shape, job.a_strides, dense, "the two terms of a pair must be neighbours")
