"""What a trace says: where the time goes, which copies are hidden, and whether the planner agrees."""

from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from math import prod
from typing import Any, Literal, TypeVar

from opscope.engine.core.errors import OpError, suggestion
from opscope.engine.dispatch.aten_names import public_name
from opscope.engine.dispatch.registry import SPELLINGS
from opscope.engine.dispatch.traits import Trait
from opscope.workbench.calls import Phase, TensorSpec
from opscope.workbench.trace.file import FORMAT
from opscope.workbench.trace.observations import HiddenCopy, Trace, TracedCall
from opscope.workbench.trace.planning import PlannedIterator, predicted, replanned

_MEANT_TO_COPY = ("repeat_interleave", "pad", "fft_fftshift", "fft_ifftshift")  # their result is that copy

Json = dict[str, Any]
Key = TypeVar("Key", bound=Hashable)


@dataclass(frozen=True, eq=False)
class CallSummary:
    """The like calls from one place. Its properties are the keys of its JSON."""

    number: int  # from 1, in the order of first appearance
    traced: TracedCall = field(repr=False)
    is_observed: bool = field(repr=False)

    def __repr__(self) -> str:
        return f"<call {self.number}: {self.op} × {self.count:,} at {self.file}:{self.line}>"

    @property
    def op(self) -> str:
        return self.traced.call.op.rpartition("::")[2]

    @property
    def file(self) -> str | None:
        return self.traced.call.site.file or None

    @property
    def line(self) -> int | None:
        return self.traced.call.site.line or None

    @property
    def module(self) -> str | None:
        return self.traced.call.site.module

    @property
    def phase(self) -> Phase:
        return self.traced.call.site.phase

    @property
    def count(self) -> int:
        return self.traced.count

    @property
    def seconds(self) -> float:
        return self.traced.seconds

    @property
    def operands(self) -> dict[str, TensorSpec]:
        return self.traced.call.operands

    @cached_property
    def iterators(self) -> list[PlannedIterator]:
        """Those that were built. One that ATen refused is among the `attempts`."""
        return [x for x in self.attempts if not x.observed or x.is_compared]

    @cached_property
    def attempts(self) -> list[PlannedIterator]:
        if self.is_observed:
            return list(map(replanned, self.traced.iterators))
        return predicted(self.traced.call) if self.traced.is_described and not self.traced.error else []

    @property
    def written_op(self) -> str:
        """The op that the source called, such as `linear`, of which this call may be one part."""
        return self.traced.outer[0] if self.traced.outer else self.traced.call.op

    @cached_property
    def copies(self) -> tuple[HiddenCopy, ...]:
        """Those inside the call, or the call itself if it is a copy that nobody wrote, as `reshape` makes."""
        return (self._as_copy,) if self._as_copy else self.traced.copies

    @property
    def copy_seconds(self) -> float:
        return self.seconds if self._as_copy else self.traced.copy_seconds

    @cached_property
    def _as_copy(self) -> HiddenCopy | None:
        call = self.traced.call
        if (
            not _converts(call.op)
            or _converts(self.written_op)
            or self.written_op in _MEANT_TO_COPY
            or not call.results
        ):
            return None
        source, target = next(iter(call.operands.values())), call.results[0]
        if prod(target.shape) < 2 or target.storage == source.storage:
            return None
        return HiddenCopy((*self.traced.outer[1:], call.op), 1, target.shape, "", source, target)

    def site_json(self) -> Json:
        return {key: getattr(self, key) for key in ("op", "file", "line", "module", "phase")}

    def to_json(self) -> Json:
        traced = self.traced
        file, line = traced.caller
        return {
            "number": self.number,
            **traced.call.to_json(),
            "name": traced.call.op + f".{traced.overload}" * bool(traced.overload),
            "inside": list(traced.outer),
            "node": traced.call.site.node or None,
            "caller": {"file": file, "line": line} if file else None,
            "setup": traced.is_setup,
            "count": self.count,
            "seconds": self.seconds,
            "first_seconds": traced.first_seconds,
            "least_seconds": traced.least_seconds,
            "varies": traced.varies,
            "error": traced.error or None,
            "iterators": [iterator.to_json() for iterator in self.iterators],
            "iterators_dropped": traced.iterators_dropped,
            "inner_calls": [list(path) for path in traced.inner_calls],
            "copies": [_copy_json(copy) for copy in self.copies],
            "copy_seconds": self.copy_seconds,
        }


def _converts(op: str) -> bool:
    return op in SPELLINGS and SPELLINGS[op].has(Trait.CONVERTS)


