"""Judging one call that both sides accepted: its results, and the whole storage of its operands."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from opscope.engine.core.lazy import np
from opscope.engine.core.tensor import Tensor
from opscope.engine.core.words import counted
from opscope.engine.dispatch.trace import label_of
from opscope.engine.dispatch.traits import Trait
from opscope.workbench.accuracy.floats import Array
from opscope.workbench.accuracy.policies import Tolerance
from opscope.workbench.compare.bounds import Bounds
from opscope.workbench.compare.conversions import Contents, contents_of, storage_key, tensors_within
from opscope.workbench.compare.diff_report import ALL_NAN, Aspect, CallDiff, Comparison, Mismatch
from opscope.workbench.compare.lockstep import is_drawn, is_view, operands_of
from opscope.workbench.compare.mirror import moving_strides, same_layout
from opscope.workbench.compare.sides import Side
from opscope.workbench.compare.ties import pick_equal_elements
from opscope.workbench.compare.values import ValueDiff, broadcasts_to, compare_values, identical
from opscope.workbench.language import Call

_OFFSETS_SHOWN = 6


@dataclass
class CallJudge:
    call: Call  # the engine's
    before: Call  # the same, on copies that were taken before it ran
    twins: list[Any]  # of its operands
    side: Side
    tolerance: Tolerance
    diff: CallDiff
    comparison: Comparison
    is_undefined: bool = False  # its operands overlap in a way that leaves the result open

    def judge(self, ours: Any, theirs: Any, written: list[Tensor]) -> None:
        mine, other = list(tensors_within(ours)), list(tensors_within(theirs))
        if self.call.name == "setitem" or self.call.kind == "set":
            mine, other = [], []
        elif not mine and self.side.library == "numpy":
            return
        elif len(mine) != len(other) or (not mine and repr(ours) != repr(theirs)):
            self._differ("shape" if mine or other else "values", "the result", _told(ours), _told(theirs))
            return
        targets: list[tuple[int | None, Tensor, Any]] = list(zip(range(len(mine)), mine, other, strict=True))
        returned = {id(tensor.storage) for tensor in mine}
        for tensor, twin in self._operands:
            if any(tensor is one for one in written) and id(tensor.storage) not in returned:
                targets.append((None, tensor, twin))
        for position, tensor, twin in targets:
            label = "the result" if len(mine) == 1 else f"result {position}"
            is_given = any(tensor is operand for operand, _ in self._operands)
            self._tensor(self._label(tensor) if is_given else label, position, tensor, twin)
        same_shapes = all(tensor.shape == tuple(twin.shape) for _, tensor, twin in targets)
        if same_shapes and not is_view(self.call) and not self.is_undefined:
            self._storages([tensor for _, tensor, _ in targets])

    @cached_property
    def _operands(self) -> list[tuple[Tensor, Any]]:
        return list(zip(operands_of(self.call), self.twins, strict=True))

    @cached_property
    def _bounds(self) -> Bounds:
        return Bounds(self.before, self.side, self.tolerance)

    def _label(self, tensor: Tensor) -> str:
        return f"`{label_of(tensor, 'an operand')}`"

    def _differ(
        self, aspect: Aspect, what: str, ours: object, theirs: object, *, known: bool = False
    ) -> None:
        message = f"{what}: {ours} here, {theirs} on {self.side.name}"
        if known or self._is_known():
            self._note(message)
        else:
            self.diff.mismatches.append(Mismatch(aspect, message))

    def _is_known(self) -> bool:
        return self.side.library == "numpy"

    def _add(self, found: ValueDiff) -> None:
        self.diff.add_values(found)
        computes = self.call.op and not self.call.has(Trait.VIEWS, Trait.COPIES, Trait.CREATES)
        if found.is_all_nan and computes:
            self.comparison.leave_out(f"{quoted(self.call)}: {found.label} {ALL_NAN}")

    def _note(self, message: str) -> None:
        self.comparison.note(f"{quoted(self.call)}: {message}")

    def _tensor(self, label: str, position: int | None, tensor: Tensor, twin: Any) -> None:
        if position is not None and self.call.op and position == self.call.op.scratch_result:
            self._note(f"{label} is scratch memory, and was not compared")
            return
        ours, theirs = contents_of(tensor), contents_of(twin)
        if ours.shape != theirs.shape:
            self._differ("shape", f"the shape of {label}", ours.shape, theirs.shape)
            return
        if ours.dtype is not theirs.dtype:
            self._differ("dtype", f"the dtype of {label}", ours.dtype, theirs.dtype)
        shared = self._shared(label, tensor, twin, ours, theirs)
        if ours.names != theirs.names and self.side.has_names:
            self._differ("names", f"the names of {label}", ours.names, theirs.names)
        is_same_view = is_view(self.call) and shared and same_layout(ours, theirs)
        if not is_same_view and not is_drawn(self.call):
            self._values(label, position, ours, theirs)

    def _shared(self, label: str, tensor: Tensor, twin: Any, ours: Contents, theirs: Contents) -> bool:
        """Compare where a result lies in memory. True if on both sides that is an operand's storage."""
        mine = [self._label(x) for x, _ in self._operands if x.storage is tensor.storage]
        other = [self._label(x) for x, y in self._operands if storage_key(y) == storage_key(twin)]
        # ATen itself lays some results out differently on another device.
        is_elsewhere = tensor.device is not self.side.device
        if moving_strides(ours) != moving_strides(theirs):
            self._differ(
                "strides", f"the strides of {label}", ours.strides, theirs.strides, known=is_elsewhere
            )
        elif ours.strides != theirs.strides and self.side.library != "numpy":
            self._differ("strides", f"unused strides of {label}", ours.strides, theirs.strides, known=True)
        if mine != other and tensor.numel() and (tensor.ndim or self.side.library != "numpy"):
            views = [f"a view of {owners[0]}" if owners else "a copy" for owners in (mine, other)]
            self._differ("aliasing", label, views[0], views[1], known=is_elsewhere)
        elif mine and other and ours.offset != theirs.offset and tensor.numel():
            self._differ("strides", f"the storage offset of {label}", ours.offset, theirs.offset)
        return bool(mine) and mine == other

    def _values(self, label: str, position: int | None, ours: Contents, theirs: Contents) -> None:
        if np.array_equal(ours.values, theirs.values) and ours.dtype is theirs.dtype:
            self.diff.add_values(identical(label, ours.shape, ours.dtype))
            return
        allowed = self._bounds.allowed(position, ours, theirs.values)
        inputs = dict(self._inputs(ours))
        found = compare_values(label, ours.dtype, ours.values, theirs.values, allowed, inputs)
        is_disputed = found.mismatched and self.side.name != "reference" and not self.tolerance.is_set
        backed = self._bounds.reference_backs(position, ours) if is_disputed else None
        if found.mismatched and self.is_undefined:
            self._note(f"{found.summary}, but the operands overlap, so the result is undefined")
        elif backed and self._breaks_ties_freely(ours, theirs):
            self._note(f"{found.summary}, but they lead to equal elements, and PyTorch may pick any of those")
        elif backed and self.side.library == "numpy":
            self._note(f"{found.summary}, by NumPy's own rules or precision: the reference sides with us")
        elif backed is not None:
            verdict = "agrees with the engine" if backed else "does not agree with the engine either"
            self.diff.add_values(found, f"; the reference {verdict}")
        else:
            self._add(found)

    def _breaks_ties_freely(self, ours: Contents, theirs: Contents) -> bool:
        is_free = self.call.has(Trait.ANY_OF_TIES) and not self.call.kwargs.get("stable")
        return is_free and pick_equal_elements(self.before, ours.values, theirs.values)

    def _inputs(self, result: Contents) -> Iterator[tuple[str, Array]]:
        """The operands that have one element for each of the result's."""
        if self.call.op and not self.call.has(Trait.ELEMENTWISE, Trait.COPIES):
            return
        for (tensor, _), copy in zip(self._operands, operands_of(self.before), strict=True):
            is_read = tensor is not self.call.kwargs.get("out") or any(tensor is x for x in self.call.args)
            if is_read and broadcasts_to(copy.shape, result.shape):
                yield label_of(tensor, "input"), contents_of(copy).values

    def _storages(self, compared: list[Tensor]) -> None:
        """Bytes outside the results must match exactly: gaps, neighbours, and inputs."""
        has_lazy_views = self.side.library != "numpy"
        pairs = {id(x.storage): (x, y) for x, y in self._operands if has_lazy_views or not x._flips}
        for tensor, twin in pairs.values():
            results = (result for result in compared if result.storage is tensor.storage)
            offsets = stray_offsets(tensor, contents_of(twin).memory, results)
            if offsets.size:
                shown = ", ".join(map(str, offsets[:_OFFSETS_SHOWN]))
                more = ", …" if offsets.size > _OFFSETS_SHOWN else ""
                message = (
                    f"the storage of {self._label(tensor)} differs outside what the call should write, "
                    f"in {counted(offsets.size, 'element')}: at offset {shown}{more}"
                )
                self.diff.mismatches.append(Mismatch("storage", message))


def stray_offsets(tensor: Any, theirs: Array, results: Iterable[Any]) -> Array:
    """Where a tensor's storage differs from the bytes `theirs`, outside the results that lie in it."""
    ours = contents_of(tensor)
    size = min(ours.memory.size, theirs.size)
    if np.array_equal(ours.memory[:size], theirs[:size]):
        return np.zeros(0, int)
    changed = np.zeros(ours.memory.size, np.uint8)
    changed[:size] = ours.memory[:size] != theirs[:size]
    for result in results:
        contents_of(result).over(changed)[...] = 0
    return np.unique(np.flatnonzero(changed) // ours.dtype.itemsize)


def quoted(call: Call) -> str:
    text = " ".join(call.span.text.split())
    return f"`{text if len(text) <= 40 else call.name}`"


def _told(result: Any) -> str:
    count = len(list(tensors_within(result)))
    return counted(count, "tensor") if count else repr(result)
