"""Copies between engine tensors, torch tensors and NumPy arrays.

A copy is of the whole storage, since `clone()` drops the gaps, offsets and zero strides that expose faults.
"""

from collections.abc import Iterator
from typing import Any, Literal, NamedTuple

from opscope.engine.core import dtypes
from opscope.engine.core.arrays import array_at, read_array, resolved_array, write_array
from opscope.engine.core.collector import collector_paused
from opscope.engine.core.device import CPU, CUDA, Device
from opscope.engine.core.dtypes import DType
from opscope.engine.core.errors import OpError
from opscope.engine.core.lazy import np
from opscope.engine.core.memory import memory_of
from opscope.engine.core.meta import tensor_meta
from opscope.engine.core.names import Names
from opscope.engine.core.storage import Storage
from opscope.engine.core.strides import Shape, Strides
from opscope.engine.core.tensor import CONJUGATED, NEGATED, Tensor, flipped
from opscope.workbench.accuracy.floats import Array

Library = Literal["engine", "torch", "numpy"]


class MissingBackend(OpError):
    """A backend that this machine lacks."""


class Contents(NamedTuple):
    """A tensor of any library, as the host sees it. Only GPU memory has been copied."""

    memory: Array  # the whole storage, as bytes; not to be written
    dtype: DType
    shape: Shape
    strides: Strides  # in elements
    offset: int  # in elements
    names: Names | None = None
    flips: int = 0  # it is lazily conjugated or negated

    @property
    def values(self) -> Array:
        return resolved_array(self.over(self.memory), self.flips)

    def over(self, memory: Array) -> Array:
        """An array with this layout over other bytes."""
        size = self.dtype.itemsize
        offset = 0 if 0 in self.shape else self.offset * size
        return np.ndarray(
            self.shape, self.dtype.numpy, memory, offset, [step * size for step in self.strides]
        )


def import_torch() -> Any:
    try:
        with collector_paused():  # collections would take a third of the time
            import torch
    except (ImportError, OSError) as error:
        is_absent = isinstance(error, ModuleNotFoundError) and error.name == "torch"
        why = "is not installed; `pip install torch` adds it" if is_absent else f"does not load: {error}"
        raise MissingBackend("unsupported", f"torch {why}") from None
    return torch


def torch_has_names() -> bool:
    """PyTorch 2.12 is the last release with named tensors."""
    return hasattr(import_torch().Tensor, "refine_names")


def library_of(value: object) -> Library | None:
    """None for what is no tensor. It does not import torch."""
    if isinstance(value, Tensor):
        return "engine"
    if isinstance(value, np.ndarray | np.generic):
        return "numpy"
    roots = {(base.__module__, base.__name__) for base in type(value).__mro__}
    return "torch" if ("torch", "Tensor") in roots else None


def tensors_within(value: object) -> Iterator[Any]:
    """The tensors of any library in nested tuples, lists and dicts."""
    if isinstance(value, tuple | list | dict):
        for item in value.values() if isinstance(value, dict) else value:
            yield from tensors_within(item)
    elif library_of(value):
        yield value


def map_tensors(value: Any, convert: Any) -> Any:
    """`value` with `convert(tensor)` in place of each of `tensors_within(value)`."""
    if isinstance(value, dict):
        return {name: map_tensors(item, convert) for name, item in value.items()}
    if isinstance(value, tuple | list):
        items = [map_tensors(item, convert) for item in value]
        return items if isinstance(value, list) else tuple(items)
    return convert(value) if library_of(value) else value


