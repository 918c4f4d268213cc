"""A traced run as the sequence of its calls that compute, each with the calls that fed it."""

from dataclasses import dataclass, field
from functools import cached_property
from math import prod

from opscope.engine.core import dtypes
from opscope.engine.core.dtypes import DType
from opscope.engine.core.errors import UsageError
from opscope.engine.core.lazy import np
from opscope.workbench.accuracy.floats import Array
from opscope.workbench.trace.numerics.facts import Fact, facts_of_name
from opscope.workbench.trace.numerics.records import Summary
from opscope.workbench.trace.numerics.sketches import values_of
from opscope.workbench.trace.report import CallSummary, TraceReport


@dataclass(eq=False)
class Event:
    """One run of a call."""

    position: int
    call: CallSummary
    summary: Summary
    source_line: str
    sources: list[tuple["Event", int]]  # for each input that a call wrote, that call and its output
    users: list["Event"] = field(default_factory=list, repr=False)  # the live events that read its results
    partner: "Event | None" = field(default=None, repr=False)  # in the other run

    @cached_property
    def facts(self) -> Fact:
        return facts_of_name(self.call.traced.call.op)

    @cached_property
    def sketches(self) -> list[Array]:
        return [values_of(output.sketch) for output in self.summary.outputs]

    @cached_property
    def sizes(self) -> tuple[int, ...]:
        return tuple(prod(output.shape) for output in self.summary.outputs)

    @cached_property
    def floats(self) -> list[DType]:
        """The floating-point dtypes of its inputs and results."""
        names = [x.dtype for x in self.summary.inputs] + [x.dtype for x in self.summary.outputs]
        return list(filter(None, map(float_dtype, names)))

    @property
    def is_live(self) -> bool:
        """A model's first, random weights are not, if a checkpoint is loaded over them."""
        return bool(self.users) or not self.summary.is_building

    @property
    def only_moves(self) -> bool:
        """It casts or copies what another call computed."""
        return Fact.CONVERTS in self.facts

    @property
    def is_constant(self) -> bool:
        """Data, or a tensor that is filled. A library's threads may load such in any order."""
        return not (self.summary.inputs or self.summary.is_random)

    def norm(self, output: int) -> float:
        return norm(self.sketches[output])

    def typical(self, output: int) -> float:
        """The root mean square of a result's elements."""
        return self.norm(output) / max(self.sizes[output], 1) ** 0.5


def float_dtype(name: str) -> DType | None:
    if name.startswith("float8"):  # coarser still, but its values are only ever cast
        return dtypes.bfloat16
    dtype = dtypes.BY_NAME.get(name)
    return dtype.real if dtype and dtype.is_inexact else None


def norm(sketch: Array) -> float:
    return float(np.hypot.reduce(sketch))


def difference(first: Event, second: Event, output: int) -> float:
    """The norm of the difference between two results, over the larger's. It is 1 if only one has NaN."""
    if first.summary.outputs[output].holds != second.summary.outputs[output].holds:
        return 1.0
    gap = norm(first.sketches[output] / 2 - second.sketches[output] / 2) * 2
    return gap and min(gap / max(first.norm(output), second.norm(output)), 2.0)


def events_of(report: TraceReport) -> list[Event]:
    if not (numerics := report.trace.numerics):
        words = f"{report.file} holds no summaries of values; trace both runs with `--numerics`"
        raise UsageError(words)
    events: list[Event] = []
    for summary in numerics.summaries:
        call = report.calls[summary.call]
        sources = [(events[x.source], x.output) for x in summary.inputs if x.source >= 0]
        line = report.trace.source_at(call.file or "", call.line or 0)
        events.append(Event(len(events), call, summary, line, sources))
    for event in reversed(events):
        for source, _ in event.sources if event.is_live else ():
            source.users.append(event)
    return events
