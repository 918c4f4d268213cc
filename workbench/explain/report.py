"""The report behind `explain` and the TUI: a program's calls, each with its steps, stages and schedule."""

import re
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Literal, NamedTuple

from opscope.engine.backends import backend_of
from opscope.engine.backends.jobs import PointwiseJob, Schedule
from opscope.engine.core.device import META, Device
from opscope.engine.core.errors import OpError, suggestion
from opscope.engine.dispatch.launch import steps_of
from opscope.engine.dispatch.trace import OpCall, Step
from opscope.engine.iterator.plan import Operand, Plan, Stage
from opscope.workbench.explain.described import described
from opscope.workbench.explain.findings import findings_of
from opscope.workbench.explain.findings.finding import Finding
from opscope.workbench.explain.tensors import given_operands, operands_of
from opscope.workbench.explain.walk import Walk, walk_of
from opscope.workbench.language import Program, Run, run_program
from opscope.workbench.report import CaseReport, call_plan_json

Outcome = Literal["changed", "unchanged", "skipped", "refused", "event"]

_LIGHT_BYTES = 256 * 2**20
_LIGHT_STEPS = 2**31  # elements or multiply-adds


class Stop(NamedTuple):
    """A place where stepping halts: a stage of an iterator, a step that has none, or a schedule."""

    name: str
    outcome: Outcome
    summary: str
    reasons: tuple[str, ...] = ()
    step: Step | None = None
    plan: Plan | None = None  # after the stage
    before: Plan | None = None
    schedule: Schedule | None = None

    @property
    def key(self) -> tuple[str, str]:
        """What identifies the stop when the program has been edited."""
        return self.step.title if self.step else "", self.name


@dataclass(frozen=True)
class CallReport:
    number: int  # from 1, in the order in which the calls were made
    call: OpCall
    _walks: dict[int, Walk | None] = field(default_factory=dict, compare=False, repr=False)

    @property
    def source(self) -> str:
        """The call as the program wrote it, on one line."""
        return " ".join(self.call.position.text.split()) if self.call.position else self.call.spelling

    @property
    def main(self) -> Step | None:
        return self.call.main_step

    @property
    def device(self) -> Device | None:
        """Where the call's kernels run, if it has any."""
        return next((step.device for step in self.call.steps if step.device), None)

    @property
    def plan(self) -> Plan | None:
        return self.main.plan if self.main else None

    @property
    def is_one_iterator(self) -> bool:
        """Whether one iterator does all of the call's work, so that its operands are the call's."""
        working = [step for step in self.call.steps if step.stages or step.job]
        if len(working) != 1 or not working[0].stages:
            return False
        read = {op.label for op in working[0].stages[0].plan.inputs if not op.is_number}
        return read <= {operand.label for operand in self.given}

    @property
    def operands(self) -> tuple[Operand, ...]:
        if self.main and self.is_one_iterator:
            return self.main.stages[-1].plan.operands
        return operands_of(self.call)

    @property
    def given(self) -> list[Operand]:
        """The tensors that the program passed, each once and as they were before the call."""
        return given_operands(self.call)

    @cached_property
    def findings(self) -> list[Finding]:
        return findings_of(self.call)

    @cached_property
    def stops(self) -> tuple[Stop, ...]:
        """Everything that happened, in order. There is at least one stop, and a refusal is the last."""
        stops = [stop for step in self.call.steps for stop in stops_of_step(step)]
        if (error := self.call.error) and not (stops and stops[-1].outcome == "refused"):
            stops.append(Stop(f"checks in {self.call.op.name}", "refused", str(error)))
        return tuple(stops) or (Stop(self.call.spelling, "event", self.idle_reason),)

    @property
    def idle_reason(self) -> str:
        """Why a call has no steps."""
        inputs = {operand.storage_id for operand in self.given}
        if any(result.storage_id in inputs for result in self.call.results):
            return "no iterator and no kernel: the result is a view of the same storage"
        return "no iterator and no kernel: nothing is computed"

    def walk(self, step: Step | None = None) -> Walk | None:
        """How a step (by default the main one) moves through memory."""
        step = step if step and (step.plan or step.job) else self.main
        if id(step) not in self._walks:
            self._walks[id(step)] = walk_of(self.call, step, schedule_of(step) if step else None)
        return self._walks[id(step)]

    def to_json(self) -> dict[str, Any]:
        facts = {"number": self.number, "op": self.call.spelling, "source": self.source}
        return described(self.call).to_json() | facts | {"backward": self.call.is_backward}


