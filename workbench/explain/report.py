"""The report behind `explain` and the TUI: a program's calls, each with its steps, stages and schedule."""

import re
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Literal, NamedTuple

from opscope.engine.aten.cuda import launch_of
from opscope.engine.aten.predicting import Prediction, predict, refusal_source
from opscope.engine.backends import backend_of
from opscope.engine.backends.jobs import PointwiseJob, Schedule
from opscope.engine.core.device import META, Device
from opscope.engine.core.errors import UsageError, suggestion
from opscope.engine.core.words import byte_size
from opscope.engine.dispatch.launch import steps_of
from opscope.engine.dispatch.trace import OpCall, Source, Step
from opscope.engine.iterator.plan import Operand, Plan, Stage, listed
from opscope.workbench.explain.described import described
from opscope.workbench.explain.findings import findings_of
from opscope.workbench.explain.findings.finding import Finding
from opscope.workbench.explain.sources import SourcedSteps, sourced_steps
from opscope.workbench.explain.strides import StrideNote, source_of, stride_notes
from opscope.workbench.explain.tensors import given_operands, layout_name, operands_of
from opscope.workbench.explain.walk import Walk, walk_of
from opscope.workbench.language import Program, Run, run_program
from opscope.workbench.report import CaseReport, call_plan_json, iterators_json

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
    source: Source | None = None  # whose it is, on the first stop of each step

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
        return source_of(self.call)

    @property
    def prediction(self) -> Prediction:
        return predict(self.call)

    @cached_property
    def steps(self) -> SourcedSteps:
        return sourced_steps(self.call)

    @property
    def refusal_source(self) -> Source | None:
        return refusal_source(self.call.error, self.call) if self.call.error else None

    @cached_property
    def shown(self) -> Step | None:
        """The iterator whose stages to show: ATen's or, where none is known, the engine's only one."""
        own = next(
            (x for x, y in zip(self.steps.engine, self.call.steps, strict=True) if y is self.main), None
        )
        if own and own.stages and (not own.plan or (self.prediction.unknown and self.is_one_iterator)):
            return own
        return self.steps.featured

    @property
    def shows_own_operands(self) -> bool:
        """Whether the operands of that iterator are the call's."""
        return self.is_one_iterator and bool(
            self.shown and self.main and self.shown.stages == self.main.stages
        )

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
        """ATen's steps, then the engine's. There is at least one stop, and a refusal is the last."""
        stops = []
        for step in self.steps.aten:
            is_aside = step is not self.shown and step.purpose != "loop" and step.plan
            stops += [_as_one_stop(step)] if is_aside else stops_of_step(step)
        for step in self.steps.engine:
            stops += [stop for stop in stops_of_step(step) if step.source == "engine" or stop.schedule]
        stops.sort(key=lambda stop: stop.outcome == "refused")
        if (error := self.call.error) and not (stops and stops[-1].outcome == "refused"):
            stops.append(
                Stop(f"checks in {self.call.op.name}", "refused", str(error), source=self.refusal_source)
            )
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
    is_chosen: bool = False  # the user asked for that call, and not for what the program gives

    @cached_property
    def stride_notes(self) -> list[StrideNote]:
        return (
            stride_notes(self.run, self.selected.call, with_value=not self.is_chosen) if self.selected else []
        )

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
        return replace(self, selected=_find_call(self.calls, str(choice)), is_chosen=True)

    def to_json(self) -> dict[str, Any]:
        """The case report with the selected call's plan, its stages, and what follows from them."""
        case, chosen = CaseReport.of(self.run).to_json(), self.selected
        main, steps = (chosen.main, chosen.steps) if chosen else (None, SourcedSteps((), (), None))
        if chosen and self.is_chosen:
            case |= iterators_json([] if chosen.call.error else [chosen.call])
        return case | {
            "plan": call_plan_json(chosen.call) if chosen and not chosen.call.error else None,
            "stages": [stage_json(stage) for stage in main.stages] if main else [],
            "call": chosen.number if chosen else None,
            "calls": [call.to_json() for call in self.calls],
            "steps": [_step_json(step) for step in steps.engine],
            "aten_steps": [_aten_step_json(step) for step in steps.aten],
            "strides": [note.to_json() for note in self.stride_notes],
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
        name, words = step_words(step)
        stops.append(Stop(name, "skipped" if step.skipped else "event", words, step=step))
    for stage in step.stages:
        stops.append(Stop(stage.name, stage.outcome, stage.summary, stage.reasons, step, stage.plan, before))
        before = stage.plan
    if schedule := schedule_of(step):
        stops.append(Stop("schedule", "event", schedule.kernel, (), step, before, before, schedule, "engine"))
    return [stop._replace(source=stop.source or step.source) for stop in stops[:1]] + stops[1:]


def _as_one_stop(step: Step) -> Stop:
    name, words = step_words(step)
    return Stop(name, "event", words, (), step, step.plan, step.plan, source=step.source)


def step_words(step: Step) -> tuple[str, str]:
    """A name for a step, and what it does. ATen's are named by their purpose."""
    name, words, plan = step.title, step.detail, step.plan
    if step.source == "predicted" and plan and not step.job:
        written = listed(plan.outputs) if plan.outputs else ""
        if step.purpose in ("copy", "cast"):
            (source,), target = plan.inputs, plan.outputs[0].meta
            assert source.meta and target
            before, after = (
                str(x.dtype) if step.purpose == "cast" else layout_name(x) for x in (source.meta, target)
            )
            name = f"hidden {step.purpose}"
            words = f"{source} ({before}) goes to {written} ({after}, {byte_size(target.extent_bytes)})"
            words += ", by a routine that needs no iterator" * (not step.is_built)
        elif not words:
            read = [f"the copy of {op}" if op.temporary and not op.is_number else op for op in plan.inputs]
            is_new = step.inside and step.stages[0].plan.operands[0].meta is None
            phrases = [f"reads {listed(read)}"] if read else []
            if written and not is_new:
                phrases.append(f"{'fills' if step.purpose == 'fill' else 'writes'} {written}")
            words = "; ".join(phrases)
    return name, words + f", {step.times:,} times over" * (step.times > 1)


def _find_call(calls: tuple[CallReport, ...], choice: str) -> CallReport:
    if not calls:
        raise UsageError("the program makes no op call")
    if choice.removeprefix("-").isdecimal():
        number = int(choice)
        if not 1 <= abs(number) <= len(calls):
            raise UsageError(f"there is no call {number}: the calls are numbered 1 to {len(calls)}")
        return calls[number - (number > 0)]
    named = {name: report for report in calls for name in (report.call.op.name, report.call.spelling)}
    if choice not in named:
        hint = suggestion(choice, named) or "; --calls lists them"
        raise UsageError(f"the program makes no call of `{choice}`{hint}")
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
        "source": step.source,
        "detail": step.detail,
        "skipped": step.skipped,
        "stages": [stage_json(stage) for stage in step.stages],
        "schedule": schedule
        and {"kernel": schedule.kernel, "workers": schedule.workers, "facts": dict(schedule.facts)},
    }


def _aten_step_json(step: Step) -> dict[str, Any]:
    launch = launch_of(step)
    labels = launch and {key: [op.label for op in getattr(launch, key)] for key in ("casts", "misaligned")}
    return {
        "title": step.title,
        "source": step.source,
        "purpose": step.purpose if step.stages or step.purpose == "kernel" else None,
        "inside": step.inside,
        "count": step.times,
        "detail": step_words(step)[1],
        "skipped": step.skipped,
        "stages": [stage_json(stage) for stage in step.stages],
        "launch": launch and launch._asdict() | (labels or {}) | {"confirmed_on_gpu": False},
    }
