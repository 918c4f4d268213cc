"""All that is worth a look in a trace, in one list: wrong values first, and then lost time."""

from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

from rich.text import Text

from opscope.workbench.language.source import printable
from opscope.workbench.render import numerics as numerics_views
from opscope.workbench.render.lines import View, failure, prose, wrapped
from opscope.workbench.render.trace import mismatch_lines
from opscope.workbench.render.trace_diff import parting_lines
from opscope.workbench.render.trace_findings import call_finding_lines
from opscope.workbench.render.trace_rows import LEAST_SHARE
from opscope.workbench.render.traced_call import call_lines
from opscope.workbench.trace.diff.report import TraceDiff
from opscope.workbench.trace.explaining import CallExplanation
from opscope.workbench.trace.report import TraceReport
from opscope.workbench.trace.summaries import CallSummary

_MOST_NOTABLE = 20
# The worst first.
SYMBOLS = {
    "parts": Text("≠", "bold red"),
    "NaN": Text("✗", "bold red"),
    "wrong": Text("!", "bold red"),
    "slow": Text("▲", "bold yellow"),
    "at risk": Text("~", "yellow"),
    "minor": Text("△", "yellow"),
}
MEANINGS = {
    "parts": "Two runs part here",
    "NaN": "A NaN began here",
    "wrong": "The result is wrong",
    "slow": "Much time is lost here",
    "at risk": "Near the dtype's limits",
    "minor": "A little time is lost here",
}


class Mark(NamedTuple):
    call: CallSummary
    kind: str  # a key of SYMBOLS
    view: View


def marks_of(report: TraceReport, diff: TraceDiff | None = None) -> list[Mark]:
    """With a `diff`, the report is that of its second run."""
    marks = [*_numerics_marks(report), *_other_marks(report)]
    if diff:
        for parting in diff.partings:
            side, event = parting.blamed
            call = event.call if side == "b" else parting.pair.b.call
            marks.append(Mark(call, "parts", partial(parting_lines, diff, parting)))
    return sorted(marks, key=lambda mark: list(SYMBOLS).index(mark.kind))


def notable_calls(report: TraceReport) -> Iterator[tuple[Text, View]]:
    """A heading and a view for the calls that are marked, and then for the costliest."""
    symbols = {mark.call: SYMBOLS[mark.kind] for mark in reversed(marks_of(report)[:_MOST_NOTABLE])}
    costliest = [
        x.costliest for _, x in report.leading.split(lambda x: (x.op, x.file, x.line))[:_MOST_NOTABLE]
    ]
    for call in dict.fromkeys([*reversed(symbols), *costliest]):
        heading = Text.assemble(
            symbols.get(call, ""), f" call {call.number}: ", numerics_views.site_words(call)
        )
        yield heading, partial(call_lines, CallExplanation(report, call))


def _numerics_marks(report: TraceReport) -> Iterator[Mark]:
    if not (numerics := report.numerics):
        return
    for call, origin in numerics.harmful:
        yield Mark(call, "NaN", partial(numerics_views.origin_lines, numerics, origin))
    for call, error in numerics.inaccurate:
        yield Mark(call, "wrong", _words(f"Far from float64: {numerics_views.error_words(error)}."))
    for call, risk in numerics.at_risk:
        words = prose(f"At risk, from {numerics_views.risk_words(risk)}.", "yellow")
        yield Mark(call, "at risk", partial(wrapped, words))


def _other_marks(report: TraceReport) -> Iterator[Mark]:
    for call, opinion in report.engine.judged("mismatch") if report.engine else ():
        yield Mark(call, "wrong", _words(f"The engine differs: {opinion.reason}"))
    for call, iterator in report.mismatches:
        yield Mark(call, "wrong", partial(mismatch_lines, iterator.difference or ""))
    for finding in report.findings:
        is_setup = report.is_led_by_step and finding.call.traced.is_setup
        if finding.share >= LEAST_SHARE and not is_setup:
            kind = "slow" if finding.severity == "major" else "minor"
            yield Mark(finding.call, kind, partial(call_finding_lines, [finding]))


def _words(words: str) -> View:
    return partial(failure, prose(printable(words)))
