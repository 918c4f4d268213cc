"""The kernels that `engine.compile` makes of a program's last statement. No data is touched."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from math import prod
from typing import Any, NamedTuple

from opscope.engine.backends import backend_of
from opscope.engine.backends.jobs import Job, ProductJob
from opscope.engine.core.device import META, Device
from opscope.engine.core.errors import OpError
from opscope.engine.core.modes import assigned, modes
from opscope.engine.core.tensor import Tensor
from opscope.engine.dispatch.calls import tensors_in
from opscope.engine.dispatch.interceptors import BoundCall, Interceptor, intercepting
from opscope.engine.dispatch.trace import OpCall, Step, current_trace
from opscope.engine.dispatch.traits import Trait
from opscope.engine.fusion.running import Fused
from opscope.engine.fusion.waiting import Queue
from opscope.workbench.explain.kernels import Listing, step_listings
from opscope.workbench.language import Call, Program, ProgramError, run_program
from opscope.workbench.language.running import preamble_length
from opscope.workbench.language.source import Span
from opscope.workbench.report import Json


class Group(NamedTuple):
    """One kernel."""

    ops: tuple[str, ...]  # the calls whose work it does, or a part of it
    job: Job
    device: Device
    is_fusible: bool

    @property
    def kernel(self) -> str:
        return backend_of(self.device).schedule(self.job, self.device).kernel

    @property
    def moved_bytes(self) -> int | None:
        return _moved_bytes(self.job) if self.is_fusible else None

    def to_json(self) -> Json:
        return {
            "ops": self.ops,
            "kernel": self.kernel,
            "fusible": self.is_fusible,
            "bytes": self.moved_bytes,
        }


class Fusion(NamedTuple):
    statement: str
    groups: list[Group]  # in the order that they run
    unfused: list[Job]  # what the same calls launch one by one
    error: ProgramError | None = None  # what stopped the planning

    @property
    def traffic_bytes(self) -> tuple[int, int]:
        """What the fusible kernels read and write: unfused, and fused."""
        others = sum(_moved_bytes(group.job) for group in self.groups if not group.is_fusible)
        return sum(map(_moved_bytes, self.unfused)) - others, sum(
            group.moved_bytes or 0 for group in self.groups
        )

    def listings(self, form: str) -> list[Listing]:
        steps = [Step(", ".join(group.ops), job=group.job, device=group.device) for group in self.groups]
        if not steps:
            raise OpError("unsupported", f"`{self.statement}` launches no kernel")
        return step_listings(steps, form)

    def to_json(self) -> Json | None:
        apart, fused = self.traffic_bytes
        return (
            None
            if self.error
            else {
                "statement": self.statement,
                "groups": [group.to_json() for group in self.groups],
                "unfused_kernels": len(self.unfused),
                "unfused_bytes": apart,
                "bytes": fused,
            }
        )


def fusion_of(program: Program, device: Device | str = "cpu") -> Fusion:
    """As in `bench`, the earlier statements and the factories only make operands."""
    if not program.statements:
        return Fusion("", [], [])
    span, watcher = program.span(program.statements[preamble_length(program)]), _Watcher()

    def is_set_up(place: Span) -> bool:
        return (place.line, place.column) < (span.line, span.column)

    def hook(call: Call) -> Any:
        if is_set_up(call.span):
            return call.run()
        if modes.queue is None:
            stack.enter_context(Queue(watcher.ran))
        if call.has(Trait.CREATES):
            with assigned(modes, "queue", None):
                return call.run()
        with intercepting(_Watcher, watcher):
            return call.run()

    with ExitStack() as stack:
        run = run_program(program, device, plan_only=True, hook=hook)
    calls = run_program(program, device, plan_only=True).calls
    timed = [call for call in calls if not is_set_up(call.position)]
    timed = [call for call in timed if call.is_backward or not call.op.has(Trait.CREATES)]
    unfused = [step.job for call in timed for step in call.steps if step.job]
    return Fusion(" ".join(span.text.split()), [*_groups(watcher.ran, run.trace.calls)], unfused, run.error)


class _Watcher(Interceptor):
    """With no data, a kernel that is not fused asks for no address. This asks in its place."""

    def __init__(self) -> None:
        self.ran: list[Any] = []  # what the queue launches, and the steps of other kernels
        self._seen: set[int] = set()  # jobs

    def deferred(self, kernel: Any, operands: Sequence[Tensor], scalars: Sequence[object]) -> None:
        self._seen.add(id(kernel.job))

    def run(self, call: BoundCall, proceed: Callable[[], Any]) -> Any:
        trace = current_trace()  # some ops make calls that they keep out of it
        steps = trace.current.steps if trace and trace.current else []
        first, result = len(steps), proceed()
        if others := [step for step in steps[first:] if step.job and id(step.job) not in self._seen]:
            for tensor in tensors_in([*call.arguments.values(), call.out]):
                tensor.data_ptr()
            self._seen.update(id(step.job) for step in others)
            self.ran += others
        return result


def _groups(ran: Sequence[Fused | Step], calls: Sequence[OpCall]) -> Iterator[Group]:
    owners = {id(step.job): (call, step) for call in calls for step in call.steps}
    for launch in ran:
        job, members = (launch.job, ()) if isinstance(launch, Step) else (launch.kernel.job, launch.members)
        found = [owners[id(member)] for member in members or [job] if id(member) in owners]
        device = next((step.device for _, step in found), None)
        if job and device and device is not META:
            yield Group(
                tuple({id(call): call.spelling for call, _ in found}.values()), job, device, bool(members)
            )


def _moved_bytes(job: Job) -> int:
    if isinstance(job, ProductJob):
        return 0
    return sum(
        x.dtype.itemsize
        * prod(size for size, step in zip(job.nest.shape, x.stride_bytes, strict=True) if step)
        for x in job.nest.operands
        if not x.is_index
    )
