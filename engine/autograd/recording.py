"""Recording an op call in the graph, from the `derivatives` of its record."""

from collections.abc import Callable, Iterator
from functools import cache
from typing import Any, NamedTuple

from opscope.engine.autograd.graph import (
    Edge,
    Gradients,
    History,
    Node,
    attach,
    bare_alias,
    node_of,
    requires_grad,
)
from opscope.engine.autograd.views import WriteThroughView, edge_for_use
from opscope.engine.core.errors import OpError
from opscope.engine.core.modes import grad_mode, modes
from opscope.engine.core.tensor import Tensor, dim_index
from opscope.engine.dispatch.calls import each_of, tensors_in
from opscope.engine.dispatch.interceptors import BoundCall, Interceptor
from opscope.engine.dispatch.op import Op
from opscope.engine.dispatch.trace import label_of, labelled


class _Saved(NamedTuple):
    tensor: Tensor
    version: int
    label: str


class _Slot(NamedTuple):
    """An argument that may need a gradient, or one tensor of a list argument."""

    argument: str
    position: int | None
    edge: Edge | None


class _OpNode(Node):
    def __init__(self, op: Op, slots: list[_Slot]) -> None:
        super().__init__(op.name, [slot.edge for slot in slots])
        self.op = op
        self.slots = slots
        self.wanted = [
            name for name in op.derivatives if any(slot.edge and slot.argument == name for slot in slots)
        ]
        self.needs = {need for name in self.wanted for need in _parameters(op.derivatives[name])} - {"grad"}
        self.saved: dict[str, Any] | None = {}
        self.holds_tensors = False

    def save(self, name: str, value: object) -> None:
        assert self.saved is not None
        self.holds_tensors |= bool(tensors_in([value]))
        self.saved[name] = each_of(
            value, Tensor, lambda tensor: _Saved(bare_alias(tensor), tensor._version, label_of(tensor, name))
        )

    def release(self) -> None:
        if self.holds_tensors:
            self.saved = None

    def backward(self, grads: Gradients) -> Gradients:
        for slot in self.slots if _is_differentiable(self.op) else ():
            if slot.edge and slot.argument not in self.op.derivatives:
                raise OpError("autograd", f"{self.name} is without a derivative for `{slot.argument}`")
        if (saved := self.saved) is None:  # read once: another thread's backward may release it
            raise OpError(
                "autograd",
                f"the tensors saved by {self.name} were freed by an earlier backward(); "
                "pass retain_graph=True to that call",
            )
        known = {name: each_of(value, _Saved, self._unpack) for name, value in saved.items()}
        known["grad"] = grads[0] if self.outputs == 1 else tuple(grads)
        computed = {}
        for name in self.wanted:
            derivative = self.op.derivatives[name]
            computed[name] = derivative(**{k: known.get(k, x) for k, x in _parameters(derivative).items()})
        if not self.op.differentiable:  # what it overwrote had no effect
            computed["input"] = known["grad"].new_zeros(known["grad"].shape)
        return [_pick(computed.get(slot.argument), slot) for slot in self.slots]

    def _unpack(self, saved: _Saved) -> Tensor:
        if saved.tensor._version != saved.version:
            raise OpError(
                "autograd",
                f"`{saved.label}` was saved by {self.name} for its gradient at version {saved.version}, "
                f"but has since been written in place (version {saved.tensor._version}); "
                "write to a clone() instead",
            )
        return labelled(saved.tensor, saved.label)


class Autograd(Interceptor):
    def run(self, call: BoundCall, proceed: Callable[[], Any]) -> Any:
        """Run a call, and record it if any gradient must flow through it."""
        op, arguments, out, in_place = call
        if not modes.grad_enabled:
            return _without_history(proceed(), arguments)
        inputs_require_grad = any(map(requires_grad, tensors_in(arguments.values())))
        if in_place:
            _check_writable(arguments["input"], inputs_require_grad)
        elif out is not None:
            outs = tensors_in([out])
            takes_gradient = _is_differentiable(op) and any(tensor.dtype.is_inexact for tensor in outs)
            if any(map(requires_grad, outs)) or (inputs_require_grad and (op.derivatives or takes_gradient)):
                raise OpError(
                    "autograd", f"{op.name} with out= is not differentiable, but an argument requires grad"
                )
        elif not inputs_require_grad:
            is_unrecorded = op.family == "view" and _is_unrecorded_view(arguments["input"])
            return _without_history(proceed(), arguments) if is_unrecorded else proceed()
        if op.composite:
            return proceed()
        node = _OpNode(op, list(_slots(op, arguments, in_place)))
        with grad_mode(False):
            for need in node.needs - {"result"}:
                _save_argument(node, need, arguments, in_place)
            result = proceed()
        if any(node.edges):
            _attach_results(node, result, arguments, in_place)
        return result


