"""The tensor: a strided view of a storage. The op registry attaches its methods and operators."""

from collections.abc import Sequence
from operator import index
from typing import TYPE_CHECKING, Any, overload

from opscope.engine.core.device import CUDA, Device
from opscope.engine.core.dtypes import DType, complex32
from opscope.engine.core.errors import OpError
from opscope.engine.core.meta import TensorMeta, tensor_meta
from opscope.engine.core.names import Names, dim_of_name
from opscope.engine.core.storage import Storage, accesses, watches
from opscope.engine.core.strides import MemoryFormat, Shape, Strides, wrap_dim
from opscope.engine.core.words import type_name

CONJUGATED, NEGATED = 1, 2  # the bits of `Tensor._flips`
_new = object.__new__


class Tensor:
    """Make one with a factory such as `engine.randn` or `engine.from_numpy`."""

    _base: "Tensor | None" = None  # the tensor that this one is a view of
    _piece_of: tuple[str, int] | None = None  # the op that made it among several views, and the version then
    _flips = 0  # what is yet to be done to the values in memory; `ops.views.lazy` sees to it
    _history: Any = None  # owned by engine.autograd

    def __init__(self, storage: Storage, meta: TensorMeta, offset: int = 0) -> None:
        self.storage = storage
        self.meta = meta
        self.offset = offset  # in elements

    __hash__ = object.__hash__

    @property
    def shape(self) -> Shape:
        return self.meta.shape

    @property
    def dtype(self) -> DType:
        return self.meta.dtype

    @property
    def device(self) -> Device:
        return self.meta.device

    @property
    def names(self) -> Names:
        return self.meta.all_names

    @property
    def ndim(self) -> int:
        return self.meta.ndim

    @property
    def is_cuda(self) -> bool:
        return self.meta.device is CUDA

    @property
    def _version(self) -> int:
        return self.storage.version

    def dim(self) -> int:
        return self.meta.ndim

    def numel(self) -> int:
        return self.meta.numel

    def element_size(self) -> int:
        return self.meta.dtype.itemsize

    def storage_offset(self) -> int:
        """An op reads `offset` only to add to it. If anything else follows from it, the op calls this."""
        accesses.offsets += 1
        return self.offset

    def has_names(self) -> bool:
        return self.meta.names is not None

    def is_floating_point(self) -> bool:
        return self.meta.dtype.is_floating_point

    def is_complex(self) -> bool:
        return self.meta.dtype.is_complex

    def is_contiguous(self, memory_format: MemoryFormat = MemoryFormat.CONTIGUOUS) -> bool:
        if not isinstance(memory_format, MemoryFormat):
            raise OpError("argument", f"expected a memory format, not {type_name(memory_format)}")
        return self.meta.has_format(memory_format)

    @overload
    def size(self, dim: None = None) -> Shape: ...
    @overload
    def size(self, dim: int | str) -> int: ...
    def size(self, dim: int | str | None = None) -> Shape | int:
        return self._all_or_one(self.meta.shape, dim)

    @overload
    def stride(self, dim: None = None) -> Strides: ...
    @overload
    def stride(self, dim: int | str) -> int: ...
    def stride(self, dim: int | str | None = None) -> Strides | int:
        return self._all_or_one(self.meta.strides, dim)

    def _all_or_one(self, values: tuple[int, ...], dim: int | str | None) -> tuple[int, ...] | int:
        if dim is None:
            return values
        if isinstance(dim, bool) or not (isinstance(dim, str) or hasattr(dim, "__index__")):
            raise OpError("argument", f"a dim is an int or a name, not {type_name(dim)}")
        if not values:
            raise OpError("shape", f"a 0-dim tensor has no dim {dim!r}")
        return values[dim_index(self, dim)]

    def __len__(self) -> int:
        return self.size(0)

    def data_ptr(self) -> int:
        """The address of the first element. It does not end copy-on-write sharing."""
        return self.storage.address + self.offset * self.meta.dtype.itemsize

    if TYPE_CHECKING:

        def __getattr__(self, name: str) -> Any: ...
        def __getitem__(self, index: Any) -> "Tensor": ...
        def __setitem__(self, index: Any, value: Any) -> None: ...
        def __neg__(self) -> "Tensor": ...
        def __add__(self, other: Any) -> "Tensor": ...

        __invert__ = __abs__ = __neg__
        __radd__ = __sub__ = __rsub__ = __mul__ = __rmul__ = __truediv__ = __rtruediv__ = __add__
        __pow__ = __matmul__ = __and__ = __or__ = __lt__ = __le__ = __gt__ = __ge__ = __add__


