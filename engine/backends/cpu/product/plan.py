"""Which routine multiplies a job's matrices, and which operands must first be copied for it."""

from dataclasses import replace
from typing import NamedTuple

from opscope.engine.backends.blas_layout import LARGEST_BLAS_INT, BlasMatrix, blas_matrix, transposed_product
from opscope.engine.backends.jobs import ProductJob
from opscope.engine.core import dtypes

PREFIXES = {dtypes.float32: "s", dtypes.float64: "d", dtypes.complex64: "c", dtypes.complex128: "z"}

_MANY, _TINY = 256, 512  # matrices in a batch, and multiplications in each

Strides = tuple[int, int, int]


class Matrices(NamedTuple):
    """One operand, as the job has it and as BLAS will."""

    shape: tuple[int, int, int]  # batch, rows, columns
    strides: Strides
    blas_strides: Strides
    why_copied: str  # empty if BLAS gets the operand itself

    @property
    def layout(self) -> BlasMatrix:
        layout = blas_matrix(*self.shape[1:], *self.blas_strides[1:])
        assert layout
        return layout

    @property
    def increment(self) -> int:
        """Between the elements of a single column."""
        return self.blas_strides[1] if self.shape[1] > 1 else 1


class BlasPlan(NamedTuple):
    job: ProductJob  # in the routine's dtype, and transposed if `swapped`
    swapped: bool  # BLAS computes out.T = b.T @ a.T, so its `a` is the caller's b
    out: Matrices
    a: Matrices
    b: Matrices

    @property
    def is_gemv(self) -> bool:
        return self.job.n == 1

    @property
    def routine(self) -> str:
        return PREFIXES[self.job.dtype] + ("gemv" if self.is_gemv else "gemm")


def why_not_blas(job: ProductJob) -> str:
    if job.dtype.is_integer:
        return f"BLAS has no {job.dtype} routines"
    if job.dtype.is_half and 1 in (job.m, job.n):
        return f"BLAS has no {job.dtype} routines, and widening a matrix that is read once would not pay"
    if max(job.m, job.n, job.k) > LARGEST_BLAS_INT:
        return "a side is too long for the 32-bit integers of BLAS"
    if job.batch >= _MANY and job.m * job.n * job.k <= _TINY:
        return "a call to BLAS would take longer than each of these small matrices does"
    return ""


def plan_for_blas(job: ProductJob) -> BlasPlan:
    _, row_stride, column_stride = job.out_strides
    swapped = job.n > 1 and (job.m == 1 or column_stride < row_stride)
    if swapped:
        job = transposed_product(job)
    widen = f"BLAS has no {job.dtype} routines, so it is widened to float32" if job.dtype.is_half else ""
    out = _matrices((job.batch, job.m, job.n), job.out_strides, widen, is_vector=job.n == 1, is_out=True)
    a = _matrices((job.batch, job.m, job.k), job.a_strides, widen, is_vector=False)
    b = _matrices((job.batch, job.k, job.n), job.b_strides, widen, is_vector=job.n == 1)
    return BlasPlan(replace(job, dtype=job.dtype.opmath), swapped, out, a, b)


def _matrices(
    shape: tuple[int, int, int], strides: Strides, widen: str, *, is_vector: bool, is_out: bool = False
) -> Matrices:
    batch, rows, columns = shape
    batch_stride, row_stride, column_stride = strides
    if is_vector:
        fits = rows == 1 or 0 < row_stride * rows <= LARGEST_BLAS_INT
        fault = f"BLAS cannot step through a vector with stride {row_stride:,}"
    else:
        layout = blas_matrix(rows, columns, row_stride, column_stride)
        fits = layout is not None and not (is_out and layout.transposed)
        fault = "BLAS needs one stride of 1 and one that steps over a whole row or column"
    if fits and not widen:
        return Matrices(shape, strides, strides, "")
    shared = batch_stride == 0 and not is_out  # one copy then serves the whole batch
    by_rows = 0 < column_stride < row_stride and not (is_vector or is_out)
    packed = (0 if shared else rows * columns, *((columns, 1) if by_rows else (1, rows)))
    return Matrices((1 if shared else batch, rows, columns), strides, packed, widen or fault)
