"""What each cause costs, in seconds of the run, and which line is to blame for it."""

from collections import defaultdict
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

from opscope.workbench.explain.findings.finding import Finding
from opscope.workbench.explain.findings.loops import STRIDED
from opscope.workbench.explain.findings.spellings import CAST
from opscope.workbench.explain.remedies import Remedy, method
from opscope.workbench.trace.findings.causes import COPY_CODES, causes_of, likeness
from opscope.workbench.trace.findings.lineage import Lineage, is_contiguous
from opscope.workbench.trace.summaries import CallSummary, Group

_LEAST_SHARE = 0.002  # of the step, for the loops of a line's op to be examined
_MOST_EXAMINED = 300  # distinct calls of that op and line, the costliest first


class Charge(NamedTuple):
    call: CallSummary
    seconds: float  # by the copies' own times, and else by the model's share of the call's time
    is_measured: bool


@dataclass(eq=False)
class Loss:
    """One cause in one op on one line, before any remedy has been timed."""

    own: list[tuple[Charge, Finding]] = field(default_factory=list)
    later: list[Charge] = field(default_factory=list)  # of the calls that inherit its dtype or layout

    @property
    def call(self) -> CallSummary:
        """The one that loses most."""
        return self._worst[0].call

    @property
    def seconds(self) -> float:
        return sum(charge.seconds for charge in (*(charge for charge, _ in self.own), *self.later))

    @property
    def cause(self) -> Finding:
        return self._worst[1]

    @cached_property
    def remedies(self) -> tuple[Remedy, ...]:
        causes = causes_of(self.call, with_remedies=True)
        return next(
            x.remedies for x in causes if (x.code, x.argument) == (self.cause.code, self.cause.argument)
        )

    @property
    def yardstick(self) -> Remedy | None:
        """Where nothing cures a slow loop, the same call on a contiguous operand tells what it loses."""
        argument = self.cause.argument
        if (
            self.remedies
            or self.cause.code in COPY_CODES
            or not argument
            or is_contiguous(self.call.operands[argument])
        ):
            return None
        return Remedy("layout", "", argument, None, (method("contiguous"),))

    @property
    def dtypes(self) -> tuple[str, str]:
        """Of a promotion: the wide dtype, and the one that it displaces."""
        wide = self.call.operands[self.cause.argument or ""].dtype
        return wide, str(self.remedies[0].prepare[0].args[0])

    @cached_property
    def _worst(self) -> tuple[Charge, Finding]:
        return max(self.own, key=lambda pair: pair[0].seconds)


def losses_in(calls: Sequence[CallSummary], lineage: Lineage, whole_seconds: float) -> list[Loss]:
    causes = _causes(calls, whole_seconds)
    promoting = {
        call: call.operands[cause.argument or ""].dtype
        for call, found in causes.items()
        for cause in found
        if cause.is_promotion
    }
    widened = lineage.heirs_of_dtype(promoting)
    spreading = {call for call, found in causes.items() if _spreads_layout(call, found, lineage)}
    relaid = lineage.heirs_of_layout(spreading - widened.keys())
    losses: defaultdict[Hashable, Loss] = defaultdict(Loss)
    at_root: dict[tuple[CallSummary, bool], Loss] = {}
    for call in calls:
        if (root := widened.get(call)) and (loss := at_root.get((root, True))):
            loss.later += _widened(call)
            continue
        for cause in causes.get(call, ()):
            charge = _charge(call, cause, causes[call])
            if cause.code != CAST and (loss := at_root.get((relaid.get(call, call), False))):
                loss.later.append(charge)
                continue
            place = (call.written_op, call.file, call.line, call.phase, call.traced.is_setup)
            loss = losses[cause.code, cause.is_promotion, place]
            loss.own.append((charge, cause))
            if cause.is_promotion or (call in spreading and cause.code == STRIDED):
                at_root[call, cause.is_promotion] = loss
    return list(losses.values())


def _causes(calls: Sequence[CallSummary], whole_seconds: float) -> dict[CallSummary, list[Finding]]:
    known: dict[Hashable, list[Finding]] = {}
    causes = {}
    for _, group in Group(calls).split(lambda call: (call.op, call.file, call.line, call.phase)):
        is_costly = group.seconds >= _LEAST_SHARE * whole_seconds
        for rank, call in enumerate(sorted(group.calls, key=lambda call: -call.seconds)):
            if call.copies or (is_costly and rank < _MOST_EXAMINED and not call.traced.is_view):
                if (key := (likeness(call), call.traced.expression)) not in known:
                    known[key] = causes_of(call, with_remedies=False)
                causes[call] = known[key]
    return causes


def _spreads_layout(call: CallSummary, causes: list[Finding], lineage: Lineage) -> bool:
    """Whether the result takes its odd strides from a table, which clash with another operand's."""
    if all(map(is_contiguous, call.traced.call.results)) or all(x.code != STRIDED for x in causes):
        return False
    odd = [name for name, spec in call.operands.items() if not is_contiguous(spec)]
    return 0 < len(odd) < len(call.operands) and all(
        lineage.uses_of_a_copy(call, x) == float("inf") for x in odd
    )


def _charge(call: CallSummary, cause: Finding, causes: list[Finding]) -> Charge:
    copying = sum(other.share for other in causes if other.code in COPY_CODES)
    if cause.code in COPY_CODES:
        return Charge(call, call.copy_seconds * (cause.share / copying if copying else 1), is_measured=True)
    share = min(cause.share / max(1 - copying, cause.share, 1e-9), 1)
    return Charge(call, (call.seconds - call.copy_seconds) * share, is_measured=False)


def _widened(call: CallSummary) -> list[Charge]:
    """Wide elements take about twice as long, and a cast to or from them would not be needed at all."""
    if call.traced.is_view:
        return []
    dtypes = {spec.dtype for spec in (*call.operands.values(), *call.traced.call.results)}
    if call.is_conversion and len(dtypes) > 1 and all("float" in dtype for dtype in dtypes):
        return [Charge(call, call.seconds, is_measured=True)]
    return [Charge(call, (call.seconds + call.copy_seconds) / 2, is_measured=False)]
