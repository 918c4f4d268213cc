"""A record of op calls and their steps. It holds metadata only, and keeps no tensor alive."""

import warnings
import weakref
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, field
from itertools import count
from typing import Any, Literal, NamedTuple

from opscope.engine.backends.jobs import Job
from opscope.engine.core.device import Device
from opscope.engine.core.errors import OpError
from opscope.engine.core.meta import TensorMeta
from opscope.engine.core.storage import Storage
from opscope.engine.core.tensor import Tensor
from opscope.engine.dispatch.interceptors import Interceptor, active, intercepting
from opscope.engine.dispatch.op import Op
from opscope.engine.iterator.plan import Operand, Plan, Stage

Source = Literal["observed", "predicted", "engine"]  # ATen's, seen or foreseen; or the engine's own
# An iterator is for the op's own work, a hidden copy, a hidden cast or a fill. A "kernel" has no iterator.
Purpose = Literal["loop", "copy", "cast", "fill", "kernel"]


class TensorInfo(NamedTuple):
    """A tensor as it was at one moment."""

    label: str
    meta: TensorMeta
    offset: int
    storage_id: int  # numbered through the whole trace, as are those of the plans' operands
    storage_bytes: int
    version: int
    requires_grad: bool = False
    is_lazy: bool = False  # conjugated or negated


class Step(NamedTuple):
    """One thing that a call did or chose not to do: an iterator, a kernel, both, or a plain event."""

    title: str
    detail: str = ""
    skipped: bool = False
    stages: tuple[Stage, ...] = ()  # of its iterator, if it has one; the last may have refused
    job: Job | None = None  # what the back end was given; None if there was nothing to compute
    device: Device | None = None
    is_main: bool = False  # the iterator that stands for the whole call
    source: Source | None = None  # None until it has been held against ATen's steps
    # Of ATen's steps:
    purpose: Purpose = "loop"
    inside: tuple[str, ...] = ()  # the inner ops that led to it, outermost first
    times: int = 1
    operands: tuple[Operand, ...] = ()  # of a loop that has no iterator
    is_built: bool = True  # False if `stages` only describe a pass that ATen makes without an iterator

    @property
    def plan(self) -> Plan | None:
        """The finished plan, unless there is no iterator or it refused."""
        return self.stages[-1].plan if self.stages and self.stages[-1].outcome != "refused" else None


@dataclass
class OpCall:
    """A call that the program or autograd made. The calls that it made in turn are among its steps."""

    op: Op
    spelling: str  # "add", "add_" or "add.out"
    position: Any  # what `Trace.position` was: the caller's place in a program
    is_backward: bool
    arguments: dict[str, Any] = field(default_factory=dict)  # with TensorInfo for tensors; `out` too
    results: tuple[TensorInfo, ...] = ()
    steps: list[Step] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    error: OpError | None = None
    prediction: Any = field(default=None, repr=False, compare=False)  # kept here by engine.aten

    @property
    def main_step(self) -> Step | None:
        """The step that is marked as main; failing that the last with an iterator, or with a kernel."""
        ranked = [step for step in reversed(self.steps) if step.stages or step.job]
        return max(ranked, key=lambda step: (step.is_main, bool(step.stages)), default=None)


