"""Giving a tensor another shape over the same storage, which grows if it must."""

from typing import Any

from opscope.engine.core.dtypes import uint8
from opscope.engine.core.errors import OpError
from opscope.engine.core.meta import tensor_meta
from opscope.engine.core.strides import MemoryFormat, format_strides
from opscope.engine.core.tensor import Tensor, resize, view_of
from opscope.engine.dispatch.conversion import MISMATCH, converter
from opscope.engine.dispatch.registry import add_method
from opscope.engine.dispatch.schema import Type
from opscope.engine.ops.copies.writes import fill
from opscope.engine.ops.views.dims import refuse_names

_SIZES = Type("list", (Type("int"),))


def resize_(tensor: Tensor, /, *sizes: Any, size: Any = None, memory_format: Any = None) -> Tensor:
    """Read the storage in order, with this shape. The old strides count for nothing; new elements are 0."""
    given = sizes[0] if len(sizes) == 1 and isinstance(sizes[0], tuple | list) else sizes or size
    shape = converter(_SIZES)(given)
    if shape is MISMATCH or not isinstance(memory_format, MemoryFormat | None):
        raise OpError("argument", "resize_() takes integer sizes, and may take a memory_format")
    if tensor.requires_grad:
        raise OpError("autograd", "a tensor that requires grad cannot be resized; detach() it first")
    if shape == tensor.shape and memory_format is None:
        return tensor
    refuse_names(tensor, "resize_")
    storage, old_bytes = tensor.storage, tensor.storage.nbytes
    strides = format_strides(shape, memory_format or MemoryFormat.CONTIGUOUS)
    meta = tensor_meta(shape, strides, tensor.dtype, tensor.device)
    version = storage.version + (shape != tensor.shape)
    resize(tensor, meta)
    if added := storage.nbytes - old_bytes:
        fill(view_of(tensor, (added,), (1,), old_bytes, dtype=uint8), 0)
    storage.version = version
    return tensor


add_method("resize_", resize_)