def contents_of(tensor: Any) -> Contents:
    match library_of(tensor):
        case "engine":
            memory = read_array(_engine_bytes(tensor.storage))
            meta = tensor.meta
            return Contents(
                memory, meta.dtype, meta.shape, meta.strides, tensor.offset, meta.names, tensor._flips
            )
        case "torch":
            flips = CONJUGATED * tensor.is_conj() | NEGATED * tensor.is_neg()
            memory, shape = _torch_bytes(tensor).cpu(), tuple(tensor.shape)
            # Unlike `numpy()`, this leaves the storage free to be resized.
            held = array_at(memory.data_ptr(), memory, dtypes.uint8, memory.shape, (1,), writable=False)
            names = getattr(tensor, "names", ())
            layout = (shape, tensor.stride(), tensor.storage_offset())
            return Contents(
                held, from_torch_dtype(tensor.dtype), *layout, names if any(names) else None, flips
            )
    array = np.asarray(tensor)
    memory, size = _numpy_bytes(array), array.itemsize
    strides, offset = tuple(step // size for step in array.strides), array.ctypes.data - memory.ctypes.data
    dtype = dtypes.from_numpy_dtype(array.dtype)
    return Contents(memory, dtype, array.shape, strides, offset // size if array.size else 0)


def from_torch_dtype(dtype: Any) -> DType:
    name = str(dtype).removeprefix("torch.")
    if name not in dtypes.BY_NAME:
        raise OpError("unsupported", f"the engine has no dtype {name}")
    return dtypes.BY_NAME[name]


def storage_key(tensor: Any) -> int:
    """Equal for live tensors of one library that share a storage."""
    match library_of(tensor):
        case "engine":
            return id(tensor.storage)
        case "torch":
            return int(tensor.untyped_storage()._cdata)
    return id(_numpy_root(tensor))


def overwrite(tensor: Any, memory: Array) -> None:
    """Replace the bytes of a tensor's whole storage, unseen by autograd."""
    memory = np.ascontiguousarray(memory)
    if not memory.size:
        return
    match library_of(tensor):
        case "engine":
            assert memory.nbytes == tensor.storage.nbytes
            memory_of(tensor.device).copy(tensor.storage.write_address(), memory.ctypes.data, memory.nbytes)
        case "torch":
            source = array_at(memory.ctypes.data, memory, dtypes.uint8, memory.shape, (1,), writable=True)
            _torch_bytes(tensor).copy_(import_torch().from_numpy(source))
        case _:
            _numpy_bytes(tensor)[...] = memory


def new_storage(memory: Array, library: Library, device: Device = CPU) -> Any:
    """A flat tensor of bytes that holds a copy of `memory`."""
    count = memory.nbytes
    if library == "engine":
        flat: Any = _engine_bytes(Storage(device, count, *memory_of(device).allocate(count)))
    elif library == "torch":
        torch = import_torch()
        flat = torch.empty(count, dtype=torch.uint8, device="cuda" if device is CUDA else "cpu")
    else:
        flat = array_at(*memory_of(CPU).allocate(count), dtypes.uint8, (count,), (1,), writable=True)
    overwrite(flat, memory)
    return flat


def shared_view(tensor: Tensor, library: Library) -> Any:
    """No copy: a tensor of `library` over the very memory of an engine tensor on the host."""
    if library == "engine":
        return tensor
    flat = write_array(_engine_bytes(tensor.storage))
    return view_in(import_torch().from_numpy(flat) if library == "torch" else flat, contents_of(tensor))


def view_in(holder: Any, layout: Contents) -> Any:
    """A tensor with `layout` in the storage of `holder`, and of its library."""
    library = library_of(holder)
    if library == "numpy":
        return resolved_array(layout.over(_numpy_bytes(holder)), layout.flips)  # NumPy has no lazy views
    if min(layout.strides, default=0) < 0:
        raise OpError("argument", f"a tensor cannot have the negative strides {layout.strides}")
    if library == "engine":
        meta = tensor_meta(layout.shape, layout.strides, layout.dtype, holder.device, layout.names)
        return flipped(Tensor(holder.storage, meta, layout.offset), layout.flips)
    torch = import_torch()
    blank = torch.empty(0, dtype=getattr(torch, layout.dtype.name), device=holder.device)
    view = blank.set_(holder.untyped_storage(), layout.offset, layout.shape, layout.strides)
    view = view.conj() if layout.flips & CONJUGATED else view
    view = view._neg_view() if layout.flips & NEGATED else view
    return view.refine_names(*layout.names) if layout.names and torch_has_names() else view


class Copier:
    """Copies tensors into one library. Those that share a storage, or are one tensor, stay so."""

    def __init__(self, library: Library, device: Device = CPU) -> None:
        self._library = library
        self._device = device
        self._storages: dict[int, Any] = {}
        self._copies: dict[int, tuple[Any, Any]] = {}  # holding the original keeps its identity unique

    def __call__(self, value: Any) -> Any:
        """A tensor's copy, or a tuple, list or dict with copies in place of its tensors."""
        return map_tensors(value, self._copy)

    def _copy(self, tensor: Any) -> Any:
        if id(tensor) not in self._copies:
            contents, key = contents_of(tensor), storage_key(tensor)
            if key not in self._storages:
                self._storages[key] = new_storage(contents.memory, self._library, self._device)
            self._copies[id(tensor)] = tensor, view_in(self._storages[key], contents)
        return self._copies[id(tensor)][1]


def _engine_bytes(storage: Storage) -> Tensor:
    return Tensor(storage, tensor_meta((storage.nbytes,), None, dtypes.uint8, storage.device))


def _torch_bytes(tensor: Any) -> Any:
    torch = import_torch()
    return torch.empty(0, dtype=torch.uint8, device=tensor.device).set_(tensor.untyped_storage())


def _numpy_root(array: Array) -> Array:
    """The array that holds the memory. A window made by `array_at` calls it its owner."""
    root = link = array
    while (link := getattr(link, "base", getattr(link, "owner", None))) is not None:
        root = link if isinstance(link, np.ndarray) else root
    return root


def _numpy_bytes(array: Array) -> Array:
    root = _numpy_root(array)
    low, high = np.lib.array_utils.byte_bounds(root) if root.size else (0, 0)
    return array_at(low, root, dtypes.uint8, (high - low,), (1,), writable=root.flags.writeable)