def _copy_json(copy: HiddenCopy) -> Json:
    return {
        "cast": copy.is_cast,
        "inside": list(copy.path),
        "count": copy.count,
        "shape": list(copy.shape),
        "operand": copy.label or None,
        "source": copy.source and copy.source.to_json(),
        "target": copy.target and copy.target.to_json(),
    }


@dataclass(frozen=True)
class Group:
    """Calls that a report shows as one."""

    calls: Sequence[CallSummary]

    @cached_property
    def seconds(self) -> float:
        return sum(call.seconds for call in self.calls)

    @property
    def count(self) -> int:
        return sum(call.count for call in self.calls)

    @property
    def costliest(self) -> CallSummary:
        return max(self.calls, key=lambda call: call.seconds)

    def split(self, key: Callable[[CallSummary], Key]) -> list[tuple[Key, "Group"]]:
        """The costliest first."""
        groups: defaultdict[Key, list[CallSummary]] = defaultdict(list)
        for call in self.calls:
            groups[key(call)].append(call)
        return sorted(
            ((key, Group(calls)) for key, calls in groups.items()), key=lambda pair: -pair[1].seconds
        )


@dataclass(frozen=True)
class Finding:
    """The hidden copies of one op on one line. Its site is that of the call which loses most."""

    code: Literal["hidden-copy", "hidden-cast"]
    op: str
    file: str | None
    line: int | None
    module: str | None
    phase: Phase
    seconds_lost: float
    count: int
    call: CallSummary
    chief: HiddenCopy  # the kind that moves most
    chief_count: int
    remedy: None = None

    def to_json(self) -> Json:
        numbers = {"seconds_lost": self.seconds_lost, "count": self.count, "call": self.call.number}
        return {
            **self.call.site_json(),
            "code": self.code,
            **numbers,
            "setup": self.call.traced.is_setup,
            "remedy": self.remedy,
        }


def findings_in(calls: Iterable[CallSummary]) -> list[Finding]:
    """Worst first."""
    findings = []
    copying = Group([call for call in calls if call.copies])
    for (is_cast, *_), group in copying.split(
        lambda x: (_largest(x.copies).is_cast, x.written_op, x.file, x.line, x.phase, x.traced.is_setup)
    ):
        worst = max(group.calls, key=lambda call: call.copy_seconds)
        seconds = sum(call.copy_seconds for call in group.calls)
        counts: Counter[HiddenCopy] = Counter()
        for call in group.calls:
            for copy in call.copies:
                counts[_kind_of(copy)] += call.count * copy.count
        chief = max(counts, key=lambda copy: counts[copy] * prod(copy.shape))
        code: Any = "hidden-cast" if is_cast else "hidden-copy"
        numbers: Json = {"seconds_lost": seconds, "count": counts.total(), "chief_count": counts[chief]}
        findings.append(Finding(code, call=worst, chief=chief, **worst.site_json() | numbers))
    return sorted(findings, key=lambda finding: -finding.seconds_lost)


def _kind_of(copy: HiddenCopy) -> HiddenCopy:
    """Without what differs from one like copy to the next."""
    source, target = (x and x._replace(offset=0, storage=0) for x in (copy.source, copy.target))
    return replace(copy, count=1, source=source, target=target)


def _largest(copies: Iterable[HiddenCopy]) -> HiddenCopy:
    return max(copies, key=lambda copy: copy.count * prod(copy.shape))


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
        if self.is_led_by_step:
            return findings_in(self.step.calls) + findings_in(self.setup.calls)
        return findings_in(self.calls)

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
        return [(call, iterator) for call, iterator in self.compared if iterator.difference]

    def choose(self, choice: str) -> CallSummary:
        """A call by its number (negative from the end), or the costliest of an op by its name."""
        if not (calls := self.calls):
            raise OpError("syntax", "the trace holds no call")
        if choice.removeprefix("-").isdecimal():
            if not 1 <= abs(number := int(choice[:20])) <= len(calls):
                raise OpError(
                    "syntax", f"there is no call {choice}: the calls are numbered 1 to {len(calls)}"
                )
            return calls[number - (number > 0)]
        public = {op: public_name(op) for op in {call.traced.call.op for call in calls}}
        for names in (
            lambda x: (x.op, x.traced.call.op),
            lambda x: (public[x.traced.call.op], *x.traced.outer),
        ):
            if named := [call for call in calls if choice in names(call)]:
                return Group(named).costliest
        hint = suggestion(choice, {call.op for call in calls}) or "; --calls lists them"
        raise OpError("syntax", f"the trace holds no call of `{choice}`{hint}")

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
        }