@dataclass(frozen=True)
class Explanation:
    program: Program
    device: str
    run: Run
    calls: tuple[CallReport, ...]
    selected: CallReport | None

    @cached_property
    def storage_bytes(self) -> int:
        """The memory that a run would allocate in all."""
        results = (info for report in self.calls for info in report.call.results)
        return sum({info.storage_id: info.storage_bytes for info in results}.values())

    @cached_property
    def most_steps(self) -> int:
        """The work of the longest kernel. A product or an expanded tensor has much, in little memory."""
        jobs = (step.job for report in self.calls for step in report.call.steps)
        return max((steps_of(job) for job in jobs if job), default=0)

    @property
    def is_heavy(self) -> bool:
        """Whether to run it only on request."""
        return self.storage_bytes > _LIGHT_BYTES or self.most_steps > _LIGHT_STEPS

    def choose(self, choice: int | str) -> "Explanation":
        """Select a call by its number (negative from the end), or the last call of an op by its name."""
        return replace(self, selected=_find_call(self.calls, str(choice)))

    def to_json(self) -> dict[str, Any]:
        """The case report with the selected call's plan, its stages, and what follows from them."""
        case, chosen = CaseReport.of(self.run).to_json(), self.selected
        main, steps = (chosen.main, chosen.call.steps) if chosen else (None, [])
        return case | {
            "plan": call_plan_json(chosen.call) if chosen and not chosen.call.error else None,
            "stages": [stage_json(stage) for stage in main.stages] if main else [],
            "call": chosen.number if chosen else None,
            "calls": [call.to_json() for call in self.calls],
            "steps": [_step_json(step) for step in steps],
            "findings": [finding.to_json() for finding in chosen.findings] if chosen else [],
        }


def explain(program: Program, device: str = "cpu", setup: Program | None = None) -> Explanation:
    """Plan a program without data. Its errors are in the report, and are not raised."""
    run = run_program(program, device=device, plan_only=True, setup=setup)
    calls = tuple(CallReport(number, call) for number, call in enumerate(run.calls, 1))
    main = run.main_call
    if run.error and not (main and main.error):
        main = None  # the program broke off elsewhere, so the call that it is about was never made
    selected = next((report for report in calls if report.call is main), None)
    return Explanation(program, device, run, calls, selected)


def schedule_of(step: Step) -> Schedule | None:
    if not (step.job and step.device) or step.device is META:
        return None
    schedule = backend_of(step.device).schedule(step.job, step.device)
    if not (isinstance(step.job, PointwiseJob) and step.plan):
        return schedule
    # A back end numbers the inputs that are in memory, and here they have the program's names.
    walked = [op for op in step.plan.inputs if op.meta and op.meta.device is step.device and not op.is_number]
    names = {f"input {k}": str(op) for k, op in enumerate(walked) if len(walked) == len(step.job.nest.inputs)}

    def named(words: str) -> str:
        return re.sub(r"input \d+", lambda match: names.get(match[0], match[0]), words)

    return replace(schedule, facts=tuple((named(name), named(fact)) for name, fact in schedule.facts))


def stops_of_step(step: Step) -> list[Stop]:
    stops, before = [], None
    if step.detail or not (step.stages or step.job):
        stops.append(Stop(step.title, "skipped" if step.skipped else "event", step.detail, step=step))
    for stage in step.stages:
        stops.append(Stop(stage.name, stage.outcome, stage.summary, stage.reasons, step, stage.plan, before))
        before = stage.plan
    if schedule := schedule_of(step):
        stops.append(Stop("schedule", "event", schedule.kernel, (), step, before, before, schedule))
    return stops


def _find_call(calls: tuple[CallReport, ...], choice: str) -> CallReport:
    if not calls:
        raise OpError("syntax", "the program makes no op call")
    if choice.removeprefix("-").isdecimal():
        number = int(choice)
        if not 1 <= abs(number) <= len(calls):
            raise OpError("syntax", f"there is no call {number}: the calls are numbered 1 to {len(calls)}")
        return calls[number - (number > 0)]
    named = {name: report for report in calls for name in (report.call.op.name, report.call.spelling)}
    if choice not in named:
        hint = suggestion(choice, named) or "; --calls lists them"
        raise OpError("syntax", f"the program makes no call of `{choice}`{hint}")
    return named[choice]


def stage_json(stage: Stage) -> dict[str, Any]:
    plan = stage.plan
    operands = [
        {"label": op.label, "role": op.role, "dtype": op.dtype and op.dtype.name, "strides": op.stride_bytes}
        for op in plan.operands
    ]
    return {
        "name": stage.name,
        "outcome": stage.outcome,
        "summary": stage.summary,
        "reasons": stage.reasons,
        "shape": None if plan.broadcast_shape is None else plan.shape,
        "dims": None if plan.broadcast_shape is None else plan.dims,
        "operands": operands,
    }


def _step_json(step: Step) -> dict[str, Any]:
    schedule = schedule_of(step)
    return {
        "title": step.title,
        "detail": step.detail,
        "skipped": step.skipped,
        "stages": [stage_json(stage) for stage in step.stages],
        "schedule": schedule
        and {"kernel": schedule.kernel, "workers": schedule.workers, "facts": dict(schedule.facts)},
    }
