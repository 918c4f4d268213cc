"""Copies of the operands that BLAS cannot take as they are."""

from opscope.engine.backends.cpu import pointwise
from opscope.engine.backends.cpu.product.plan import BlasPlan, Matrices, Strides
from opscope.engine.backends.jobs import ArrayRef, Launch, LoopNest, PointwiseJob, ProductJob
from opscope.engine.backends.loops import conversion, traced
from opscope.engine.core.device import CPU
from opscope.engine.core.dtypes import DType
from opscope.engine.core.memory import memory_of


def with_copies(multiply: Launch, job: ProductJob, plan: BlasPlan) -> Launch:
    """Surround a BLAS launch with the copies that the plan asks for."""
    operands, wide = (plan.out, plan.a, plan.b), plan.job.dtype
    copied = {k: each for k, each in enumerate(operands) if each.why_copied}
    if not copied:
        return multiply
    sizes = {k: each.shape[0] * each.shape[1] * each.shape[2] * wide.itemsize for k, each in copied.items()}
    packs = {
        k: _copier(each, (wide, each.blas_strides), (job.dtype, each.strides))
        for k, each in copied.items()
        if k > 0 or job.reads_out
    }
    out = plan.out
    unpack = _copier(out, (job.dtype, out.strides), (wide, out.blas_strides)) if out.why_copied else None

    def launch(*arguments: float) -> None:
        blocks = {k: memory_of(CPU).allocate(nbytes) for k, nbytes in sizes.items()}
        for k, pack in packs.items():
            pack(blocks[k][0], arguments[k])
        multiply(*(blocks[k][0] if k in blocks else value for k, value in enumerate(arguments)))
        if unpack:
            unpack(arguments[0], blocks[0][0])

    return launch


def _copier(matrices: Matrices, target: tuple[DType, Strides], source: tuple[DType, Strides]) -> Launch:
    order = sorted(range(3), key=lambda d: (matrices.shape[d] == 1, target[1][d]))
    output, value = (
        ArrayRef(dtype, tuple(strides[d] * dtype.itemsize for d in order))
        for dtype, strides in (target, source)
    )
    nest = LoopNest(tuple(matrices.shape[d] for d in order), (output,), (value,))
    return pointwise.prepare(PointwiseJob(nest, traced(conversion(output.dtype), value.dtype)))
