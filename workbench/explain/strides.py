"""Why a result, view or gradient has its strides, and when ATen stops taking a tensor for channels_last."""

from collections.abc import Iterator, Sequence
from itertools import combinations
from typing import Any, Literal, NamedTuple

from opscope.engine.aten.predicting import predict
from opscope.engine.core.meta import TensorMeta
from opscope.engine.core.strides import CHANNEL_ORDERS, MemoryFormat, format_strides, suggested_format
from opscope.engine.core.tensor import Tensor
from opscope.engine.dispatch.trace import OpCall, TensorInfo
from opscope.engine.dispatch.traits import Trait
from opscope.engine.iterator.dimensions import deciders
from opscope.engine.iterator.ordering import preserved_strides
from opscope.engine.iterator.plan import Stage, listed
from opscope.workbench.explain.tensors import layout_name, tensors_of
from opscope.workbench.language import Run


class StrideNote(NamedTuple):
    kind: Literal["result", "view", "gradient", "format-lost", "format-ambiguous"]
    tensor: str  # as the program wrote it
    meta: TensorMeta
    reason: str

    @property
    def is_surprise(self) -> bool:
        return self.kind.startswith("format")

    def to_json(self) -> dict[str, Any]:
        layout = {"shape": list(self.meta.shape), "strides": list(self.meta.strides)}
        return {"kind": self.kind, "tensor": self.tensor, **layout, "reason": self.reason}


def stride_notes(run: Run, call: OpCall, *, with_value: bool) -> list[StrideNote]:
    """On a call's result and operands and, `with_value`, on what the program goes on to give."""
    why = _why(call) if not (call.is_backward and with_value) else ""
    notes = [StrideNote("result", source_of(call), call.results[0].meta, why)] if why else []
    watched = [(info.label, info) for info in tensors_of(call).values()]
    watched += [(source_of(call), info) for info in call.results[:1]]
    for value in run.tensors[:1] if with_value else ():
        for view in _views_behind(run, value, after=call):
            notes.append(StrideNote("view", source_of(view), view.results[0].meta, _why(view)))
            watched.append((source_of(view), view.results[0]))
        notes += _gradient_notes(run, value)
    surprises = {info.meta: note for label, info in watched[::-1] for note in _format_notes(run, label, info)}
    return [*notes, *surprises.values()]


def source_of(call: OpCall) -> str:
    """The call as the program wrote it, on one line."""
    return " ".join(call.position.text.split()) if call.position else call.spelling


def _why(call: OpCall) -> str:
    given = list(tensors_of(call).items())
    if call.error or not call.results or not (result := call.results[0]).meta.ndim or not result.meta.numel:
        return ""
    for name, info in given:
        if info.storage_id == result.storage_id and (name == "out" or call.spelling.endswith("_")):
            kept = info.meta.strides == result.meta.strides
            return f"`{info.label}` is written, and keeps its strides" if kept else ""
        if info.storage_id == result.storage_id:
            return _why_view(info, result)
    if (asked := call.arguments.get("memory_format")) and asked is not MemoryFormat.PRESERVE:
        return "" if asked is MemoryFormat.CONTIGUOUS else f"`memory_format` asks for {asked}"
    if result.meta.is_contiguous and all(info.meta.is_contiguous for _, info in given):
        return ""
    steps = (step for step in reversed(predict(call).steps) if step.plan and step.plan.outputs)
    for step in steps:
        before, after = (step.stages[k].plan.operands[0].meta for k in (0, -1))
        if before is None and after is result.meta:
            return _why_allocated(step.stages)
    return _why_laid_out(call, [info for _, info in given], result.meta)


def _why_allocated(stages: Sequence[Stage]) -> str:
    plan = stages[-1].plan
    if len(plan.broadcast_shape or ()) < 2:
        return ""
    if plan.fast_path:
        return "" if plan.fast_path == "contiguous" else "it is laid out as the inputs are"
    before = next(stage.plan for stage in stages if stage.name == "compute_strides")
    if not (chosen := deciders(before)):
        return "no input has two different strides other than 0, so the order is row-major"
    others = [op for op in plan.inputs if op.iterated and op.iterated.ndim and op.label != chosen[0].label]
    why = f"its dims lie in memory in the order of {listed(chosen)}"
    return why + ": the first input that has a say decides" * bool(others)


