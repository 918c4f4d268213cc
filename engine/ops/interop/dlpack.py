"""DLPack in both directions, for host and CUDA memory."""

import ctypes
from collections.abc import Iterator
from contextlib import contextmanager
from ctypes import POINTER, c_char_p, c_int32, c_int64, c_uint8, c_uint16, c_uint32, c_uint64, c_void_p
from functools import partial
from typing import Any

from opscope.engine.core import dtypes
from opscope.engine.core.device import CPU, CUDA, Device
from opscope.engine.core.dtypes import DType, Kind
from opscope.engine.core.errors import OpError, SharingError
from opscope.engine.core.meta import TensorMeta, tensor_meta
from opscope.engine.core.modes import chosen_device
from opscope.engine.core.storage import Storage
from opscope.engine.core.tensor import Tensor
from opscope.engine.core.words import type_name
from opscope.engine.dispatch.registry import add_method
from opscope.engine.ops.interop.arrays import exported_array
from opscope.engine.ops.interop.cuda_arrays import Loan, streams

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
    if dtype in dtypes.FLOAT8S:
        return 10 + dtypes.FLOAT8S.index(dtype)
    if dtype is dtypes.bfloat16:
        return 4
    return {Kind.INT: 0 if dtype.is_signed else 1, Kind.FLOAT: 2, Kind.COMPLEX: 5, Kind.BOOL: 6}[dtype.kind]


class _NeedsCopy(SharingError, ValueError):
    """The array API names both a BufferError and a ValueError for `copy=False`."""


@contextmanager
def _refusals_as_buffer_errors() -> Iterator[None]:
    try:
        yield
    except SharingError:
        raise
    except OpError as error:
        raise SharingError(error.kind, str(error)) from None
    except BufferError as error:
        raise SharingError("argument", f"this array cannot be shared: {error}") from None


@_refusals_as_buffer_errors()
def _dlpack_device(tensor: Tensor) -> tuple[int, int]:
    if tensor.device not in _DEVICE_TYPES:
        raise OpError("device", f"DLPack has no {tensor.device} device; copy the tensor with cpu() first")
    return _DEVICE_TYPES[tensor.device], 0


def _check_stream(stream: object, device: Device) -> None:
    if stream is None:
        return
    if device is not CUDA:
        raise OpError("argument", f"the CPU has no streams, so `stream` must be None, not {stream!r}")
    if type(stream) is not int or not stream or not -1 <= stream < 2**64:
        raise OpError("argument", f"`stream` is a handle, 1 or 2 for a default one, or -1; not {stream!r}")


def _check_copy(copy: object, source: Device, target: Device) -> None:
    if not isinstance(copy, bool | None):
        raise OpError("argument", f"`copy` is True, False or None, not {copy!r}")
    if copy is False and source is not target:
        raise _NeedsCopy("device", f"memory on {source} gets to {target} only by a copy, and copy=False")


@_refusals_as_buffer_errors()
def _dlpack(
    tensor: Tensor,
    *,
    stream: int | None = None,
    max_version: tuple[int, int] | None = None,
    dl_device: tuple[int, int] | None = None,
    copy: bool | None = None,
) -> object:
    """A capsule over the tensor's memory, as the array API specifies it."""
    target = tensor.device
    if dl_device is not None:
        if tuple(dl_device) not in ((1, 0), (2, 0)):
            raise OpError("device", f"a tensor cannot be given to DLPack device {dl_device}")
        target = _DEVICES[dl_device[0]]
    _check_copy(copy, tensor.device, target)
    _check_stream(stream, target)
    if copy := copy or target is not tensor.device or (copy is None and bool(tensor._flips)):
        tensor = tensor.detach().to(target, copy=True)
    device_type, _ = _dlpack_device(tensor)
    # NumPy builds the capsule without reading the memory, and its deleter, being C, is safe on any thread
    # and at exit. Only the device and the dtype, which NumPy may not know, are then put right.
    stand_in = {dtypes.bfloat16: dtypes.int16, **dict.fromkeys(dtypes.FLOAT8S, dtypes.int8)}.get(
        tensor.dtype, tensor.dtype
    )
    capsule = exported_array(tensor, stand_in).__dlpack__(max_version=max_version)
    managed, _ = _opened(capsule)
    managed.tensor.device_type, managed.tensor.code = device_type, _type_code(tensor.dtype)
    managed.flags |= _IS_COPIED if copy else 0
    if tensor.device is CUDA:
        managed.tensor.data = managed.tensor.data if tensor.meta.numel else None
        streams().hand_to(stream)
    return capsule


def _loan(managed: Any, device: Device) -> Loan:
    deleter = ctypes.PYFUNCTYPE(None, c_void_p)(managed.deleter) if managed.deleter else lambda _: None
    return Loan(device, partial(deleter, ctypes.addressof(managed)))


def _capsule_of(source: Any, target: Device | None, copy: bool | None) -> object:
    if not hasattr(source, "__dlpack__"):
        return source
    device_type, ordinal = source.__dlpack_device__()
    requests: dict[str, object] = {} if copy is None else {"copy": copy}
    device = _DEVICES.get(device_type)
    if target is CPU and (device is None or (device is CUDA and ordinal)):  # only its owner can reach it
        device, requests["dl_device"] = CPU, (_DEVICE_TYPES[CPU], 0)
    keywords = {"stream": streams().dlpack_stream()} if device is CUDA else {}
    try:
        return source.__dlpack__(max_version=_VERSION, **requests, **keywords)
    except TypeError:  # a producer from before version 1
        return source.__dlpack__(**keywords)


def _described_meta(described: Any) -> TensorMeta:
    known = {(_type_code(dtype), 8 * dtype.itemsize, 1): dtype for dtype in dtypes.STORED}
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
            "argument", f"a tensor cannot have the negative strides {tuple(strides)}; pass copy=True"
        )
    return tensor_meta(shape, tuple(map(abs, strides)), dtype, device)


@_refusals_as_buffer_errors()
def from_dlpack(source: Any, *, device: Device | str | None = None, copy: bool | None = None) -> Tensor:
    """A tensor that shares the memory of another library's array, or of a DLPack capsule.

    It is a copy if `copy` is True, or if `device` is another one, which `copy=False` refuses.
    """
    target = None if device is None else chosen_device(device)
    capsule = _capsule_of(source, target, copy)
    managed, used_name = _opened(capsule)
    if managed.major != _VERSION[0]:
        raise OpError("unsupported", f"the engine reads DLPack version 1, not version {managed.major}")
    meta = _described_meta(managed.tensor)
    address = (managed.tensor.data or 0) + managed.tensor.byte_offset
    if meta.numel and address % (meta.dtype.itemsize if meta.device is CUDA else meta.dtype.real.itemsize):
        raise OpError("argument", f"the memory is misaligned for {meta.dtype}; pass copy=True")
    _check_copy(copy, meta.device, target or meta.device)
    _capsule_call("SetName", ctypes.c_int, capsule, used_name)
    loan, read_only = _loan(managed, meta.device), bool(managed.flags & _READ_ONLY)
    tensor = Tensor(Storage.borrow(meta.device, meta.extent_bytes, address, loan, read_only=read_only), meta)
    needs_copy = bool(copy) and (read_only or not managed.flags & _IS_COPIED)
    return tensor.to(target, copy=needs_copy) if needs_copy or target else tensor


add_method("__dlpack__", _dlpack)
add_method("__dlpack_device__", _dlpack_device)
