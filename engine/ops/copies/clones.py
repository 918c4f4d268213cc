"""Copies of a whole tensor, in another layout, dtype or device, or none of these."""

from typing import Any

from opscope.engine.core import dtypes
from opscope.engine.core.device import CPU, CUDA, Device
from opscope.engine.core.dtypes import DType
from opscope.engine.core.errors import OpError
from opscope.engine.core.lazy import np
from opscope.engine.core.strides import MemoryFormat, suggested_format
from opscope.engine.core.tensor import Tensor
from opscope.engine.dispatch.op import Form, Like, Sample
from opscope.engine.dispatch.registry import add_method
from opscope.engine.dispatch.trace import label_of, note
from opscope.engine.dispatch.traits import Trait
from opscope.engine.ops.copies.writes import copy_into, warn_if_imaginary_is_lost
from opscope.engine.ops.declare import declare
from opscope.engine.ops.options import TensorOptions


@declare(
    "copy",
    "clone(Tensor self, *, MemoryFormat? memory_format=None) -> Tensor",
    reference=lambda input, memory_format: input,
    samples=(Sample(Like()), Sample(Like("2 3 m n"), memory_format=MemoryFormat.CHANNELS_LAST)),
    derivatives={"input": lambda grad: grad},
    traits=Trait.CONVERTS,
)
def clone(input: Tensor, memory_format: MemoryFormat | None = None) -> Tensor:
    """A copy. By default it keeps the order of the dims in memory."""
    return copy_into(TensorOptions.like(input).given(memory_format=memory_format).empty(input.shape), input)


@declare(
    "copy",
    "contiguous(Tensor(a) self, *, MemoryFormat memory_format=contiguous_format) -> Tensor(a)",
    forms=Form.METHOD,
    reference=lambda input, memory_format: input,
    samples=(Sample(Like()), Sample(Like("2 3 m n"), memory_format=MemoryFormat.CHANNELS_LAST)),
    composite=True,
    traits=Trait.CONVERTS,
)
def contiguous(input: Tensor, memory_format: MemoryFormat) -> Tensor:
    """The tensor itself if it is packed in that memory format, else a copy that is."""
    if input.meta.has_format(memory_format):
        note("copy", f"`{label_of(input, 'input')}` is already in {memory_format}", skipped=True)
        return input
    if memory_format is MemoryFormat.PRESERVE:
        raise OpError("argument", "contiguous() cannot take preserve_format; use clone()")
    note("must copy", f"element strides {input.meta.strides} are not those of {memory_format}")
    return input.clone(memory_format=memory_format)


@declare(
    "copy",
    "_lazy_clone(Tensor self) -> Tensor",
    reference=lambda input: input,
    derivatives={"input": lambda grad: grad},
)
def lazy_clone(input: Tensor) -> Tensor:
    """A copy that shares the tensor's memory until either is written."""
    label, nbytes = label_of(input, "input"), input.storage.nbytes
    if input.storage.exposed:
        note("copy", f"another library may write to `{label}` unseen, so {nbytes:,} bytes are copied now")
    else:
        note("copy", f"nothing is copied: `{label}` shares its {nbytes:,} bytes until a write", skipped=True)
    return Tensor(input.storage.lazy_clone(), input.meta, input.offset)


def _converted_reference(input: Any, dtype: DType | None = None, other: Any = None, **_: object) -> Any:
    """The values as they are, for the caller to round, but without what a real dtype cannot hold."""
    keeps_parts = np.iscomplexobj(other) if dtype is None else dtype.is_complex or dtype is dtypes.bool_
    return input if keeps_parts or (dtype is None and other is None) else input.real


