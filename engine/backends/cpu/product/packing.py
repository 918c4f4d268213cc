"""Copies of the operands that BLAS cannot take as they are."""

from opscope.engine.backends.blas_layout import copy_job
from opscope.engine.backends.cpu import pointwise
from opscope.engine.backends.cpu.product.plan import BlasPlan
from opscope.engine.backends.jobs import Launch, ProductJob
from opscope.engine.core.device import CPU
from opscope.engine.core.memory import memory_of


def with_copies(multiply: Launch, job: ProductJob, plan: BlasPlan) -> Launch:
    """Surround a BLAS launch with the copies that the plan asks for."""
    operands, wide = (plan.out, plan.a, plan.b), plan.job.dtype
    copied = {k: each for k, each in enumerate(operands) if each.why_copied}
    if not copied:
        return multiply
    sizes = {k: each.shape[0] * each.shape[1] * each.shape[2] * wide.itemsize for k, each in copied.items()}
    packs = {
        k: pointwise.prepare(copy_job(each.shape, (wide, each.blas_strides), (job.dtype, each.strides)))
        for k, each in copied.items()
        if k > 0 or job.reads_out
    }
    unpacking = copy_job(plan.out.shape, (job.dtype, plan.out.strides), (wide, plan.out.blas_strides))
    unpack = pointwise.prepare(unpacking) if plan.out.why_copied else None

    def launch(*arguments: float) -> None:
        blocks = {k: memory_of(CPU).allocate(nbytes) for k, nbytes in sizes.items()}
        for k, pack in packs.items():
            pack(blocks[k][0], arguments[k])
        multiply(*(blocks[k][0] if k in blocks else value for k, value in enumerate(arguments)))
        if unpack:
            unpack(arguments[0], blocks[0][0])

    return launch
