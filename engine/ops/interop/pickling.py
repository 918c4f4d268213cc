"""Pickling and deep copies. Layouts stay, and so does the sharing of storage among tensors saved together."""

import copyreg
import ctypes
from typing import Any

from opscope.engine.core.device import Device
from opscope.engine.core.memory import memory_of
from opscope.engine.core.meta import TensorMeta
from opscope.engine.core.storage import Storage
from opscope.engine.core.tensor import Tensor, flipped, view_of


def _host_address(data: bytearray) -> int:
    return ctypes.addressof(ctypes.c_char.from_buffer(data))


def _reduce_storage(storage: Storage) -> tuple[Any, ...]:
    data = bytearray(storage.nbytes) if storage.has_data else None
    if data:
        memory_of(storage.device).copy(_host_address(data), storage.read_address(), storage.nbytes)
    return restore_storage, (storage.device, storage.nbytes, data)


def restore_storage(device: Device, nbytes: int, data: bytearray | None) -> Storage:
    if data is None:
        return Storage(device, nbytes, 0, None)
    storage = Storage.allocate(device, len(data))
    if data and storage.has_data:
        memory_of(device).copy(storage.write_address(), _host_address(data), len(data))
    return storage


def _reduce_tensor(tensor: Tensor) -> tuple[Any, ...]:
    layout = tensor.storage, tensor.meta, tensor.offset
    return restore_tensor, (*layout, tensor.requires_grad, tensor.grad, tensor._flips)


def restore_tensor(
    storage: Storage, meta: TensorMeta, offset: int, requires_grad: bool, grad: Tensor | None, flips: int = 0
) -> Tensor:
    """Always a leaf: the graph is not saved."""
    tensor = view_of(Tensor(storage, meta), meta.shape, meta.strides, offset, meta.names).detach()
    flipped(tensor, flips)
    if requires_grad:
        tensor.requires_grad_().grad = grad
    return tensor


# copyreg would miss the subclass that fusion has.
Storage.__reduce__ = _reduce_storage  # type: ignore[assignment, method-assign]
copyreg.pickle(Tensor, _reduce_tensor)
