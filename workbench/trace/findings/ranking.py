"""A trace's findings, ranked by the seconds that they lose."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field, replace
from math import inf
from typing import NamedTuple

from opscope.workbench.calls import Phase
from opscope.workbench.explain.findings.finding import Severity
from opscope.workbench.explain.findings.layouts import KEEP_IT
from opscope.workbench.explain.findings.spellings import CAST
from opscope.workbench.explain.remedies import Remedy
from opscope.workbench.trace.findings.causes import COPY_CODES, likeness
from opscope.workbench.trace.findings.lineage import Lineage
from opscope.workbench.trace.findings.losses import Charge, Loss
from opscope.workbench.trace.observations import Trial
from opscope.workbench.trace.summaries import CallSummary, Json

WORTH_A_REMEDY = 0.01  # of the step
LEAST_SECONDS_A_CALL = 1e-5  # a smaller loss is the cost of any call

MAJOR_SHARE, _MAJOR_SHARE_WITHOUT_REMEDY = 0.05, 0.15
_LEAST_SPEEDUP, _CLEAR_SPEEDUP = 1.1, 1.4

Trials = dict[tuple[Hashable, str], Trial]  # by the call's likeness, and the change


class TimedRemedy(NamedTuple):
    advice: str
    speedup: float  # of the calls that are charged, in PyTorch
    speedup_with_copy: float | None  # if the operand is converted for every call; None if nothing is
    remedy: Remedy

    def to_json(self) -> Json:
        numbers = {"speedup": self.speedup, "speedup_with_copy": self.speedup_with_copy, "backend": "torch"}
        return self.remedy.to_json() | {"advice": self.advice} | numbers


@dataclass(frozen=True)
class Finding:
    """One cause in one op on one line. Its site is that of the call which loses most."""

    code: str
    op: str
    file: str | None
    line: int | None
    module: str | None
    phase: Phase
    severity: Severity
    seconds_lost: float
    share: float  # of the step; for set-up, of that
    remedy: TimedRemedy | None
    title: str = field(repr=False)
    evidence: str = field(repr=False)
    is_measured: bool = field(repr=False)  # else most of it is the model's share of the calls' times
    count: int = field(repr=False)
    call: CallSummary = field(repr=False)
    untimed_advice: str | None = field(repr=False)
    later_seconds: float = field(repr=False)  # the part that other calls lose to this one's dtype or layout
    later_calls: tuple[CallSummary, ...] = field(repr=False)
    source: CallSummary | None = field(repr=False)  # where the operand got its strides, if on another line

    def to_json(self) -> Json:
        keys = (
            "code",
            "severity",
            "evidence",
            "seconds_lost",
            "share",
            "count",
            "untimed_advice",
            "later_seconds",
        )
        return {
            **self.call.site_json(),
            **{key: getattr(self, key) for key in keys},
            "measured": self.is_measured,
            "call": self.call.number,
            "setup": self.call.traced.is_setup,
            "later_calls": [call.number for call in self.later_calls],
            "source": self.source and self.source.site_json(),
            "remedy": self.remedy and self.remedy.to_json(),
        }


def ranked(
    losses: Sequence[Loss], lineage: Lineage, trials: Trials, whole_seconds: float, *, leads: bool
) -> list[Finding]:
    """Worst first. Only the part of the run that `leads` the report can have major findings."""
    found = (_finding(loss, lineage, trials, whole_seconds or 1, leads) for loss in losses)
    return sorted(filter(None, found), key=lambda finding: -finding.seconds_lost)


def usable_remedies(loss: Loss, lineage: Lineage) -> list[Remedy]:
    """A spelling gives only the first result."""
    return [x for x in loss.remedies if not (x.instead and lineage.uses_indices(loss.call))]


def narrowing_key(loss: Loss) -> str:
    return "{1} for {0}".format(*loss.dtypes)


def _finding(
    loss: Loss, lineage: Lineage, trials: Trials, whole_seconds: float, leads: bool
) -> Finding | None:
    call, cause = loss.call, loss.cause
    is_large = leads and loss.seconds >= WORTH_A_REMEDY * whole_seconds
    remedies = usable_remedies(loss, lineage) if is_large else []
    timed = [(x, trials[likeness(call), x.key]) for x in remedies if (likeness(call), x.key) in trials]
    yardstick = trials.get((likeness(call), loss.yardstick.key)) if is_large and loss.yardstick else None
    own, later = [charge for charge, _ in loss.own], loss.later
    if best := min([x for _, x in timed] + [yardstick] * bool(yardstick), key=_time_left, default=None):
        if _time_left(best) * _LEAST_SPEEDUP > 1 and cause.code not in COPY_CODES and not later:
            return None  # the clock does not confirm it
        own = [_by_trial(charge, best) for charge in own]
    if cause.is_promotion and is_large:
        later = [_by_trial(x, trials.get((likeness(x.call), narrowing_key(loss)))) for x in later]
    lost = sum(charge.seconds for charge in own + later)
    count = sum(charge.call.count for charge in own)
    remedy = _best_remedy(loss, lineage, timed, own, later)
    source = lineage.source_of_layout(call, cause.argument) if cause.argument and cause.code != CAST else None
    bar = MAJOR_SHARE if remedy or (remedies and not timed) else _MAJOR_SHARE_WITHOUT_REMEDY
    is_major = leads and lost >= bar * whole_seconds and lost >= LEAST_SECONDS_A_CALL * count
    return Finding(
        "hidden-cast" if cause.code == CAST else cause.code,
        **call.site_json(),
        severity="major" if is_major else "minor",
        seconds_lost=lost,
        share=lost / whole_seconds,
        remedy=remedy,
        title="hidden cast" if cause.code == CAST and not cause.is_promotion else cause.title,
        evidence=cause.evidence,
        is_measured=2 * sum(charge.seconds for charge in own + later if charge.is_measured) >= lost,
        count=count,
        call=call,
        untimed_advice=_advice(loss, lineage, remedies[0], pays=True) if remedies and not timed else None,
        later_seconds=sum(charge.seconds for charge in later),
        later_calls=tuple(
            dict.fromkeys(x.call for x in sorted(later, key=lambda x: -x.seconds) if x.seconds)
        ),
        source=source if source and (source.file, source.line) != (call.file, call.line) else None,
    )


def _time_left(trial: Trial | None) -> float:
    return trial.changed_seconds / trial.seconds if trial and trial.seconds > 0 else 1


def _by_trial(charge: Charge, trial: Trial | None) -> Charge:
    """The part of the call's time in the run that the trial saves. A copy's own time is lost in any case."""
    if not trial:
        return charge
    saved = charge.call.seconds * (1 - _time_left(trial))
    return Charge(charge.call, max(saved, charge.seconds if charge.is_measured else 0), is_measured=True)


def _best_remedy(
    loss: Loss, lineage: Lineage, timed: list[tuple[Remedy, Trial]], own: list[Charge], later: list[Charge]
) -> TimedRemedy | None:
    """One that gains where it is written comes before one that needs a copy to be kept.

    An operand that the step makes afresh has to be converted again and again.
    """
    own_seconds = sum(charge.call.seconds for charge in own)
    before = own_seconds + sum(call.seconds for call in {charge.call for charge in later})
    elsewhere = sum(charge.seconds for charge in later)

    def speedup(trial: Trial, uses: float) -> float:
        changed = trial.changed_seconds + trial.copy_seconds / uses
        return before / max(
            before - own_seconds * (1 - changed / trial.seconds) - elsewhere, before / 1e4, 1e-12
        )

    options = []
    for remedy, trial in timed:
        if _is_the_hidden_copy(loss, remedy):  # any gain from moving it is the allocator's luck
            trial = replace(
                trial, copy_seconds=max(trial.copy_seconds, trial.seconds - trial.changed_seconds)
            )
        gain, with_copy = speedup(trial, _uses(loss, lineage, remedy)), speedup(trial, 1)
        is_gain = gain >= _LEAST_SPEEDUP
        timed_remedy = TimedRemedy(
            _advice(loss, lineage, remedy, pays=is_gain),
            gain if is_gain else speedup(trial, inf),
            with_copy if remedy.operand else None,
            remedy,
        )
        options.append(((with_copy * (with_copy >= _CLEAR_SPEEDUP), is_gain), timed_remedy))
    best = max(options, key=lambda option: (option[0], option[1].speedup), default=None)
    return best[1] if best and best[1].speedup >= _LEAST_SPEEDUP else None


def _is_the_hidden_copy(loss: Loss, remedy: Remedy) -> bool:
    """Whether the remedy only makes ATen's copy a moment earlier."""
    return bool(remedy.operand) and loss.cause.code in COPY_CODES and not loss.cause.is_promotion


def _uses(loss: Loss, lineage: Lineage, remedy: Remedy) -> float:
    """How many calls share the cost of what a remedy prepares."""
    return lineage.uses_of_a_copy(loss.call, remedy.argument or "") if remedy.operand else inf


def _advice(loss: Loss, lineage: Lineage, remedy: Remedy, *, pays: bool) -> str:
    """No copy can be kept of an operand that the step makes afresh. `pays` is for converting it even so."""
    if not remedy.operand or (pays and _uses(loss, lineage, remedy) > 1):
        return remedy.advice
    if (remedy.argument or "").partition("[")[0] in loss.call.traced.written:
        why = f"the call writes to `{remedy.operand}`, so a copy will not do"
    elif pays and not _is_the_hidden_copy(loss, remedy):
        return remedy.advice.removesuffix(KEEP_IT)
    else:
        why = f"converting `{remedy.operand}` costs what it saves, as the step makes it afresh"
    wanted = "dtype" if remedy.action == "cast" else "strides"
    return f"{why}; have it made with the {wanted} that `{remedy.method}` would give it"
