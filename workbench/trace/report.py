"""What a trace says: where the time goes, what is lost, and whether the planner agrees."""

from dataclasses import dataclass
from functools import cached_property

from opscope.engine.core.errors import UsageError, suggestion
from opscope.engine.dispatch.aten_names import public_name
from opscope.workbench.trace.engine_report import EngineReport
from opscope.workbench.trace.file import FORMAT
from opscope.workbench.trace.findings.causes import likeness
from opscope.workbench.trace.findings.lineage import Lineage
from opscope.workbench.trace.findings.losses import Loss, losses_in
from opscope.workbench.trace.findings.ranking import Finding, ranked
from opscope.workbench.trace.numerics.report import NumericsReport
from opscope.workbench.trace.observations import Trace
from opscope.workbench.trace.planning import PlannedIterator, replanned
from opscope.workbench.trace.summaries import CallSummary, Group, Json


@dataclass(frozen=True)
class TraceReport:
    trace: Trace
    file: str | None = None  # where it is saved

    @property
    def is_observed(self) -> bool:
        return not self.trace.conditions.unobserved

    @cached_property
    def calls(self) -> list[CallSummary]:
        return [CallSummary(k, traced, self.is_observed) for k, traced in enumerate(self.trace.calls, 1)]

    @cached_property
    def step(self) -> Group:
        return Group([call for call in self.calls if not call.traced.is_setup])

    @cached_property
    def setup(self) -> Group:
        return Group([call for call in self.calls if call.traced.is_setup])

    @cached_property
    def findings(self) -> list[Finding]:
        calls, lineage, setup = self.calls, self.lineage, self.setup
        trials = {
            (likeness(calls[x.call - 1]), x.change): x for x in self.trace.trials if 0 < x.call <= len(calls)
        }
        found = ranked(self.leading_losses, lineage, trials, self.leading.seconds, leads=True)
        if self.is_led_by_step:
            losses = losses_in(setup.calls, lineage, self.step.seconds + setup.seconds)
            found += ranked(losses, lineage, trials, setup.seconds, leads=False)
        return found

    @cached_property
    def leading(self) -> Group:
        """The calls that the report is about."""
        return self.step if self.is_led_by_step else Group(self.calls)

    @cached_property
    def leading_losses(self) -> list[Loss]:
        return losses_in(self.leading.calls, self.lineage, self.leading.seconds)

    @cached_property
    def lineage(self) -> Lineage:
        return Lineage(self.calls)

    @cached_property
    def numerics(self) -> NumericsReport | None:
        return NumericsReport(self.trace.numerics, self.calls) if self.trace.numerics else None

    @cached_property
    def is_led_by_step(self) -> bool:
        """With no model, a script may be all about a call that it makes once."""
        has_model = any(call.module or call.phase == "optimiser" for call in self.step.calls)
        return has_model or self.step.seconds > self.setup.seconds

    @cached_property
    def compared(self) -> list[tuple[CallSummary, PlannedIterator]]:
        """Each observed iterator, with the planner's opinion of it."""
        return [(call, x) for call in self.calls for x in call.iterators] if self.is_observed else []

    @property
    def mismatches(self) -> list[tuple[CallSummary, PlannedIterator]]:
        seen = ((call, replanned(x)) for call in self.calls for x in call.traced.iterators)
        return [(call, x) for call, x in seen if x.difference and x.is_compared] if self.is_observed else []

    @property
    def engine(self) -> EngineReport[CallSummary] | None:
        return EngineReport(self.calls) if self.trace.conditions.against_engine else None

    def choose(self, choice: str) -> CallSummary:
        """A call by its number (negative from the end), or the costliest of an op by its name."""
        if not (calls := self.calls):
            raise UsageError("the trace holds no call")
        if choice.removeprefix("-").isdecimal():
            if not 1 <= abs(number := int(choice[:20])) <= len(calls):
                raise UsageError(f"there is no call {choice}: the calls are numbered 1 to {len(calls)}")
            return calls[number - (number > 0)]
        public = {op: public_name(op) for op in {call.traced.call.op for call in calls}}
        for names in (
            lambda x: (x.op, x.traced.call.op),
            lambda x: (public[x.traced.call.op], *x.traced.outer),
        ):
            if named := [call for call in calls if choice in names(call)]:
                return Group(named).costliest
        hint = suggestion(choice, {call.op for call in calls}) or "; --calls lists them"
        raise UsageError(f"the trace holds no call of `{choice}`{hint}")

    def to_json(self) -> Json:
        trace, conditions = self.trace, self.trace.conditions
        return {
            "format": FORMAT,
            "file": self.file,
            "script": {"command": trace.command, "status": trace.ending.status, "ending": str(trace.ending)},
            "torch": conditions.torch or None,
            "stand_ins": list(conditions.stand_ins),
            "summary": {
                "calls": self.step.count + self.setup.count,
                "distinct": len(self.calls),
                "run_seconds": trace.seconds,
                "step_seconds": self.step.seconds,
                "setup_seconds": self.setup.seconds,
                "calls_without_operands": sum(x.count for x in trace.calls if not x.is_described),
            },
            "planner": {
                "source": "observed" if self.is_observed else "predicted",
                "reason": conditions.unobserved or None,
                "compared": len(self.compared),
                "mismatches": [
                    {**call.site_json(), "call": call.number, "difference": iterator.difference}
                    for call, iterator in self.mismatches
                ],
            },
            "calls": [call.to_json() for call in self.calls],
            "findings": [finding.to_json() for finding in self.findings],
            **({"numerics": self.numerics.to_json()} if self.numerics else {}),
            **({"engine": self.engine.to_json()} if self.engine else {}),
        }