def _why_laid_out(call: OpCall, given: list[TensorInfo], result: TensorMeta) -> str:
    """For an op that chooses its result's layout before it iterates, if it does."""
    unusual = [info for info in given if not info.meta.is_contiguous and _is_like(info.meta, result)]
    if call.op.has(Trait.VIEWS) and given:
        return f"no strides can give that shape to `{given[0].label}`, so it is a contiguous copy"
    if not unusual or (call.op.has(Trait.CREATES) and result.is_contiguous):
        return ""
    first = unusual[0]
    if result.shape == first.meta.shape and result.strides == first.meta.strides:
        return f"it takes the strides of `{first.label}`"
    if result.shape == first.meta.shape and result.strides == preserved_strides(first.meta):
        return f"`{first.label}` is not dense, so its dims are packed afresh, in the same order"
    formats = {suggested_format(info.meta.shape, info.meta.strides) for info in given if info.meta.ndim > 3}
    if result.is_contiguous:
        mixed = ", and the inputs differ in memory format" * (len(formats) > 1)
        return f"it is contiguous although `{first.label}` is {layout_name(first.meta)}{mixed}"
    layout = suggested_format(result.shape, result.strides)
    return f"ATen takes `{first.label}` for {layout}, and so gives that format" if layout in formats else ""


def _is_like(given: TensorMeta, result: TensorMeta) -> bool:
    """Whether one could expect the result to be laid out as this operand is."""
    is_image = suggested_format(given.shape, given.strides) is not MemoryFormat.CONTIGUOUS
    return given.shape == result.shape or (is_image and given.ndim == result.ndim)


def _why_view(base: TensorInfo, view: TensorInfo) -> str:
    if (base.meta, base.offset) == (view.meta, view.offset):
        return f"it is `{base.label}` as it stands, in the same memory"
    moved = f", from element {view.offset:,} on" * (view.offset != base.offset)
    if base.meta.dtype is not view.meta.dtype:
        return f"it views the memory of `{base.label}` as {view.meta.dtype}, which the strides now count"
    origins = {dim: _origin(base.meta, view.meta, dim) for dim in range(view.meta.ndim)}
    words = [f"dim {dim} {origin}" for dim, origin in origins.items() if isinstance(origin, str)]
    if kept := {dim: origin for dim, origin in origins.items() if isinstance(origin, int)}:
        new, old = (f"dim{'s' * (len(kept) > 1)} {listed(dims)}" for dims in (kept, kept.values()))
        words.append(f"{new} {'have the strides' if len(kept) > 1 else 'has the stride'} of its {old}")
    return f"it views the memory of `{base.label}`{moved}" + (f": {'; '.join(words)}" if words else "")


