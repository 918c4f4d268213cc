"""Another backend's twins of the engine's tensors, kept equal to them from call to call.

So each call starts from the same bytes on both sides, and the rounding of one call cannot grow into a false
alarm in the next. A twin that the other side computed keeps its autograd history.
"""

import weakref
from dataclasses import dataclass, field, replace
from typing import Any

from opscope.engine.core.device import CPU, CUDA, DEVICES, Device
from opscope.engine.core.lazy import np
from opscope.engine.core.storage import Storage
from opscope.engine.core.tensor import Tensor
from opscope.engine.dispatch.traits import Trait
from opscope.workbench.compare.conversions import (
    Contents,
    contents_of,
    new_storage,
    overwrite,
    storage_key,
    tensors_within,
    view_in,
)
from opscope.workbench.compare.lockstep import is_drawn, is_view, operands_of
from opscope.workbench.compare.sides import Side
from opscope.workbench.language import Call

_AUTOGRAD = frozenset(
    {"backward", "grad", "autograd.grad", "requires_grad", "requires_grad_", "is_leaf", "detach", "data"}
)
_NAMING = frozenset({"rename_", "names"})  # neither is an op
# What these give is the program's input, or follows from metadata that is compared anyway.
ENGINE_ONLY = frozenset({
    "load", "manual_seed", "check_schema", "shape", "size", "stride", "dim", "ndim", "numel", "dtype",
    "element_size", "storage_offset", "is_contiguous", "is_floating_point", "is_complex", "device", "is_cuda",
    "has_names", "grad_fn", "_version", "tolist", "nelement", "ndimension", "itemsize", "nbytes",
    "result_type", "promote_types", "can_cast", "is_conj", "is_neg",
})  # fmt: skip


@dataclass
class _Twins:
    """The other side's copy of one storage."""

    holder: Any
    tensors: dict[int, tuple["weakref.ref[Tensor]", Any]] = field(default_factory=dict)

    def of(self, tensor: Tensor) -> Any:
        original, twin = self.tensors.get(id(tensor), (None, None))
        return twin if original and original() is tensor else None

    def add(self, tensor: Tensor, twin: Any) -> Any:
        self.tensors[id(tensor)] = weakref.ref(tensor), twin
        return twin


