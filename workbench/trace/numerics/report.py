"""What `--numerics` found, in the order that matters."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import msgspec

from opscope.workbench.trace.numerics.records import Numerics, Origin, OwnError, Risk, When
from opscope.workbench.trace.operands import LAZY_KINDS
from opscope.workbench.trace.summaries import CallSummary

Json = dict[str, Any]


@dataclass(frozen=True)
class NumericsReport:
    numerics: Numerics
    calls: list[CallSummary]

    @cached_property
    def _origins(self) -> list[tuple[CallSummary, Origin]]:
        return [(call, call.traced.origin) for call in self.calls if call.traced.origin]

    @cached_property
    def harmful(self) -> list[tuple[CallSummary, Origin]]:
        """In the order in which they did harm."""
        return _one_for_each_line(
            sorted((x for x in self._origins if x[1].reached), key=lambda x: x[1].order)
        )

    @cached_property
    def harmless(self) -> list[tuple[CallSummary, Origin]]:
        return _one_for_each_line(x for x in self._origins if not x[1].reached)

    @cached_property
    def inaccurate(self) -> list[tuple[CallSummary, OwnError]]:
        """The worst first."""
        found = [(call, call.traced.own_error) for call in self.calls if call.traced.own_error]
        return sorted(found, key=lambda pair: -pair[1].excess)

    @cached_property
    def at_risk(self) -> list[tuple[CallSummary, Risk]]:
        return [(call, call.traced.risk) for call in self.calls if call.traced.risk]

    @property
    def recomputed(self) -> int:
        return sum(call.traced.recomputed for call in self.calls)

    @property
    def lacking_float64(self) -> list[str]:
        return sorted({call.op for call in self.calls if call.traced.lacks_float64})

    @property
    def unread(self) -> list[str]:
        """The kinds of tensor whose values were not looked at."""
        specs = (x for call in self.calls for x in call.traced.call.results)
        return sorted({x.kind for x in specs if x.kind and not x.strides} - LAZY_KINDS.keys())

    def step(self, when: When) -> int:
        return when.step if self.numerics.is_training else when.run

    def to_json(self) -> Json:
        harmful = [self._origin_json(*pair) for pair in self.harmful]
        return {
            "origin": harmful[0] if harmful else None,
            "later_origins": harmful[1:],
            "harmless": [self._origin_json(*pair) for pair in self.harmless],
            "inaccurate": [self._site_json(*pair) for pair in self.inaccurate],
            "at_risk": [self._site_json(*pair) for pair in self.at_risk],
            "recompute": self.numerics.recompute,
            "recomputed": self.recomputed,
            "not_recomputed": self.lacking_float64,
            "not_read": self.unread,
        }

    def _site_json(self, call: CallSummary, found: Origin | OwnError | Risk) -> Json:
        facts = {name: value for name, value in _as_json(found).items() if name != "when"}
        return {**call.site_json(), "call": call.number, "step": self.step(found.when), **facts}

    def _origin_json(self, call: CallSummary, origin: Origin) -> Json:
        facts, mask = self._site_json(call, origin), origin.infinities_from
        del facts["order"]
        return facts | {
            "infinities_from": None if mask is None else self.calls[mask].site_json(),
            "path": [
                {**self.calls[x.call].site_json(), "holds": x.holds or None, "distance": x.distance}
                for x in origin.path
            ],
        }


def _as_json(record: object) -> Any:
    """With lists for tuples, and null for a number that JSON lacks."""
    return msgspec.json.decode(msgspec.json.encode(record))


def _one_for_each_line(found: Iterable[tuple[CallSummary, Origin]]) -> list[tuple[CallSummary, Origin]]:
    firsts: dict[Any, tuple[CallSummary, Origin]] = {}
    for call, origin in found:
        firsts.setdefault((call.op, call.file, call.line, call.phase, origin.kind), (call, origin))
    return list(firsts.values())
