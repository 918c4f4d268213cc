"""A product that BLAS cannot do, as a sum over k. The reduction picks the loop order from the strides."""

from functools import cache

from opscope.engine.backends.jobs import ArrayRef, LoopNest, ProductJob, ReductionJob
from opscope.engine.core import dtypes
from opscope.engine.core.dtypes import DType
from opscope.engine.scalar.expression import Expression, argument, flatten, launch_scalar
from opscope.engine.scalar.value import Value, make_complex


def as_reduction(job: ProductJob) -> ReductionJob:
    """Its scalars are the real and imaginary parts of alpha, then those of beta."""

    def operand(*strides: int) -> ArrayRef:
        return ArrayRef(job.dtype, tuple(stride * job.dtype.itemsize for stride in strides))

    (a_batch, a_row, a_column), (b_batch, b_row, b_column) = job.a_strides, job.b_strides
    inputs = operand(a_batch, a_row, 0, a_column), operand(b_batch, 0, b_column, b_row)
    nest = LoopNest((job.batch, job.m, job.n, job.k), (operand(*job.out_strides, 0),), inputs)
    reduced, scalars = (False, False, False, True), (_scalar_dtype(job.dtype),) * 4
    load, finish = _term(job.dtype), scaled(job.dtype, job.reads_out)
    return ReductionJob(nest, reduced, "sum", job.dtype.opmath, load, finish, scalars)


def _scalar_dtype(dtype: DType) -> DType:
    return dtypes.int64 if dtype.is_integer else dtypes.float64


def _scale(position: int, dtype: DType) -> Value:
    real, imag = (launch_scalar(position + part, _scalar_dtype(dtype)) for part in range(2))
    return (make_complex(real, imag) if dtype.is_complex else real).to(dtype)


@cache
def _term(dtype: DType) -> Expression:
    return flatten("product", [argument(0, dtype).to(dtype.opmath) * argument(1, dtype).to(dtype.opmath)])


@cache
def scaled(dtype: DType, reads_out: bool) -> Expression:
    wide = dtype.opmath
    result = _scale(0, wide) * argument(0, wide)
    if reads_out:  # the CPU's reductions offer `finish` the output's old value, after the total
        result += _scale(2, wide) * argument(1, dtype).to(wide)
    return flatten("scale", [result.to(dtype)])
