"""Sharing memory with NumPy, and with the arrays that follow its interface on a GPU."""

from typing import Any

from opscope.engine.core.arrays import array_at, read_array, tensor_over
from opscope.engine.core.device import CPU, CUDA, Device
from opscope.engine.core.dtypes import DType
from opscope.engine.core.errors import OpError
from opscope.engine.core.lazy import np
from opscope.engine.core.modes import modes
from opscope.engine.core.tensor import Tensor
from opscope.engine.dispatch.launch import begin_write
from opscope.engine.dispatch.op import Form, Like, Sample
from opscope.engine.dispatch.registry import add_method
from opscope.engine.ops.declare import declare
from opscope.engine.ops.factories.data import is_numpy, tensor
from opscope.engine.ops.interop.cuda_arrays import description, tensor_over_cuda_array


def from_numpy(array: "np.ndarray[Any, Any]") -> Tensor:
    """A tensor that shares the array's memory. If the array is read-only, writes are refused."""
    return tensor_over(array)


@declare(
    "factory",
    "as_tensor(Any data, ScalarType? dtype=None, Device? device=None) -> Tensor",
    forms=Form.FUNCTION,
    reference=lambda data, **_: np.asarray(data),
    samples=(Sample([[1, 2], [3, 4]]), Sample(Like())),
    composite=True,
)
def as_tensor(data: Any, dtype: DType | None, device: Device | None) -> Tensor:
    """`tensor`, but with no copy of a tensor or an array that can be used as it is."""
    if isinstance(data, Tensor):
        return data.to(device, dtype)
    if hasattr(data, "__cuda_array_interface__"):
        return tensor_over_cuda_array(data).to(device, dtype)
    if is_numpy(data):
        try:
            shared = tensor_over(data)
        except OpError:
            pass  # its layout or dtype needs a copy
        else:
            return shared.to(device or modes.default_device, dtype)
    return tensor(data, dtype=dtype, device=device)


def _exported_address(tensor: Tensor) -> int:
    """The first element's address, for another library to keep. That ends copy-on-write sharing."""
    if tensor.requires_grad and modes.grad_enabled:
        raise OpError("autograd", "a tensor that requires grad cannot share its memory; detach() it first")
    if tensor._flips:
        raise OpError("argument", "a lazily conjugated or negated tensor cannot share its memory; clone() it")
    if not tensor.storage.read_only:
        begin_write(tensor)
    return tensor.storage.export_address() + tensor.offset * tensor.dtype.itemsize


def exported_array(tensor: Tensor, dtype: DType) -> "np.ndarray[Any, Any]":
    address, storage = _exported_address(tensor), tensor.storage
    stride_bytes = [stride * dtype.itemsize for stride in tensor.meta.strides]
    return array_at(address, storage.owner, dtype, tensor.shape, stride_bytes, writable=not storage.read_only)


def _require_cpu(tensor: Tensor) -> None:
    if tensor.device is not CPU:
        raise OpError("device", f"NumPy cannot use a tensor on {tensor.device}; copy it with cpu() first")


def _numpy(tensor: Tensor, *, force: bool = False) -> "np.ndarray[Any, Any]":
    """An array that shares the tensor's memory. `force` first detaches it and brings it to the CPU.

    A lazily conjugated or negated tensor gives a copy.
    """
    if force:
        tensor = tensor.detach().cpu()
    _require_cpu(tensor)
    return exported_array(tensor.resolve_conj().resolve_neg() if tensor._flips else tensor, tensor.dtype)


def _array(tensor: Tensor, dtype: Any = None, copy: bool | None = None) -> "np.ndarray[Any, Any]":
    """NumPy's protocol. When a copy is made anyway, the tensor is only read."""
    _require_cpu(tensor)
    if copy or (dtype is not None and np.dtype(dtype) != tensor.dtype.numpy):
        return np.array(read_array(tensor), dtype, copy=copy)
    return _numpy(tensor)


def _cuda_array_interface(tensor: Tensor) -> dict[str, object]:
    if tensor.device is not CUDA:  # consumers ask with hasattr
        raise AttributeError(f"a tensor on {tensor.device} has no __cuda_array_interface__")
    return description(tensor, _exported_address(tensor))


Tensor.__cuda_array_interface__ = property(_cuda_array_interface)  # type: ignore[attr-defined]
add_method("numpy", _numpy, in_programs=False)
add_method("__array__", _array)
# So that `numpy_scalar * tensor` is left to the tensor.
Tensor.__array_priority__ = 1000  # type: ignore[attr-defined]