@declare(
    "copy",
    "_to_copy(Tensor self, *, ScalarType? dtype=None, Device? device=None, MemoryFormat? memory_format=None)"
    " -> Tensor",
    forms=Form.METHOD,
    reference=_converted_reference,
    samples=(Sample(Like(), dtype=dtypes.complex128),),
    derivatives={"input": lambda grad, input_meta: grad.to(input_meta.device)},
    traits=Trait.CONVERTS,
)
def to_copy(input: Tensor, **keywords: Any) -> Tensor:
    """The copy behind `to`."""
    result = TensorOptions.like(input).given(**keywords).empty(input.shape)
    warn_if_imaginary_is_lost(input.meta, result.meta)
    return copy_into(result, input)


_TO_FLAGS = "bool non_blocking=False, bool copy=False, *, MemoryFormat? memory_format=None"


@declare(
    "copy",
    f"to.dtype(Tensor(a) self, ScalarType dtype, {_TO_FLAGS}) -> Tensor(a)",
    f"to.device(Tensor(a) self, Device? device=None, ScalarType? dtype=None, {_TO_FLAGS}) -> Tensor(a)",
    f"to.other(Tensor(a) self, Tensor other, {_TO_FLAGS}) -> Tensor(a)",
    forms=Form.METHOD,
    reference=_converted_reference,
    samples=(
        Sample(Like(), dtypes.complex128),
        Sample(Like(), Like("", dtypes.complex128)),
        Sample(Like("2 3 m n"), memory_format=MemoryFormat.CHANNELS_LAST),
    ),
    composite=True,
    traits=Trait.CONVERTS,
)
def to(
    input: Tensor,
    non_blocking: bool,
    copy: bool,
    memory_format: MemoryFormat | None,
    dtype: DType | None = None,
    device: Device | None = None,
    other: Tensor | None = None,
) -> Tensor:
    """The tensor in another dtype, device or memory format; itself, if it has them already."""
    model = input if other is None else other
    dtype, device = dtype or model.dtype, device or model.device
    kept = (None, MemoryFormat.PRESERVE, suggested_format(input.shape, input.meta.strides))
    if dtype is input.dtype and device is input.device and memory_format in kept and not copy:
        looks = f", and its strides suggest {memory_format}" if memory_format is kept[-1] else ""
        note("copy", f"`{label_of(input, 'input')}` is already {dtype} on {device}{looks}", skipped=True)
        return input
    return input._to_copy(dtype=dtype, device=device, memory_format=memory_format)


@declare(
    "copy",
    "type_as(Tensor(a) self, Tensor other) -> Tensor(a)",
    forms=Form.METHOD,
    reference=_converted_reference,
    samples=(Sample(Like(), Like("", dtypes.complex128)),),
    composite=True,
    traits=Trait.CONVERTS,
)
def type_as(input: Tensor, other: Tensor) -> Tensor:
    """The tensor in the dtype, and on the device, of `other`."""
    return input.to(other)


def _add_shorthand(name: str, target: DType | Device) -> None:
    def shorthand(tensor: Tensor, /, *args: Any, **keywords: Any) -> Tensor:
        return tensor.to(target, *args, **keywords)

    shorthand.__name__, shorthand.__doc__ = name, f"Short for to({target})."
    add_method(name, shorthand)


def _cuda(tensor: Tensor, /, device: Device | str | int | None = None, **keywords: Any) -> Tensor:
    """Short for to("cuda")."""
    return tensor.to(f"cuda:{device}" if isinstance(device, int) else device or CUDA, **keywords)


def _type(tensor: Tensor, /, dtype: DType | None = None, non_blocking: bool = False) -> Tensor:
    """Short for to(dtype)."""
    if not isinstance(dtype, DType):
        raise OpError("unsupported", "tensor types have no names here; read .dtype, or give type() a dtype")
    return tensor.to(dtype, non_blocking)


_SHORTHANDS: dict[str, DType | Device] = {
    **dtypes.ALIASES,
    "bfloat16": dtypes.bfloat16,
    "bool": dtypes.bool_,
    "byte": dtypes.uint8,
    "char": dtypes.int8,
    "cpu": CPU,
}
for _name, _target in _SHORTHANDS.items():
    _add_shorthand(_name, _target)
add_method("cuda", _cuda)
add_method("type", _type)
