"""Everything about a tensor but its data."""

from functools import cached_property, lru_cache
from math import prod
from typing import Any

from opscope.engine.core import strides as stride_rules
from opscope.engine.core.device import Device
from opscope.engine.core.dtypes import DType
from opscope.engine.core.errors import OpError
from opscope.engine.core.names import Names
from opscope.engine.core.strides import MemoryFormat, Shape, Strides

MAX_RANK = 64
_INT64_LIMIT = 1 << 63


class TensorMeta:
    """Immutable and interned by `tensor_meta`, so that caches can key on its identity."""

    def __init__(
        self, shape: Shape, strides: Strides, dtype: DType, device: Device, names: Names | None
    ) -> None:
        if len(shape) > MAX_RANK:
            raise OpError("limit", f"a tensor has at most {MAX_RANK} dims, not {len(shape)}")
        if len(shape) != len(strides):
            raise OpError("shape", f"shape {shape} and strides {strides} differ in length")
        if min(shape + strides, default=0) < 0:
            what = f"shape {shape}" if min(shape) < 0 else f"strides {strides}"
            raise OpError("shape", f"{what} may not hold a negative number")
        self.shape = shape
        self.strides = strides  # in elements
        self.dtype = dtype
        self.device = device
        self.names = names  # None if no dim has a name
        self.ndim = len(shape)
        self.numel = prod(shape)
        self.extent_bytes = stride_rules.extent(shape, strides) * dtype.itemsize
        if max(self.numel, self.extent_bytes, *shape, *strides) >= _INT64_LIMIT:
            raise OpError("limit", f"a tensor of shape {shape} is too large to index with 64 bits")

    def __repr__(self) -> str:
        return f"TensorMeta({self.shape}, {self.strides}, {self.dtype}, {self.device}, {self.names})"

    def __reduce__(self) -> tuple[Any, ...]:
        return tensor_meta, (self.shape, self.strides, self.dtype, self.device, self.names)

    @property
    def all_names(self) -> Names:
        return self.names or (None,) * self.ndim

    @cached_property
    def is_contiguous(self) -> bool:
        return self.has_format(MemoryFormat.CONTIGUOUS)

    @cached_property
    def is_dense(self) -> bool:
        return stride_rules.is_dense(self.shape, self.strides)

    def has_format(self, memory_format: MemoryFormat) -> bool:
        return stride_rules.has_format(self.shape, self.strides, memory_format)

    def replace(self, **changes: Any) -> "TensorMeta":
        fields = ("shape", "strides", "dtype", "device", "names")
        return tensor_meta(*(changes.get(field, getattr(self, field)) for field in fields))


_interned = lru_cache(maxsize=16384)(TensorMeta)


def tensor_meta(
    shape: Shape, strides: Strides | None, dtype: DType, device: Device, names: Names | None = None
) -> TensorMeta:
    """The shared instance for these fields. `strides=None` means contiguous."""
    if strides is None:
        strides = stride_rules.contiguous_strides(shape)
    return _interned(shape, strides, dtype, device, names if names and any(names) else None)
