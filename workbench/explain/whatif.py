"""What-if changes to an operand, as the method calls that a program would make."""

from opscope.engine.core.device import CPU
from opscope.engine.core.errors import OpError
from opscope.engine.core.meta import TensorMeta
from opscope.engine.core.strides import CHANNEL_ORDERS
from opscope.engine.iterator.ordering import stride_order
from opscope.workbench.explain.remedies import layout_method


def transposed(meta: TensorMeta) -> str:
    """The same shape, with the last two dims exchanged in memory."""
    if meta.ndim < 2:
        raise OpError("shape", f"only a tensor of two or more dims can be transposed, not one of {meta.ndim}")
    swap = {meta.ndim - 1: meta.ndim - 2, meta.ndim - 2: meta.ndim - 1}
    return layout_method(meta, meta.shape, tuple(swap.get(dim, dim) for dim in stride_order(meta)))


def contiguous(meta: TensorMeta) -> str:
    if meta.is_contiguous:
        raise OpError("shape", "it is contiguous already")
    return ".contiguous()"


def channels_last(meta: TensorMeta) -> str:
    for memory_format, order in CHANNEL_ORDERS.items():
        if len(order) == meta.ndim:
            if meta.has_format(memory_format):
                raise OpError("shape", f"it is {memory_format} already")
            return layout_method(meta, meta.shape, order)
    raise OpError("shape", f"channels_last needs a tensor of 4 or 5 dims, not {meta.ndim}")


def other_device(meta: TensorMeta) -> str:
    return '.to("cuda")' if meta.device is CPU else '.to("cpu")'
