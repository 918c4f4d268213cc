"""A trace's calls as a report shows them: one at a time, and in groups."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from math import prod
from typing import Any, TypeVar

from opscope.engine.dispatch.aten_names import converts, is_meant_to_copy
from opscope.workbench.calls import Phase, TensorSpec
from opscope.workbench.trace.observations import HiddenCopy, TracedCall
from opscope.workbench.trace.planning import PlannedIterator, predicted, replanned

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

    @property
    def is_conversion(self) -> bool:
        """Whether its result is its operand in another layout or dtype."""
        return converts(self.traced.call.op)

    @property
    def is_hidden_copy(self) -> bool:
        return self._as_copy is not None

    @cached_property
    def _as_copy(self) -> HiddenCopy | None:
        call = self.traced.call
        if not converts(call.op) or is_meant_to_copy(self.written_op) or not call.results:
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
        return sum([call.traced.seconds for call in self.calls])

    @property
    def count(self) -> int:
        return sum([call.traced.count for call in self.calls])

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
