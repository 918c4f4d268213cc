"""All that a new tensor needs besides its shape, as one value."""

from collections.abc import Sequence
from typing import NamedTuple

from opscope.engine.core.device import Device
from opscope.engine.core.dtypes import DType
from opscope.engine.core.errors import OpError
from opscope.engine.core.meta import TensorMeta, tensor_meta
from opscope.engine.core.modes import modes
from opscope.engine.core.names import checked_names
from opscope.engine.core.strides import MemoryFormat, Shape, Strides, format_strides
from opscope.engine.core.tensor import Tensor, allocate, resize
from opscope.engine.dispatch import launch
from opscope.engine.iterator.ordering import preserved_strides
from opscope.engine.iterator.outputs import fitted_output

# The keywords of `TensorOptions.given`, for schemas.
OPTIONS = "ScalarType? dtype=None, Layout? layout=None, Device? device=None, bool? pin_memory=None"
NAMED_OPTIONS = f"Dimname[]? names=None, {OPTIONS}"
LIKE_OPTIONS = f"{OPTIONS}, MemoryFormat? memory_format=None"


class TensorOptions(NamedTuple):
    """Names travel with dtype, device and layout, so no factory has to think about them."""

    dtype: DType
    device: Device
    layout: MemoryFormat | Strides = MemoryFormat.CONTIGUOUS
    names: Sequence[str | None] | None = None
    out: Tensor | None = None  # the tensor to use in place of a new one

    @staticmethod
    def default(dtype: DType) -> "TensorOptions":
        return TensorOptions(dtype, modes.default_device)

    @staticmethod
    def like(tensor: Tensor) -> "TensorOptions":
        meta = tensor.meta
        return TensorOptions(meta.dtype, meta.device, preserved_strides(meta), meta.names)

    def given(
        self,
        dtype: DType | None = None,
        device: Device | None = None,
        memory_format: MemoryFormat | None = None,
        names: Sequence[str | None] | None = None,
        out: Tensor | None = None,
        layout: str | None = None,
        pin_memory: bool | None = None,
    ) -> "TensorOptions":
        """These options, overridden by a call's keywords."""
        if layout not in (None, "strided"):
            raise OpError("unsupported", f"the only layout is strided, not {layout!r}")
        if pin_memory:
            raise OpError("unsupported", "the engine has no pinned memory; leave out pin_memory")
        if out is not None:
            if dtype not in (None, out.dtype):
                raise OpError("dtype", f"`out` is {out.dtype}, but dtype={dtype} was asked for")
            if device not in (None, out.device):
                raise OpError("device", f"`out` is on {out.device}, but device={device} was asked for")
            dtype, device = out.dtype, out.device
        preserves = memory_format is MemoryFormat.PRESERVE and isinstance(self.layout, tuple)
        return TensorOptions(
            dtype or self.dtype,
            device or self.device,
            self.layout if memory_format is None or preserves else memory_format,
            self.names if names is None else names,
            out,
        )

    def meta(self, shape: Shape) -> TensorMeta:
        strides = self.layout if isinstance(self.layout, tuple) else format_strides(shape, self.layout)
        return tensor_meta(shape, strides, self.dtype, self.device, checked_names(self.names, len(shape)))

    def empty(self, shape: Shape) -> Tensor:
        """A tensor of this shape to write to: a new one, or `out`, which keeps its strides if it can."""
        meta, out = self.meta(shape), self.out
        if out is None:
            return allocate(meta)
        meta = fitted_output(out.meta, meta)
        launch.begin_write(out)
        resize(out, meta)
        return out