def _origin(base: TensorMeta, view: TensorMeta, dim: int) -> int | str:
    """Where one stride of a view comes from: a dim of the base, or a rule."""
    size, stride = view.shape[dim], view.strides[dim]
    old = sorted(range(base.ndim), key=lambda d: (base.shape[d] != size, abs(d - dim)))
    alike = [d for d in old if base.strides[d] == stride]
    if size == 1 and not any(base.shape[d] == 1 for d in alike):
        if dim + 1 < view.ndim and stride == view.shape[dim + 1] * view.strides[dim + 1]:
            product = f"{view.shape[dim + 1]} × {view.strides[dim + 1]}"
            return f"has size 1, and gets the next dim's size times stride, {product}"
        return f"has size 1, so its stride of {stride} is never used"
    if size > 1 and not stride and not any(base.shape[d] == size for d in alike):
        return "has stride 0, and so repeats the same elements"
    for d in alike:
        if base.shape[d] == size or base.shape[d] > 1:
            is_merged = size > base.shape[d]
            return f"runs along its dim {d} and on through the next" if is_merged else d
    for d in old:
        step = base.strides[d]
        if step and not stride % step and (size - 1) * (stride // step) < base.shape[d]:
            return f"takes steps of {stride // step} along its dim {d}"
    for a, b in combinations(range(base.ndim), 2):
        if stride == base.strides[a] + base.strides[b]:
            return f"steps along its dims {a} and {b} at once"
    return f"has stride {stride}"


def _producer(calls: Sequence[OpCall], storage_id: int, meta: TensorMeta, offset: int) -> OpCall | None:
    """The last call that made this view or tensor, and did not just hand it on."""
    for call in reversed(calls):
        made = [(x.storage_id, x.meta, x.offset) for x in call.results]
        given = [(x.storage_id, x.meta, x.offset) for x in tensors_of(call).values()]
        if (storage_id, meta, offset) in made[:1] and (storage_id, meta, offset) not in given:
            return call
    return None


def _views_behind(run: Run, value: Tensor, after: OpCall) -> list[OpCall]:
    """The views, made after a call, that lead to a value. Those of one index count as one."""
    calls = run.calls[next(k for k, call in enumerate(run.calls) if call is after) + 1 :]
    place, views = (run.trace.storage_id(value.storage), value.meta, value.offset), []
    while (call := _producer(calls, *place)) and call.op.has(Trait.VIEWS) and not call.is_backward:
        base = next(iter(tensors_of(call).values()))
        views.append(call)
        calls = calls[: next(k for k, other in enumerate(calls) if other is call)]
        place = (base.storage_id, base.meta, base.offset)
    return views[::-1]


def _gradient_notes(run: Run, value: Tensor) -> Iterator[StrideNote]:
    """PyTorch's layout contract for `.grad`."""
    for name, leaf in run.variables.items():
        if isinstance(leaf, Tensor) and leaf._history and leaf._history.grad is value:
            if leaf.meta.is_dense:
                why = f"a gradient gets the strides of its leaf `{name}`, however backward laid it out"
            else:
                why = f"`{name}` is {layout_name(leaf.meta)}, and such a leaf gets a contiguous gradient"
            wanted = leaf.meta.strides if leaf.meta.is_dense else leaf.meta.replace(strides=None).strides
            pairs = zip(leaf.shape, value.meta.strides, wanted, strict=True)
            if any(size > 1 and stride != asked for size, stride, asked in pairs):
                why = f"`{name}.grad` was there before backward, which adds to it in place"
            elif value.meta.strides != wanted:
                why += "; only dims of size 1 may keep the strides that they came with"
            yield StrideNote("gradient", f"{name}.grad", value.meta, why)
            return


def _format_notes(run: Run, label: str, info: TensorInfo) -> Iterator[StrideNote]:
    meta = info.meta
    layout = next((x for x, order in CHANNEL_ORDERS.items() if len(order) == meta.ndim), None)
    if not (layout and meta.numel and meta.has_format(layout)):
        return
    guess, canonical = suggested_format(meta.shape, meta.strides), format_strides(meta.shape, layout)
    if guess is layout:
        return
    maker = _producer(run.trace.calls, info.storage_id, meta, info.offset)
    if meta.is_contiguous:
        if any(
            x.arguments.get("memory_format") is layout and x.results[:1] and x.results[0].meta is meta
            for x in run.calls
        ):
            why = f"this shape is contiguous and {layout} at once, and with these strides ATen takes it for "
            yield StrideNote("format-ambiguous", label, meta, why + "contiguous")
        return
    free = [dim for dim in range(meta.ndim) if meta.strides[dim] != canonical[dim]]
    odd = listed(f"dim {dim} has stride {meta.strides[dim]}, not {canonical[dim]}" for dim in free)
    origin = f" (from `{source_of(maker)}`)" if maker and source_of(maker) != label else ""
    why = (
        f"ATen no longer takes it for {layout}, though `is_contiguous(memory_format={layout})` is True. That "
        f"test skips dims of size 1, but the guess by which convolutions, pooling and `cat` lay out their "
        f"results does not, and {odd}{origin}. `.to(memory_format={layout})` restores the strides, and "
        f"`.contiguous(memory_format={layout})` does nothing"
    )
    yield StrideNote("format-lost", label, meta, why)
