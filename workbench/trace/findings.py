"""A trace's findings, ranked by the seconds that they lose."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, replace
from math import prod
from typing import Any, Literal

from opscope.workbench.calls import Phase
from opscope.workbench.trace.observations import HiddenCopy
from opscope.workbench.trace.summaries import CallSummary, Group, Json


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
