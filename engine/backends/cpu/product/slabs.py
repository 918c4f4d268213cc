"""How a BLAS product is shared among threads.

BLAS's own threads wait for each other at barriers, which costs milliseconds when a core is taken, and
they spin long after a call. So where it can, the engine's pool calls a one-thread BLAS on pieces of out.
"""

from typing import NamedTuple

from opscope.engine.backends import settings
from opscope.engine.backends.cpu import sharing
from opscope.engine.backends.cpu.product.plan import BlasPlan

# In multiplications for each matrix. Above the first two, BLAS would bring in its own threads.
_ONE_THREAD_GEMM = 1 << 18
_ONE_THREAD_GEMV = 1 << 13
_LOCK_BOUND_GEMM = 1 << 11  # below this, threads only queue for the lock on BLAS's buffers

_THINNEST = 32  # each slab reads the whole of the other operand, so it must not be thin
_ALIGNMENT = 16


class Slabs(NamedTuple):
    """Each task computes one slab of one matrix."""

    of_rows: bool  # otherwise of columns
    side: int  # the rows or columns of a whole matrix
    thickness: int
    chunks: int
    blas_threads: int | None  # None where BLAS keeps to one thread unasked

    @property
    def per_matrix(self) -> int:
        return -(-self.side // self.thickness)


def slabs_of(plan: BlasPlan) -> Slabs:
    job, threads = plan.job, min(settings.get_num_threads(), settings.MAX_BLAS_THREADS)
    work, side, of_rows = job.m * job.n * job.k, max(job.m, job.n), job.m > job.n or plan.is_gemv
    chunks = sharing.chunk_count(job.batch, 256 + work / (2 if plan.is_gemv else 8))
    if sharing.thread_count(chunks) > threads:
        chunks = threads
    if work <= (_ONE_THREAD_GEMV if plan.is_gemv else _ONE_THREAD_GEMM):
        contended = not plan.is_gemv and work < _LOCK_BOUND_GEMM
        return Slabs(of_rows, side, side, 1 if contended else min(chunks, job.batch), None)
    if chunks == 1 or job.batch >= 4 * threads:
        return Slabs(of_rows, side, side, min(chunks, job.batch), 1)
    pieces = sharing.thread_count(chunks)
    if side < _THINNEST * pieces:
        return Slabs(of_rows, side, side, 1, threads)
    return Slabs(of_rows, side, -(-side // (pieces * _ALIGNMENT)) * _ALIGNMENT, pieces, 1)
