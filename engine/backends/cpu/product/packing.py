"""Copies of the operands that a product cannot take as they are."""

from opscope.engine.backends.blas_layout import copy_job
from opscope.engine.backends.cpu import pointwise
from opscope.engine.backends.cpu.product.plan import Matrices
from opscope.engine.backends.jobs import Launch, ProductJob
from opscope.engine.core.device import CPU
from opscope.engine.core.dtypes import DType
from opscope.engine.core.memory import memory_of


def with_copies(multiply: Launch, job: ProductJob, wide: DType, operands: dict[int, Matrices]) -> Launch:
    """Surround a launch that works in `wide` with the copies that its plan asks for. Operand 0 is out."""
    copied = {k: each for k, each in operands.items() if each.why_copied}
    if not copied:
        return multiply
    sizes = {k: each.shape[0] * each.shape[1] * each.shape[2] * wide.itemsize for k, each in copied.items()}
    packs = {
        k: pointwise.prepare(copy_job(each.shape, (wide, each.blas_strides), (job.dtype, each.strides)))
        for k, each in copied.items()
        if k > 0 or job.reads_out
    }
    out = copied.get(0)
    unpack = out and pointwise.prepare(
        copy_job(out.shape, (job.dtype, out.strides), (wide, out.blas_strides))
    )

    def launch(*arguments: float) -> None:
        blocks = {k: memory_of(CPU).allocate(nbytes) for k, nbytes in sizes.items()}
        for k, pack in packs.items():
            pack(blocks[k][0], arguments[k])
        multiply(*(blocks[k][0] if k in blocks else value for k, value in enumerate(arguments)))
        if unpack:
            unpack(arguments[0], blocks[0][0])

    return launch
