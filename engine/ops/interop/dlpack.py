"""DLPack in both directions, for host and CUDA memory."""

import ctypes
from ctypes import POINTER, c_char_p, c_int32, c_int64, c_uint8, c_uint16, c_uint32, c_uint64, c_void_p
from importlib import import_module
from typing import Any

from opscope.engine.core import dtypes
from opscope.engine.core.device import CPU, CUDA
from opscope.engine.core.dtypes import DType, Kind
from opscope.engine.core.errors import OpError
from opscope.engine.core.meta import TensorMeta, tensor_meta
from opscope.engine.core.storage import Storage
from opscope.engine.core.tensor import Tensor
from opscope.engine.core.words import type_name
from opscope.engine.dispatch.registry import add_method
from opscope.engine.ops.interop.arrays import exported_array

_VERSION = (1, 0)
_READ_ONLY, _IS_COPIED = 1, 2
_DEVICE_TYPES = {CPU: 1, CUDA: 2}
_DEVICES = {1: CPU, 2: CUDA, 3: CPU}  # 3 is pinned host memory


class _Description(ctypes.Structure):
    _fields_ = (
        ("data", c_void_p), ("device_type", c_int32), ("device_id", c_int32), ("ndim", c_int32),
        ("code", c_uint8), ("bits", c_uint8), ("lanes", c_uint16),
        ("shape", POINTER(c_int64)), ("strides", POINTER(c_int64)), ("byte_offset", c_uint64),
    )  # fmt: skip


class _Legacy(ctypes.Structure):
    _fields_ = (("tensor", _Description), ("context", c_void_p), ("deleter", c_void_p))
    major, flags = 1, 0


class _Versioned(ctypes.Structure):
    _fields_ = (
        ("major", c_uint32), ("minor", c_uint32), ("context", c_void_p), ("deleter", c_void_p),
        ("flags", c_uint64), ("tensor", _Description),
    )  # fmt: skip


# A capsule keeps a pointer to its name, so these must live as long as the process.
_CAPSULES: tuple[tuple[Any, bytes, bytes], ...] = (
    (_Versioned, b"dltensor_versioned", b"used_dltensor_versioned"),
    (_Legacy, b"dltensor", b"used_dltensor"),
)


def _capsule_call(name: str, result: Any, capsule: object, label: bytes) -> Any:
    function = ctypes.PYFUNCTYPE(result, ctypes.py_object, c_char_p)((f"PyCapsule_{name}", ctypes.pythonapi))
    return function(capsule, label)


def _opened(capsule: object) -> tuple[Any, bytes]:
    """The structure in a capsule, and the name that marks the capsule as consumed."""
    for structure, name, used_name in _CAPSULES:
        if _capsule_call("IsValid", ctypes.c_int, capsule, name):
            return structure.from_address(_capsule_call("GetPointer", c_void_p, capsule, name)), used_name
    raise OpError(
        "argument",
        f"from_dlpack() needs an array with __dlpack__ or an unused capsule, not {type_name(capsule)}",
    )


def _type_code(dtype: DType) -> int:
    if dtype is dtypes.bfloat16:
        return 4
    return {Kind.INT: 0 if dtype.is_signed else 1, Kind.FLOAT: 2, Kind.COMPLEX: 5, Kind.BOOL: 6}[dtype.kind]


def _streams() -> Any:
    return import_module("opscope.engine.backends.cuda.streams")


def _dlpack_device(tensor: Tensor) -> tuple[int, int]:
    if tensor.device not in _DEVICE_TYPES:
        raise OpError("device", f"DLPack has no {tensor.device} device; copy the tensor with cpu() first")
    return _DEVICE_TYPES[tensor.device], 0


