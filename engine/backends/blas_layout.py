"""How a strided matrix can be handed to a column-major BLAS, without a copy if it can."""

from dataclasses import replace
from typing import NamedTuple

from opscope.engine.backends.jobs import ArrayRef, LoopNest, PointwiseJob, ProductJob
from opscope.engine.core.dtypes import DType
from opscope.engine.core.strides import Shape, Strides
from opscope.engine.scalar.expression import copy_body

LARGEST_BLAS_INT = 2**31 - 1


class BlasMatrix(NamedTuple):
    transposed: bool  # memory holds the transpose, so the matrix itself is row-major
    leading: int


def blas_matrix(rows: int, columns: int, row_stride: int, column_stride: int) -> BlasMatrix | None:
    """None unless one stride is 1 and the other steps over a whole line. Strides count elements."""
    as_it_is = _leading(rows, columns, row_stride, column_stride)
    flipped = _leading(columns, rows, column_stride, row_stride)
    # A contiguous row is quicker to read as one long column than as many columns of one element.
    if flipped and (not as_it_is or rows == 1 < columns):
        return BlasMatrix(transposed=True, leading=flipped)
    return BlasMatrix(transposed=False, leading=as_it_is) if as_it_is else None


def _leading(length: int, lines: int, step: int, line_stride: int) -> int | None:
    leading = length if lines == 1 else line_stride  # the stride of a dim of size 1 means nothing
    return leading if (step == 1 or length == 1) and length <= leading <= LARGEST_BLAS_INT else None


def copy_job(shape: Shape, target: tuple[DType, Strides], source: tuple[DType, Strides]) -> PointwiseJob:
    """Packs or unpacks matrices that BLAS cannot take as they are, in the order of the target's memory."""
    order = sorted(range(len(shape)), key=lambda dim: (shape[dim] == 1, target[1][dim]))
    output, input = (
        ArrayRef(dtype, tuple(strides[dim] * dtype.itemsize for dim in order))
        for dtype, strides in (target, source)
    )
    nest = LoopNest(tuple(shape[dim] for dim in order), (output,), (input,))
    return PointwiseJob(nest, copy_body(input.dtype, output.dtype))


def transposed_product(job: ProductJob) -> ProductJob:
    """The same work as `out.T = b.T @ a.T`. Its launch takes the address of b before that of a."""
    out, a, b = (
        (batch, column, row) for batch, row, column in (job.out_strides, job.a_strides, job.b_strides)
    )
    return replace(job, m=job.n, n=job.m, out_strides=out, a_strides=b, b_strides=a)