class Mirror:
    def __init__(self, side: Side, device: Device) -> None:
        self.side = side
        self.follows_autograd = side.library != "numpy"  # until a tensor with a history has no twin
        self._device = device  # the engine's
        self._storages: weakref.WeakKeyDictionary[Storage, _Twins] = weakref.WeakKeyDictionary()

    def takes(self, call: Call) -> bool:
        """Whether the other side has any business making this call."""
        if call.name in ENGINE_ONLY or (call.name in _AUTOGRAD and not self.follows_autograd):
            return False
        if call.name == "resize_":
            return False  # elsewhere, the new elements are undefined
        if self.side.library == "engine":
            return not is_drawn(call)  # a second draw would move the generator that both use
        if self.side.library == "numpy" and call.has(Trait.CREATES):
            return False
        names_dims = call.has(Trait.NAMES_DIMS) or (call.has(Trait.MAY_NAME_DIMS) and _holds_text(call.args))
        return self.side.has_names or not (names_dims or call.name in _NAMING)

    def translated(self, call: Call) -> Call:
        """The call on the other side. Ask before the engine makes its own."""
        operands = operands_of(call)
        names = (operands[0].meta.names if operands and not self.side.has_names else None) or ()

        def twinned(value: Any) -> Any:
            match value:
                case Tensor():
                    return self.twin(value)
                case tuple() | list() if operands:
                    return type(value)(map(twinned, value))
                case str() if value in names:
                    return names.index(value)
                case Device() | str() if str(value).partition(":")[0] in DEVICES:
                    return self._placed(DEVICES[str(value).partition(":")[0]])
            return value

        with self.side.active():
            args = tuple(map(twinned, call.args))
            kwargs = {name: twinned(value) for name, value in call.kwargs.items() if self._knows(name)}
        if call.name in ("cpu", "cuda"):
            target = self._placed(DEVICES[call.name])
            return replace(call, backend=self.side.backend, name="to", args=(args[0], target))
        if self.side.device is CUDA and call.has(Trait.CREATES) and not operands:
            kwargs.setdefault("device", CUDA)
        if self.side.library == "numpy" and kwargs.pop("inplace", False):
            kwargs["out"] = args[0]
        return replace(call, backend=self.side.backend, args=args, kwargs=kwargs)

    def twin(self, tensor: Tensor) -> Any:
        twins = self._storages.get(tensor.storage)
        if twins and (known := twins.of(tensor)) is not None:
            return known
        contents = contents_of(tensor)
        if twins is None:
            device = self._placed(tensor.device)
            holder = new_storage(contents.memory, self.side.library, device)
            twins = self._storages[tensor.storage] = _Twins(holder)
        twin = view_in(twins.holder, contents)
        if self.follows_autograd and tensor.requires_grad:
            twin.requires_grad_()
        return twins.add(tensor, twin)

    def pair(self, ours: Tensor, theirs: Any) -> None:
        """Take `theirs` for the twin of `ours` as it is, whatever its layout and values."""
        self._storages.setdefault(ours.storage, _Twins(theirs)).add(ours, theirs)

    def adopt(self, ours: Tensor, theirs: Any, *, is_written: bool = True) -> bool:
        """Give `theirs` the bytes of `ours`, and take it for the twin. False if their layouts differ."""
        twins = self._storages.get(ours.storage)
        key = storage_key(theirs)
        holders = [twins] if twins else self._storages.values()
        if any(storage_key(other.holder) == key for other in holders) != bool(twins):
            return self._disown(ours)
        mine, other = contents_of(ours), contents_of(theirs)
        if not same_layout(mine, other) or mine.memory.size != other.memory.size:
            return self._disown(ours)
        if (is_written or not twins) and not np.array_equal(mine.memory, other.memory):
            overwrite(theirs, mine.memory)
        self.pair(ours, theirs)
        return True

    def refresh(self, tensor: Tensor) -> None:
        """Bring the twins of a storage up to date, after a write on either side."""
        if (twins := self._storages.get(tensor.storage)) is None:
            return
        memory = contents_of(tensor).memory
        if memory.size == contents_of(twins.holder).memory.size:
            overwrite(twins.holder, memory)
        else:
            self._disown(tensor)

    def pass_over(self, call: Call, result: Any) -> None:
        """Catch up with a call that only the engine made."""
        operands = operands_of(call)
        if call.name in ENGINE_ONLY or call.name in _NAMING:
            return
        if call.name == "backward":
            self.forget_history()
        for tensor in tensors_within(result):
            if not self.follows_autograd or not tensor.grad_fn:
                continue
            if is_view(call) and self.side.library == "torch" and tensor.storage is operands[0].storage:
                view = self.twin(operands[0]).as_strided(tensor.shape, tensor.stride(), tensor.offset)
                self.pair(tensor, view)
            else:
                self.forget_history()
        for tensor in () if is_view(call) else operands:
            self._disown(tensor) if not tensor.storage.tracked else self.refresh(tensor)

    def forget_history(self) -> None:
        self.follows_autograd = False
        self._storages.clear()

    def _disown(self, tensor: Tensor) -> bool:
        """Later calls get a fresh copy of this storage."""
        if tensor.storage.tracked:
            self.forget_history()
        self._storages.pop(tensor.storage, None)
        return False

    def _placed(self, device: Device) -> Device:
        """A tensor that the program keeps on the host, away from its device, stays there."""
        return CPU if device is CPU and self._device is not CPU else self.side.device

    def _knows(self, keyword: str) -> bool:
        return {"names": self.side.has_names, "requires_grad": self.follows_autograd}.get(keyword, True)


def moving_strides(contents: Contents) -> tuple[int, ...]:
    """The strides that lead somewhere."""
    pairs = zip(contents.shape, contents.strides, strict=True)
    return () if 0 in contents.shape else tuple(stride for size, stride in pairs if size > 1)


def same_layout(a: Contents, b: Contents) -> bool:
    same_start = a.offset == b.offset or 0 in a.shape
    return (
        (a.dtype, a.shape, a.flips) == (b.dtype, b.shape, b.flips)
        and same_start
        and moving_strides(a) == moving_strides(b)
    )


def _holds_text(value: Any) -> bool:
    return any(map(_holds_text, value)) if isinstance(value, tuple | list) else isinstance(value, str)
