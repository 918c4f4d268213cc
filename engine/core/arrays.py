"""NumPy arrays over a tensor's memory, and tensors over an array's."""

from collections.abc import Sequence
from math import prod
from typing import Any

from opscope.engine.core.device import CPU
from opscope.engine.core.dtypes import DType, from_numpy_dtype
from opscope.engine.core.errors import OpError
from opscope.engine.core.lazy import np
from opscope.engine.core.memory import memory_of
from opscope.engine.core.meta import tensor_meta
from opscope.engine.core.storage import Storage
from opscope.engine.core.tensor import CONJUGATED, NEGATED, Tensor, read_address, write_address
from opscope.engine.core.words import type_name


class _Window:
    """Presents raw memory to NumPy, and keeps its owner alive."""

    def __init__(self, interface: dict[str, object], owner: object) -> None:
        self.__array_interface__ = interface
        self.owner = owner


def array_at(
    address: int,
    owner: object,
    dtype: DType,
    shape: Sequence[int],
    stride_bytes: Sequence[int],
    *,
    writable: bool,
) -> "np.ndarray[Any, Any]":
    """An array over host memory. A read-only one cannot be made writable again."""
    if prod(filter(None, shape)) * dtype.itemsize >= 1 << 63:
        raise OpError("limit", f"a tensor of shape {tuple(shape)} is too large for a NumPy array")
    if 0 in shape:
        empty = np.empty(shape, dtype.numpy)
        empty.flags.writeable = writable
        return empty
    interface = {
        "version": 3,
        "data": (address, not writable),
        "typestr": f"|V{dtype.itemsize}",
        "shape": tuple(shape),
        "strides": tuple(stride_bytes),
    }
    return np.asarray(_Window(interface, owner)).view(dtype.numpy)


def _tensor_array(tensor: Tensor, address: int, owner: object, *, writable: bool) -> "np.ndarray[Any, Any]":
    stride_bytes = [stride * tensor.dtype.itemsize for stride in tensor.meta.strides]
    return array_at(address, owner, tensor.dtype, tensor.shape, stride_bytes, writable=writable)


def read_array(tensor: Tensor) -> "np.ndarray[Any, Any]":
    """The tensor's values, read-only, with its strides. Only GPU memory and a lazy view are copied."""
    address, owner = read_address(tensor), tensor.storage.owner
    if not tensor.device.on_host:
        source = address
        address, owner = memory_of(CPU).allocate(tensor.meta.extent_bytes)
        memory_of(tensor.device).copy(address, source, tensor.meta.extent_bytes)
    return resolved_array(_tensor_array(tensor, address, owner, writable=False), tensor._flips)


def resolved_array(array: "np.ndarray[Any, Any]", flips: int) -> "np.ndarray[Any, Any]":
    """The values of a lazily conjugated or negated tensor, from those in its memory."""
    if flips & CONJUGATED:
        array = np.asarray(array.conj())
    return np.asarray(-array) if flips & NEGATED else array


def write_array(tensor: Tensor) -> "np.ndarray[Any, Any]":
    """A writable array over a host tensor, for use at once; `Tensor.numpy` gives one to keep."""
    assert tensor.device.on_host
    return _tensor_array(tensor, write_address(tensor), tensor.storage.owner, writable=True)


def tensor_over(array: "np.ndarray[Any, Any]") -> Tensor:
    """A tensor that shares an array's memory. What kernels cannot walk is refused by name."""
    if not isinstance(array, np.ndarray):
        raise OpError("argument", f"expected a NumPy array, not {type_name(array)}; use tensor() to copy")
    dtype, address = from_numpy_dtype(array.dtype), array.ctypes.data
    walked = [
        stride for size, stride in zip(array.shape, array.strides, strict=True) if size > 1 and array.size
    ]
    for found, problem in (
        (not array.dtype.isnative, "is byte-swapped"),
        (any(stride < 0 for stride in walked), f"has negative strides {array.strides}"),
        (
            any(stride % dtype.itemsize for stride in walked),
            f"has strides {array.strides} that split elements",
        ),
        (array.size and address % dtype.real.itemsize, "is misaligned"),
    ):
        if found:
            raise OpError(
                "argument", f"this {dtype} array {problem}, so it cannot be shared; use tensor() to copy"
            )
    meta = tensor_meta(
        array.shape, tuple(abs(stride) // dtype.itemsize for stride in array.strides), dtype, CPU
    )
    return Tensor(
        Storage.borrow(CPU, meta.extent_bytes, address, array, read_only=not array.flags.writeable), meta
    )
