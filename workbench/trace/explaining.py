"""One call of a trace, to be stepped through."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

from opscope.engine.core.device import CPU, Device
from opscope.engine.dispatch.trace import Step
from opscope.workbench.explain.report import Stop, stage_json, stops_of_step
from opscope.workbench.trace.findings.ranking import Finding
from opscope.workbench.trace.planning import PlannedIterator, on_device, predicted
from opscope.workbench.trace.report import TraceReport
from opscope.workbench.trace.summaries import CallSummary


@dataclass(frozen=True)
class CallExplanation:
    report: TraceReport
    call: CallSummary
    device: Device | None = None  # another than the one on which it ran

    @cached_property
    def iterators(self) -> list[PlannedIterator]:
        if self.device is None:
            return self.call.attempts
        if self.report.is_observed:
            return on_device(self.call.traced.iterators, self.device)
        return predicted(self.call.traced.call, self.device) if self.call.attempts else []

    @property
    def findings(self) -> list[Finding]:
        return [finding for finding in self.report.findings if finding.call is self.call]

    @property
    def stops(self) -> list[Stop]:
        stops = []
        for position, iterator in enumerate(self.iterators, 1):
            inside = f", in `{' › '.join(iterator.inside)}`" * bool(iterator.inside)
            stops.append(
                Stop(f"iterator {position} of {len(self.iterators)}", "event", iterator.source + inside)
            )
            stops += stops_of(iterator)
        return stops

    def to_json(self) -> dict[str, Any]:
        """The call, with the stages of each iterator."""
        iterators = [
            iterator.to_json() | {"stages": [stage_json(stage) for stage in iterator.stages]}
            for iterator in self.iterators
            if iterator.is_compared or (iterator.plan and not iterator.observed)
        ]
        return self.call.to_json() | {
            "device": str(self.device or "") or None,
            "iterators": iterators,
            "findings": [x.to_json() for x in self.findings],
        }


def explain_call(report: TraceReport, choice: str, device: Device) -> CallExplanation:
    """The CPU stands for the device on which the call ran, since it is the default."""
    call = report.choose(choice)
    ran_there = any(spec.device == device for spec in call.operands.values())
    return CallExplanation(report, call, None if device is CPU or ran_there else device)


def stops_of(iterator: PlannedIterator) -> list[Stop]:
    return stops_of_step(Step("", stages=iterator.stages)) if iterator.stages else []