def _dlpack(
    tensor: Tensor,
    *,
    stream: int | None = None,
    max_version: tuple[int, int] | None = None,
    dl_device: tuple[int, int] | None = None,
    copy: bool | None = None,
) -> object:
    """A capsule over the tensor's memory, as the array API specifies it."""
    if dl_device is not None and tuple(dl_device) != _dlpack_device(tensor):
        if copy is False or tuple(dl_device) not in ((1, 0), (2, 0)):
            raise BufferError(f"a tensor on {tensor.device} cannot be shared with DLPack device {dl_device}")
        tensor, copy = tensor.detach().to(_DEVICES[dl_device[0]]), True
    elif copy:
        tensor = tensor.detach().clone()
    device_type, _ = _dlpack_device(tensor)
    # NumPy builds the capsule without reading the memory, and its deleter, being C, is safe on any thread
    # and at exit. Only the device and the dtype, which NumPy may not know, are then put right.
    stand_in = dtypes.int16 if tensor.dtype is dtypes.bfloat16 else tensor.dtype
    capsule = exported_array(tensor, stand_in).__dlpack__(max_version=max_version)
    managed, _ = _opened(capsule)
    managed.tensor.device_type, managed.tensor.code = device_type, _type_code(tensor.dtype)
    managed.flags |= _IS_COPIED if copy else 0
    if tensor.device is CUDA:
        managed.tensor.data = managed.tensor.data if tensor.meta.numel else None
        _streams().hand_to(stream)
    return capsule


class _Loan:
    """Tells the producer when the engine has finished with its memory."""

    def __init__(self, managed: Any) -> None:
        self._address = ctypes.addressof(managed)
        self._deleter = managed.deleter and ctypes.PYFUNCTYPE(None, c_void_p)(managed.deleter)

    def __del__(self) -> None:
        if self._deleter:
            self._deleter(self._address)


def _capsule_of(source: Any) -> object:
    if not hasattr(source, "__dlpack__"):
        return source
    on_gpu = _DEVICES.get(source.__dlpack_device__()[0]) is CUDA
    keywords = {"stream": _streams().dlpack_stream()} if on_gpu else {}
    try:
        try:
            return source.__dlpack__(max_version=_VERSION, **keywords)
        except TypeError:  # a producer from before version 1
            return source.__dlpack__(**keywords)
    except BufferError as error:
        raise OpError("argument", f"this {type_name(source)} cannot be shared: {error}") from None


def _described_meta(described: Any) -> TensorMeta:
    known = {(_type_code(dtype), 8 * dtype.itemsize, 1): dtype for dtype in dtypes.ALL}
    dtype = known.get((described.code, described.bits, described.lanes))
    if dtype is None:
        raise OpError("dtype", f"no dtype has DLPack's type code {described.code} and {described.bits} bits")
    device = _DEVICES.get(described.device_type)
    if device is None or (device is CUDA and described.device_id):
        where = (described.device_type, described.device_id)
        raise OpError("device", f"the engine uses the CPU and CUDA device 0, not DLPack device {where}")
    shape = tuple(described.shape[: described.ndim])
    if not described.strides:
        return tensor_meta(shape, None, dtype, device)
    strides = described.strides[: described.ndim]
    if 0 not in shape and any(stride < 0 and size > 1 for size, stride in zip(shape, strides, strict=True)):
        raise OpError(
            "argument", f"a tensor cannot have the negative strides {tuple(strides)}; copy it first"
        )
    return tensor_meta(shape, tuple(map(abs, strides)), dtype, device)


def from_dlpack(source: Any) -> Tensor:
    """A tensor that shares the memory of another library's array, or of a DLPack capsule."""
    capsule = _capsule_of(source)
    managed, used_name = _opened(capsule)
    if managed.major != _VERSION[0]:
        raise OpError("unsupported", f"the engine reads DLPack version 1, not version {managed.major}")
    meta = _described_meta(managed.tensor)
    address = (managed.tensor.data or 0) + managed.tensor.byte_offset
    if meta.numel and address % (meta.dtype.itemsize if meta.device is CUDA else meta.dtype.real.itemsize):
        raise OpError("argument", f"the memory is misaligned for {meta.dtype}; copy it first")
    _capsule_call("SetName", ctypes.c_int, capsule, used_name)
    read_only = bool(managed.flags & _READ_ONLY)
    return Tensor(
        Storage.borrow(meta.device, meta.extent_bytes, address, _Loan(managed), read_only=read_only), meta
    )


add_method("__dlpack__", _dlpack)
add_method("__dlpack_device__", _dlpack_device)
