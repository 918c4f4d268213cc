"""What `--against engine` found, by call."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Generic, Protocol, TypeVar

from opscope.workbench.trace.observations import Opinion, TracedCall, Verdict


class _Summary(Protocol):
    @property
    def number(self) -> int: ...
    @property
    def traced(self) -> TracedCall: ...
    def site_json(self) -> dict[str, Any]: ...


Summary = TypeVar("Summary", bound=_Summary)


@dataclass(frozen=True)
class EngineReport(Generic[Summary]):
    calls: Sequence[Summary]

    @property
    def total(self) -> int:
        return sum(call.traced.count for call in self.calls)

    @property
    def agreed(self) -> int:
        return self.total - sum(opinion.count for call in self.calls for opinion in call.traced.engine)

    def judged(self, verdict: Verdict) -> list[tuple[Summary, Opinion]]:
        """In the order of their first appearance."""
        return [(call, x) for call in self.calls for x in call.traced.engine if x.verdict == verdict]

    def to_json(self) -> dict[str, Any]:
        def sites(verdict: Verdict) -> list[dict[str, Any]]:
            return [
                {**call.site_json(), "call": call.number, "count": x.count, "reason": x.reason}
                | ({"aspect": x.aspect} if x.aspect else {})
                for call, x in self.judged(verdict)
            ]

        return {
            "calls": self.total,
            "agreed": self.agreed,
            "unsupported": sites("unsupported"),
            "mismatches": sites("mismatch"),
            "not_compared": sites("not compared"),
        }
