"""The comparison of two traces."""

from collections import Counter
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

from opscope.engine.core.words import counted
from opscope.workbench.trace.diff.aligning import align
from opscope.workbench.trace.diff.judging import Pair, judge
from opscope.workbench.trace.diff.runs import Event, events_of
from opscope.workbench.trace.file import FORMAT, read_trace
from opscope.workbench.trace.report import Json, TraceReport

SIDES = ("a", "b")
_LEAST_GROWTH = 2


class Parting(NamedTuple):
    """A pair that differs too much, and the calls just before it that only one of the runs makes."""

    pair: Pair
    extras: dict[str, list[Event]]  # by side, in their order

    @property
    def blamed(self) -> tuple[str, Event]:
        """The side and the call. New calls take the blame before the one that merely showed their effect."""
        side = next(
            (
                side
                for side in reversed(SIDES)
                if self.extras[side] and self.pair.parts and not self.pair.has_cause
            ),
            None,
        )
        return (side, self.extras[side][0]) if side else ("b", self.pair.b)


@dataclass
class TraceDiff:
    reports: tuple[TraceReport, TraceReport]

    def __post_init__(self) -> None:
        self.events = dict(zip(SIDES, map(events_of, self.reports), strict=True))
        align(*self.events.values())
        self.pairs = judge(*self.events.values())

    def report_of(self, side: str) -> TraceReport:
        return self.reports[SIDES.index(side)]

    @cached_property
    def partings(self) -> list[Parting]:
        """The first at each site."""
        found: dict[Any, Parting] = {}
        for pair in self.pairs:
            if pair.parts and (site := pair.b.call.traced.call.site) not in found:
                found[site] = _parting(pair)
        return list(found.values())

    @property
    def first(self) -> Parting | None:
        return next(iter(self.partings), None)

    @cached_property
    def worst(self) -> Parting | None:
        pairs = [
            x for x in self.pairs if x.is_measurable and not (x.is_by_chance or x.is_random) and x.a.floats
        ]
        pair = max(pairs, key=lambda x: (x.parts, x.growth), default=None)
        if not pair or pair.growth < _LEAST_GROWTH:
            return None
        return next((x for x in self.partings if x.pair.b.call is pair.b.call), _parting(pair))

    @cached_property
    def random_parting(self) -> Parting | None:
        return next((x for x in self.partings if x.pair.is_random or _has_random_extras(x)), None)

    @cached_property
    def unpaired(self) -> dict[str, list[Event]]:
        """But for casts, copies and constants."""
        return {
            side: [x for x in events if x.is_live and not (x.partner or x.only_moves or x.is_constant)]
            for side, events in self.events.items()
        }

    @cached_property
    def loose_ends(self) -> dict[str, list[Event]]:
        """Unpaired calls whose results reach no call that was compared."""
        ends = {}
        for side, events in self.events.items():
            seen = {x for x in events if x.partner}
            for event in reversed(events):
                seen.update(source for source, _ in event.sources if event in seen)
            ends[side] = [x for x in self.unpaired[side] if x not in seen]
        return ends

    @cached_property
    def not_compared(self) -> list[str]:
        """What leaves the verdict open."""
        if not self.pairs:
            return ["the runs have no call in common: they differ in their ops or their shapes"]
        reasons = []
        for report in self.reports:
            numerics, ending = report.trace.numerics, report.trace.ending
            if numerics and numerics.lacks_later_summaries:
                reasons.append(
                    f"{report.file} has summaries of its first {len(numerics.summaries):,} calls only"
                )
            if ending.status or ending.stopped_by:
                reasons.append(f"the script of {report.file} {ending}")
        ends = [[x for x in self.loose_ends[side] if x.sources] for side in SIDES]
        if all(ends) or any(map(_goes_further, (*ends[0], *ends[1]))):
            counts = " and ".join(
                f"{len(x):,} of {r.file}" for x, r in zip(ends, self.reports, strict=True) if x
            )
            reasons.append(f"some calls have no partner and feed none that has: {counts}")
        return reasons

    @property
    def notes(self) -> list[str]:
        notes = []
        for side, events in self.unpaired.items():
            if events:
                ops = Counter(x.call.op for x in events).most_common(3)
                some = ", ".join(f"`{op}` × {count:,}" for op, count in ops) + ", …" * (
                    len(events) > sum(n for _, n in ops)
                )
                loose = len(self.loose_ends[side])
                unseen = f"; the effect of {loose:,} was not compared" * bool(loose)
                notes.append(
                    f"only {self.report_of(side).file} makes {counted(len(events), 'call')}: {some}{unseen}"
                )
        return notes

    @property
    def verdict(self) -> str:
        return "failed" if self.partings else "inconclusive" if self.not_compared else "passed"

    def to_json(self) -> Json:
        return {
            "format": FORMAT,
            "files": [report.file for report in self.reports],
            "agrees": self.verdict == "passed",
            "verdict": self.verdict,
            "first": self.first and _parting_json(self.first),
            "worst": self.worst and _parting_json(self.worst),
            "partings": list(map(_parting_json, self.partings)),
            "random_streams_differ": self.random_parting is not None,
            "calls_compared": len(self.pairs),
            "differences": [pair.difference for pair in self.pairs],
            "notes": self.notes,
            "not_compared": self.not_compared,
        }


def diff_traces(first: Path, second: Path) -> TraceDiff:
    return TraceDiff(
        (TraceReport(read_trace(first), str(first)), TraceReport(read_trace(second), str(second)))
    )


def _parting(pair: Pair) -> Parting:
    return Parting(pair, {"a": _extras_before(pair.a), "b": _extras_before(pair.b)})


def _extras_before(event: Event) -> list[Event]:
    found: set[Event] = set()
    pending = [event]
    while pending:
        new = {x for x, _ in pending.pop().sources if not x.partner} - found
        found |= new
        pending += new
    return sorted(
        (x for x in found if not (x.only_moves or x.is_constant or x.summary.is_building)),
        key=lambda x: x.position,
    )


def _goes_further(event: Event) -> bool:
    """Whether it takes up where the other run left off. A statistic of some earlier result does not."""
    return any(x.partner and not x.partner.users for x, _ in event.sources) or (
        bool(event.call.traced.written) and any(x.partner for x, _ in event.sources)
    )


def _has_random_extras(parting: Parting) -> bool:
    return any(x.summary.is_random for events in parting.extras.values() for x in events)


def _parting_json(parting: Parting) -> Json:
    pair, (side, event) = parting.pair, parting.blamed
    return {
        **event.call.site_json(),
        "side": side,
        "step": event.summary.step,
        "calls": [pair.a.call.number, pair.b.call.number],
        "difference": pair.difference,
        "inherited": pair.inherited,
        "growth": pair.growth,
        "explained": not pair.parts,
        "arguments": {name: list(values) for name, values in pair.changed_arguments.items()},
        "extra_calls": {
            side: [x.call.site_json() for x in events[:20]] for side, events in parting.extras.items()
        },
    }