def dim_index(tensor: Tensor, dim: int | str) -> int:
    """The position of a dim that is given by name, or by a number that may be negative."""
    return dim_of_name(dim, tensor.names) if isinstance(dim, str) else wrap_dim(index(dim), tensor.ndim)


def allocate(meta: TensorMeta) -> Tensor:
    """A tensor over new, uninitialised storage."""
    if meta.dtype is complex32:
        raise OpError(
            "unsupported",
            "float16 with a complex scalar gives complex32, which the engine lacks; convert to float32 first",
        )
    return Tensor(Storage.allocate(meta.device, meta.extent_bytes), meta)


def view_of(
    base: Tensor,
    shape: Shape,
    strides: Strides,
    offset: int | None = None,
    names: Names | None = None,
    dtype: DType | None = None,
) -> Tensor:
    """Another view of `base`'s storage. Kernels do not check bounds, so this does."""
    meta = tensor_meta(shape, strides, dtype or base.meta.dtype, base.meta.device, names)
    offset = base.offset if offset is None else offset
    end = offset * meta.dtype.itemsize + meta.extent_bytes
    if offset < 0 or (meta.numel and end > base.storage.nbytes):
        raise OpError(
            "shape",
            f"a view of shape {shape}, strides {strides} and offset {offset} reaches outside its storage "
            f"of {base.storage.nbytes // meta.dtype.itemsize} elements",
        )
    view = unchecked_view(base, meta, offset)
    if base._flips:
        view._flips = base._flips if meta.dtype.is_complex else base._flips & NEGATED
    return view


def unchecked_view(base: Tensor, meta: TensorMeta, offset: int) -> Tensor:
    """For a view that is known to lie within the storage. It does not hand on `_flips`."""
    view = _new(Tensor)  # in half the time that a call of `__init__` takes
    view.storage, view.meta, view.offset = base.storage, meta, offset
    if base._base is None:
        view._base = base
    else:
        view._base, view._piece_of = base._base, base._piece_of
    return view


def flipped(tensor: Tensor, flips: int) -> Tensor:
    """Flip these bits of a new view. Calls on its storage are then checked for such views."""
    if flips:
        tensor._flips ^= flips
        tensor.storage.tracked = True
    return tensor


def alias_of(tensor: Tensor, meta: TensorMeta | None = None) -> Tensor:
    """The same memory, values and version counter, with no base and no history."""
    return flipped(Tensor(tensor.storage, meta or tensor.meta, tensor.offset), tensor._flips)


def resize(tensor: Tensor, meta: TensorMeta) -> None:
    """Give `tensor` another layout in place, enlarging its storage if need be."""
    if meta.numel:
        tensor.storage.grow(tensor.offset * meta.dtype.itemsize + meta.extent_bytes)
    tensor.meta = meta


def read_address(tensor: Tensor) -> int:
    return tensor.storage.read_address() + tensor.offset * tensor.meta.dtype.itemsize


def read_addresses(tensors: Sequence[Tensor]) -> list[int]:
    """`read_address` of each, which for thousands takes half the time."""
    if watches:
        return [*map(read_address, tensors)]
    return [
        read_address(x) if (at := x.storage).owner is None else at.address + x.offset * x.meta.dtype.itemsize
        for x in tensors
    ]


def write_address(tensor: Tensor) -> int:
    return tensor.storage.write_address() + tensor.offset * tensor.meta.dtype.itemsize
