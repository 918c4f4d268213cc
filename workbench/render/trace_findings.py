"""A trace's findings: what each loses, and what cures it."""

from collections.abc import Sequence

from rich.text import Text

from opscope.engine.core.words import counted
from opscope.workbench.language.source import printable
from opscope.workbench.render.bench import duration, times
from opscope.workbench.render.lines import hanging, heading, indented, prose, wrapped
from opscope.workbench.render.trace_rows import LEAST_SHARE, ROW_MARGIN, place_words, source_lines, timed_row
from opscope.workbench.trace.findings.ranking import MAJOR_SHARE, Finding, TimedRemedy
from opscope.workbench.trace.report import TraceReport

_MAJORS_SHOWN, _MINORS_SHOWN, _LATER_LINES_SHOWN = 5, 3, 3


def loss_lines(report: TraceReport, width: int) -> list[Text]:
    """The worst findings. A small one with no remedy gets only a line."""
    whole = report.leading
    findings = [x for x in report.findings if not (report.is_led_by_step and x.call.traced.is_setup)]
    if not findings:
        return []
    lost = sum(finding.seconds_lost for finding in findings)
    share = lost / whole.seconds if whole.seconds else 0
    part = f"{share:.0%}" if share >= LEAST_SHARE else "under 1%"
    majors = [finding for finding in findings if finding.severity == "major"][:_MAJORS_SHOWN]
    minors = [x for x in findings if x.severity == "minor" and x.share >= LEAST_SHARE][:_MINORS_SHOWN]
    note = f"{duration(lost)} lost to layouts, copies and casts, {part} of the "
    note += "step" if report.is_led_by_step else "run"
    lines = heading("Findings", note + "; none is major" * (not majors), width)
    for finding in sorted(majors + minors, key=lambda finding: -finding.seconds_lost):
        lines += timed_row(finding.seconds_lost, whole.seconds, _headline(finding), width)
        if finding.severity == "major" or finding.remedy or finding.share >= MAJOR_SHARE:
            source = source_lines(report, finding.file, finding.line, width - ROW_MARGIN)
            lines += indented(source + detail_lines(finding, width - ROW_MARGIN), ROW_MARGIN)
    rest = lost - sum(finding.seconds_lost for finding in majors + minors)
    if (majors or minors) and rest >= LEAST_SHARE * whole.seconds > 0:
        others = counted(len(findings) - len(majors + minors), "other finding")
        lines += timed_row(rest, whole.seconds, Text(others, "dim"), width)
    return lines


def call_finding_lines(findings: Sequence[Finding], width: int) -> list[Text]:
    """Those of one call, for `explain`."""
    lines = heading("Findings", "summed over every run of this line", width) if findings else []
    for finding in findings:
        loss = Text(f": {duration(finding.seconds_lost)} lost in {counted(finding.count, 'call')}")
        lines += indented(wrapped(_title(finding) + loss, width - 2))
        lines += indented(detail_lines(finding, width - 4), 4)
    return lines


def _title(finding: Finding) -> Text:
    is_major = finding.severity == "major"
    return Text(f"{'▲' if is_major else '△'} {finding.title}", "bold yellow" if is_major else "")


def _headline(finding: Finding) -> Text:
    call = finding.call
    words = Text.assemble((place_words(call.file, call.line), "cyan"), "  ", _title(finding), " in ")
    words += Text.assemble((printable(call.written_op), "bold"), f" × {finding.count:,}")
    words += Text("" if call.phase == "forward" else f", {call.phase}")
    return words + Text(f"  call {call.number}" + ", estimated" * (not finding.is_measured), "dim")


def detail_lines(finding: Finding, width: int) -> list[Text]:
    sentences = [finding.evidence[0].upper() + finding.evidence[1:]]
    if source := finding.source:
        sentences.append(
            f"The strides come from `{source.written_op}` at {place_words(source.file, source.line)}"
        )
    if finding.later_calls:
        lost = duration(finding.later_seconds)
        sentences.append(
            f"Of the time lost, {lost} is in later calls that use its result, {_later_places(finding)}"
        )
    lines = wrapped(prose(printable(". ".join(sentences) + ".")), width)
    arrow = Text("→ ", "green")
    if remedy := finding.remedy:
        lines += hanging(arrow, prose(printable(remedy.advice)), width)
        lines += hanging("  ", _gain(remedy), width)
    elif finding.untimed_advice:
        lines += hanging(arrow, prose(printable(finding.untimed_advice)) + Text("  not timed", "dim"), width)
    return lines


def _later_places(finding: Finding) -> str:
    own = place_words(finding.file, finding.line)
    places = dict.fromkeys(place_words(call.file, call.line) for call in finding.later_calls)
    others = [place for place in places if place != own]
    parts = ["on this line"] * (own in places) + [f"at {', '.join(others[:_LATER_LINES_SHOWN])}"] * bool(
        others
    )
    more = others[_LATER_LINES_SHOWN:]
    return " and ".join(parts + [f"on {counted(len(more), 'more line')}"] * bool(more))


def _gain(remedy: TimedRemedy) -> Text:
    words = Text.assemble(
        ("measured in PyTorch: ", "dim"),
        (f"{times(remedy.speedup)} the speed", "bold green"),
        " for these calls",
    )
    if (with_copy := remedy.speedup_with_copy) and with_copy < 0.9 * remedy.speedup:
        words += Text(f", and {times(with_copy)} with a copy for every call")
    return words