def _without_history(result: Any, arguments: dict[str, Any]) -> Any:
    """Keep new views from inheriting their base's history."""
    for tensor in tensors_in([result]):
        if tensor._base is not None and not _is_among(tensor, arguments):
            tensor._history = History.unrecorded()
    return result


def _is_unrecorded_view(tensor: Tensor) -> bool:
    return bool(tensor._base is not None and tensor._history and not requires_grad(tensor))


def _is_differentiable(op: Op) -> bool:
    return op.differentiable and op.family != "factory"


def _check_writable(tensor: Tensor, inputs_require_grad: bool) -> None:
    base = tensor if tensor._base is None else tensor._base
    if tensor._piece_of and tensor is not base and (inputs_require_grad or requires_grad(base)):
        raise OpError(
            "autograd",
            f"`{label_of(tensor, 'input')}` is one of several views that {tensor._piece_of[0]}() made, "
            "so autograd cannot follow a write to it; write to a clone(), or slice the base instead",
        )
    if not (requires_grad(base) or (_is_unrecorded_view(tensor) and inputs_require_grad)):
        return
    label = f"`{label_of(tensor, 'input')}`"
    if requires_grad(base) and node_of(base) is None:
        what = "a leaf" if base is tensor else "a view of a leaf"
        raise OpError(
            "autograd", f"{label} is {what} that requires grad, so it can be written only under no_grad()"
        )
    if not requires_grad(tensor):
        raise OpError("autograd", f"{label} is a view made under no_grad(), so it must be written there too")


def _slots(op: Op, arguments: dict[str, Any], in_place: bool) -> Iterator[_Slot]:
    """`input` comes first for a write in place: its old history ends here, with or without a derivative."""
    names = list(arguments if _is_differentiable(op) else op.derivatives)
    for name in dict.fromkeys(["input"] * in_place + names):
        value = arguments.get(name)
        if isinstance(value, Tensor):
            yield _Slot(name, None, edge_for_use(value))
        elif isinstance(value, tuple):
            yield from (
                _Slot(name, k, edge_for_use(item)) for k, item in enumerate(value) if isinstance(item, Tensor)
            )


def _save_argument(node: _OpNode, need: str, arguments: dict[str, Any], in_place: bool) -> None:
    name, _, attribute = need.rpartition("_")
    if need in arguments:
        value = arguments[need]
        if in_place and need == "input":
            value = value.clone()
        elif need.startswith("dim") and "input" in arguments:  # saved tensors lose their names
            value = each_of(value, str, lambda dim: dim_index(arguments["input"], dim))
        node.save(need, value)
    elif attribute in ("meta", "offset") and isinstance(arguments.get(name), Tensor | tuple):
        node.save(need, each_of(arguments[name], Tensor, lambda tensor: getattr(tensor, attribute)))


def _attach_results(node: _OpNode, result: Any, arguments: dict[str, Any], in_place: bool) -> None:
    results = tensors_in([result])
    node.outputs = len(results)
    if "result" in node.needs:
        node.save("result", result)
    for position, tensor in enumerate(results):
        if f"result{position}" in node.needs:
            node.save(f"result{position}", tensor)
        if not tensor.dtype.is_inexact or (not in_place and _is_among(tensor, arguments)):
            continue
        if in_place and tensor._base is not None:
            attach(tensor._base, WriteThroughView(tensor, tensor._base, node))
            continue
        if all(tensor.storage is not source.storage for source in tensors_in(arguments.values())):
            tensor._base = None  # at most a view of the op's own scratch tensor
        attach(tensor, node, position)


def _is_among(tensor: Tensor, arguments: dict[str, Any]) -> bool:
    return any(tensor is source for source in tensors_in(arguments.values()))


@cache
def _parameters(derivative: Callable[..., Any]) -> dict[str, object]:
    """What a derivative asks for, with the value to use if the call had no such argument."""
    from inspect import signature

    parameters = signature(derivative).parameters.values()
    return {p.name: None if p.default is p.empty else p.default for p in parameters}


def _pick(grad: Any, slot: _Slot) -> Tensor | None:
    if slot.edge is None or grad is None:
        return None
    return grad if slot.position is None else grad[slot.position]
