"""Copying into a tensor and filling one: the two steps that other ops are built from."""

from opscope.engine.core.device import META, Device
from opscope.engine.core.dtypes import STORED, Number, bool_
from opscope.engine.core.errors import OpError
from opscope.engine.core.lazy import np
from opscope.engine.core.memory import memory_of
from opscope.engine.core.meta import TensorMeta
from opscope.engine.core.tensor import Tensor, allocate, read_address, write_address
from opscope.engine.dispatch import launch
from opscope.engine.dispatch.copying import COPY
from opscope.engine.dispatch.op import Form, Like, Sample
from opscope.engine.dispatch.pointwise import Pointwise
from opscope.engine.dispatch.trace import label_of, note, warn
from opscope.engine.dispatch.traits import Role, Trait
from opscope.engine.iterator.config import NULLARY
from opscope.engine.iterator.ordering import preserved_strides
from opscope.engine.ops.declare import declare
from opscope.engine.ops.elementwise import no_slope

# Writing one value twice is harmless, so a fill may go to an expanded tensor.
_fill = Pointwise(
    "fill", lambda value: value, (), NULLARY._replace(check_mem_overlap=False), STORED, converts=False
)


def copy_into(target: Tensor, source: Tensor) -> Tensor:
    """`target.copy_(source)` without dispatch: it broadcasts, casts, and crosses devices."""
    if source.device is not target.device:
        if _same_bytes(target.meta, source.meta):
            return _transfer(target, source)
        source = _moved(source, target.device)
    return COPY(source, out=target)


def fill(target: Tensor, value: Number) -> Tensor:
    """`target.fill_(value)` without dispatch."""
    dtype = target.dtype
    if dtype.is_half and target.meta.numel == 1 and not value.imag and abs(value) > dtype.bounds[1]:
        return COPY(value, out=target)  # PyTorch lets one such element overflow, though it refuses more
    return _fill(out=target, value=value)


def _same_bytes(target: TensorMeta, source: TensorMeta) -> bool:
    return target.is_dense and target.replace(device=source.device) is source


def _moved(source: Tensor, device: Device) -> Tensor:
    """A copy on another device. Only one block of memory can cross, so gaps are closed first."""
    if not source.meta.is_dense:
        source = COPY(source, out=allocate(source.meta.replace(strides=preserved_strides(source.meta))))
    return _transfer(allocate(source.meta.replace(device=device)), source)


def _transfer(target: Tensor, source: Tensor) -> Tensor:
    if source.device is META:
        raise OpError("device", f"a meta tensor has no values to copy to {target.device}")
    nbytes = source.meta.extent_bytes
    note(
        "transfer",
        f"{nbytes:,} bytes of `{label_of(source, 'src')}` go from {source.device} to {target.device}",
    )
    launch.begin_write(target)
    if launch.computes(target):
        memory = memory_of(source.device if target.device.on_host else target.device)
        memory.copy(write_address(target), read_address(source), nbytes)
    return target


def warn_if_imaginary_is_lost(source: TensorMeta, target: TensorMeta) -> None:
    if source.dtype.is_complex and not target.dtype.is_complex and target.dtype is not bool_:
        warn(f"converting {source.dtype} to {target.dtype} discards the imaginary parts", UserWarning)


@declare(
    "copy",
    "copy_(Tensor(a!) self, Tensor src, bool non_blocking=False) -> Tensor(a!)",
    "copy_.Scalar(Tensor(a!) self, Scalar src, bool non_blocking=False) -> Tensor(a!)",
    forms=Form.INPLACE,
    reference=lambda input, src, non_blocking: np.broadcast_to(src, input.shape),
    samples=(Sample(Like(), Like()), Sample(Like(), Like("n"))),
    derivatives={
        "input": lambda grad: grad.new_zeros(grad.shape),
        "src": lambda grad, src_meta: grad.to(src_meta.device),
    },
    traits=Trait.ASSIGNS,
    roles={"self": Role.OVERWRITTEN},
)
def copy_(input: Tensor, src: Tensor | Number, non_blocking: bool, out: Tensor) -> Tensor:
    """Overwrite the tensor with `src`, broadcast and converted."""
    if not isinstance(src, Tensor):
        return COPY(src, out=out)
    if src.storage is out.storage and src.offset == out.offset and src.meta is out.meta:
        note("copy", "the source is the target, element for element", skipped=True)
        launch.begin_write(out)
        return out
    warn_if_imaginary_is_lost(src.meta, out.meta)
    return copy_into(out, src)


@declare(
    "copy",
    "fill_.Tensor(Tensor(a!) self, Tensor value) -> Tensor(a!)",
    "fill_.Scalar(Tensor(a!) self, Scalar value) -> Tensor(a!)",
    forms=Form.INPLACE,
    reference=lambda input, value: np.broadcast_to(value, input.shape),
    samples=(Sample(Like(), 3), Sample(Like(), Like(""))),
    derivatives={"input": no_slope, "value": lambda grad, value_meta: grad.to(value_meta.device)},
    roles={"self": Role.OVERWRITTEN},
)
def fill_(input: Tensor, value: Tensor | Number, out: Tensor) -> Tensor:
    """Set every element to a number, or to the value of a 0-dim tensor."""
    if not isinstance(value, Tensor):
        return fill(out, value)
    if value.ndim:
        raise OpError("shape", f"fill_() needs a number or a 0-dim tensor, not shape {value.shape}")
    if value.storage is out.storage:
        value = copy_into(allocate(value.meta), value)
    return copy_into(out, value)


@declare(
    "copy",
    "zero_(Tensor(a!) self) -> Tensor(a!)",
    forms=Form.INPLACE,
    reference=lambda input: np.zeros_like(input),
    derivatives={"input": no_slope},
    roles={"self": Role.OVERWRITTEN},
)
def zero_(input: Tensor, out: Tensor) -> Tensor:
    """Set every element to zero."""
    return fill(out, 0)