class Trace(Interceptor):
    def __init__(self, first_storage_id: int = 0) -> None:
        self.calls: list[OpCall] = []
        self.position: Any = None
        self.in_backward = False
        self.current: OpCall | None = None
        self.on_tensor: Callable[[Tensor, TensorInfo], None] | None = None  # sees arguments and results
        self.storages_with_grad: set[int] = set()  # for a prediction, whose tensors have no history
        self._labels: dict[int, tuple[weakref.ref[Tensor], str]] = {}
        self._storage_ids: weakref.WeakKeyDictionary[Storage, int] = weakref.WeakKeyDictionary()
        self._next_storage_id = count(first_storage_id)

    def warned(self, message: str) -> None:
        if self.current:
            self.current.warnings.append(message)

    def label(self, tensor: Tensor, label: str) -> None:
        """Call `tensor` by this name in the plans that follow."""
        self._labels[id(tensor)] = weakref.ref(tensor), label

    def label_of(self, tensor: Tensor, default: str) -> str:
        known = self._labels.get(id(tensor))
        return known[1] if known and known[0]() is tensor else default

    def tell_apart(self, tensors: Iterable[Tensor]) -> None:
        """Number different tensors that have one label, as the operands of `ones(3) + ones(3)` do."""
        namesakes: dict[str, dict[int, Tensor]] = {}
        for tensor in tensors:
            namesakes.setdefault(self.label_of(tensor, ""), {})[id(tensor)] = tensor
        for label, group in namesakes.items():
            for number, tensor in enumerate(group.values() if label and len(group) > 1 else (), 1):
                self.label(tensor, f"{label}#{number}")

    def storage_id(self, storage: Storage) -> int:
        if storage not in self._storage_ids:
            self._storage_ids[storage] = next(self._next_storage_id)
        return self._storage_ids[storage]

    def number_storage(self, storage: Storage, storage_id: int) -> None:
        self._storage_ids[storage] = storage_id

    def describe(self, value: object, default_label: str) -> Any:
        """`value` with a TensorInfo in place of each tensor."""
        if isinstance(value, Tensor):
            label, storage = self.label_of(value, default_label), value.storage
            identity = self.storage_id(storage)
            histories = (value._history, None if value._base is None else value._base._history)
            has_grad = any(history and history.requires_grad for history in histories)
            place = (value.offset, identity, storage.nbytes, storage.version)
            info = TensorInfo(label, value.meta, *place, has_grad, bool(value._flips))
            if self.on_tensor:
                self.on_tensor(value, info)
            return info
        if isinstance(value, tuple) and any(isinstance(item, Tensor) for item in value):
            return tuple(self.describe(item, f"{default_label}[{k}]") for k, item in enumerate(value))
        return value


@contextmanager
def tracing() -> Iterator[Trace]:
    """Record this thread's op calls. Warnings go into the record, and are not raised."""
    trace = Trace()
    with intercepting(Trace, trace):
        yield trace


def untraced() -> AbstractContextManager[None]:
    return intercepting(Trace, None)


def current_trace() -> Trace | None:
    for interceptor in active.interceptors:
        if isinstance(interceptor, Trace):
            return interceptor
    return None


def running_trace() -> Trace:
    """The trace, for code that runs only under one."""
    trace = current_trace()
    assert trace
    return trace


def label_of(tensor: Tensor, default: str) -> str:
    """The program's name for a tensor, for messages."""
    return trace.label_of(tensor, default) if (trace := current_trace()) else default


def labelled(tensor: Tensor, label: str) -> Tensor:
    """`tensor`, which a trace calls by this name from now on."""
    if trace := current_trace():
        trace.label(tensor, label)
    return tensor


def record(step: Step) -> None:
    if (trace := current_trace()) and trace.current:
        trace.current.steps.append(step)


def note(title: str, detail: str = "", *, skipped: bool = False, source: Source | None = None) -> None:
    """Record a step that has no iterator or kernel. `source` is for one that is always, or never, ATen's."""
    record(Step(title, detail, skipped, source=source))


def warn(message: str, category: type[Warning]) -> None:
    for interceptor in active.interceptors:
        interceptor.warned(message)
    if not ((trace := current_trace()) and trace.current):
        warnings.warn(message, category, stacklevel=_first_frame_outside_engine())


def _first_frame_outside_engine() -> int:
    from inspect import currentframe

    frame, level = currentframe(), 0
    while frame and frame.f_globals.get("__name__", "").startswith("opscope.engine"):
        frame, level = frame.f_back, level + 1
    return level
