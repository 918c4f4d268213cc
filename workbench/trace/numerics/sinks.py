"""The places where a non-finite value does harm: the loss, a gradient, a weight, and what is printed."""

from collections.abc import Callable
from functools import partial, wraps
from importlib import import_module
from typing import Any
from unittest.mock import patch
from weakref import WeakSet

from opscope.workbench.trace.describing import tensors_in
from opscope.workbench.trace.inspecting import Session
from opscope.workbench.trace.numerics.facts import Fact
from opscope.workbench.trace.numerics.marks import Birth, Marks
from opscope.workbench.trace.numerics.ranges import NAN, extremes, is_inexact, is_readable, non_finite
from opscope.workbench.trace.numerics.records import Sink
from opscope.workbench.trace.numerics.rerunning import Operation

# Ways for values to leave PyTorch that the dispatcher does not see, or cannot tell from an `if`.
_READERS: dict[str, Sink] = {
    **dict.fromkeys(("__repr__", "__format__", "item", "tolist", "numpy"), "printed"),
    "__reduce_ex__": "saved",
    "__bool__": "test",
}
_NO_PLACE_FOR_MASKS: tuple[Sink, ...] = ("loss", "gradient")


class Sinks:
    def __init__(self, session: Session, marks: Marks, on_harm: Callable[[Birth], None]) -> None:
        self._session, self._torch, self._marks, self._on_harm = session, session.torch, marks, on_harm
        self._weights: WeakSet[Any] = WeakSet()  # storages, since `p.data` is no parameter
        self._reported: dict[int, Birth] = {}  # by call
        self._harms = 0
        self.backward_passes = 0
        for name, sink in _READERS.items():
            self._wrap(self._torch.Tensor, name, partial(self._read, sink))
        self._wrap(self._torch.autograd, "_engine_run_backward", self._differentiate)

    def note_birth(self, birth: Birth) -> None:
        """The first of each call is kept, even if it does no harm."""
        if birth.call not in self._reported:
            self._report(birth)

    def accumulate(self, tensors: list[Any]) -> None:
        """Autograd adds these to a leaf's gradient."""
        leaf = getattr(self._torch._C._current_autograd_node(), "variable", None)
        if leaf is not None and is_readable(leaf):
            self._weights.add(leaf.untyped_storage())
        for tensor in tensors:
            self._check(tensor, "gradient")

    def look_at(self, operation: Operation) -> None:
        """Once its outputs are marked."""
        if operation.call.failure:
            for _, tensor in operation.inputs:
                self._check(tensor, "error")
        elif Fact.READS_OUT in operation.facts:
            for _, tensor in operation.inputs:
                if is_inexact(tensor):
                    self._check(tensor, "printed")
        elif Fact.UNSCALES in operation.facts:
            for tensor in operation.outputs:
                self._excuse(tensor)
        elif operation.written:
            for tensor in operation.outputs:
                if (tensor.is_leaf and tensor.requires_grad) or tensor.untyped_storage() in self._weights:
                    self._check(tensor, "weight")

    def _wrap(self, owner: Any, name: str, wrapper: Callable[..., Any]) -> None:
        original = getattr(owner, name)
        wrapped = wraps(original)(lambda *args, **kwargs: wrapper(original, *args, **kwargs))
        self._session.undo.enter_context(patch.object(owner, name, wrapped))

    def _read(self, sink: Sink, original: Any, tensor: Any, *args: Any, **kwargs: Any) -> Any:
        self._check_from_script([tensor], sink)
        return original(tensor, *args, **kwargs)

    def _differentiate(self, original: Any, roots: Any, *args: Any, **kwargs: Any) -> Any:
        if self._torch._C._current_autograd_node():  # as under a checkpoint
            return original(roots, *args, **kwargs)
        self._check_from_script(roots, "loss")
        creates_graph = kwargs.get("create_graph", args[2:3] == (True,))
        self.backward_passes += not creates_graph  # as a gradient penalty does, within a step
        gradients = original(roots, *args, **kwargs)
        self._check_from_script([gradients], "gradient")
        return gradients

    def _check_from_script(self, values: Any, sink: Sink) -> None:
        torch = self._torch
        if not torch._C._len_torch_dispatch_stack():  # an inspector is reading, or an op's kernel
            return
        with torch._C.DisableTorchFunction():
            if marked := [x for x in tensors_in(torch, values) if is_readable(x) and x in self._marks]:
                unwatched = import_module("torch.utils._python_dispatch")._disable_current_modes()
                with self._session.lock, unwatched, torch.no_grad():
                    for tensor in marked:
                        self._check(tensor, sink)

    def _check(self, tensor: Any, sink: Sink) -> None:
        if not (is_readable(tensor) and tensor in self._marks):
            return
        holds = non_finite(*extremes(self._torch, tensor))
        if not (holds if is_inexact(tensor) else sink in _READERS.values()):
            return
        if not (trail := self._marks.trail_of(tensor, tensor)):
            return
        birth, origin = trail.birth, trail.birth.origin
        if sink == "saved" and origin.kind == "already in the input":  # as a data loader passes it on
            return
        if birth.is_deliberate and holds != NAN and sink not in _NO_PLACE_FOR_MASKS:
            return
        if sink in origin.reached or (origin.is_caught and sink != "weight"):
            return
        if (known := self._reported.get(birth.call, birth)) is not birth and known.origin.reached:
            return  # an earlier run of that call did harm
        if is_first := not origin.reached:
            self._harms += 1
            origin.path, origin.order, origin.is_caught = trail.hops, self._harms, False
        origin.reached += (sink,)
        self._report(birth)
        if is_first:
            self._on_harm(birth)

    def _excuse(self, gradient: Any) -> None:
        """A loss scaler lets gradients overflow on purpose, and then skips the step."""
        if gradient in self._marks and (trail := self._marks.trail_of(gradient, gradient)):
            origin = trail.birth.origin
            if origin.kind == "overflow" and "loss" not in origin.reached and not origin.is_caught:
                origin.reached, origin.is_caught = (), True
                if self._reported.get(trail.birth.call) is trail.birth:
                    self._report(trail.birth)

    def _report(self, birth: Birth) -> None:
        self._reported[birth.call] = birth
        self._session.journal.amend(birth.call, origin=birth.origin)
