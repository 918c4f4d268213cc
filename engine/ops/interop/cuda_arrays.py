"""The CUDA Array Interface, version 3, by which numba and CuPy share GPU memory."""

from collections.abc import Callable
from importlib import import_module
from typing import Any

from opscope.engine.core.device import CUDA, Device
from opscope.engine.core.dtypes import bfloat16, from_numpy_dtype
from opscope.engine.core.errors import SharingError
from opscope.engine.core.lazy import np
from opscope.engine.core.meta import tensor_meta
from opscope.engine.core.storage import Storage
from opscope.engine.core.tensor import Tensor


def streams() -> Any:
    return import_module("opscope.engine.backends.cuda.streams")


class Loan:
    """Gives another library's memory back once no tensor uses it, and no queued kernel does."""

    def __init__(self, device: Device, give_back: Callable[[], object]) -> None:
        self._wait = streams().drain if device is CUDA else None
        self._give_back = give_back

    def __del__(self) -> None:
        if self._wait:
            self._wait()
        self._give_back()


def description(tensor: Tensor, address: int) -> dict[str, object]:
    meta = tensor.meta
    return {
        "version": 3,
        "shape": meta.shape,
        "typestr": "<V2" if meta.dtype is bfloat16 else meta.dtype.numpy.str,  # PyTorch's spelling
        "data": (address if meta.numel else 0, tensor.storage.read_only),
        "strides": None if meta.is_contiguous else tuple(x * meta.dtype.itemsize for x in meta.strides),
        "stream": streams().dlpack_stream(),
    }


def tensor_over_cuda_array(source: Any) -> Tensor:
    """A tensor that shares its memory. The engine's work waits for the stream that it names."""
    interface = source.__cuda_array_interface__
    kind, (address, read_only) = np.dtype(interface["typestr"]), interface["data"]
    dtype = bfloat16 if kind == "V2" else from_numpy_dtype(kind)
    stride_bytes = interface.get("strides") or ()
    for found, problem in (
        (interface.get("mask") is not None, "has a mask"),
        (not kind.isnative, "is byte-swapped"),
        (any(x < 0 for x in stride_bytes), f"has negative strides {stride_bytes}"),
        (any(x % dtype.itemsize for x in (address, *stride_bytes)), "is misaligned"),
    ):
        if found:
            raise SharingError("argument", f"this CUDA array {problem}, so it cannot be shared")
    strides = tuple(x // dtype.itemsize for x in stride_bytes) or None
    meta = tensor_meta(tuple(interface["shape"]), strides, dtype, CUDA)
    if meta.numel and (ordinal := streams().gpu().ordinal_of(address)):
        raise SharingError("device", f"the engine uses CUDA device 0, and this array is on device {ordinal}")
    if interface.get("stream") is not None:
        streams().wait_for(interface["stream"])
    loan = Loan(CUDA, [source].clear)
    return Tensor(Storage.borrow(CUDA, meta.extent_bytes, address, loan, read_only=read_only), meta)
