"""The part of a trace's report that `--against engine` adds."""

from collections.abc import Callable

from rich.text import Text

from opscope.engine.core.words import counted
from opscope.workbench.language.source import printable
from opscope.workbench.render.lines import hanging, heading, prose
from opscope.workbench.trace.observations import Opinion, Verdict
from opscope.workbench.trace.report import CallSummary, TraceReport

_WORDS: dict[Verdict, str] = {
    "mismatch": "differing",
    "unsupported": "missing from the engine",
    "not compared": "not compared",
}
_MOST_SHOWN = 12  # of each verdict

Judged = list[tuple[CallSummary, Opinion]]
PlaceWords = Callable[[str | None, int | None], str]


def engine_lines(report: TraceReport, width: int, place_words: PlaceWords) -> list[Text]:
    if not (engine := report.engine) or not engine.total:
        return []
    differing, missing, passed_over = judged = [engine.judged(verdict) for verdict in _WORDS]
    counts = [f"{_count(x):,} {words}" for x, words in zip(judged, _WORDS.values(), strict=True) if x]
    summary = ", ".join([f"{engine.agreed:,} of {counted(engine.total, 'call')} agreeing", *counts])
    lines = heading("Against the engine", summary, width)
    for mark, style, groups in (
        ("✗", "red", _grouped(differing, lambda call, x: (call.op, call.file, call.line, x.aspect))),
        ("?", "yellow", _grouped(missing, lambda call, x: (call.op, x.reason))),
    ):
        lead = Text(f"  {mark} ", style)
        for group in groups[:_MOST_SHOWN]:
            lines += hanging(lead, _sites(group, place_words), width)
            lines += hanging("    ", prose(printable(group[0][1].reason), style), width)
        if left := groups[_MOST_SHOWN:]:
            lines += hanging(lead, Text(f"{len(left):,} more, which --json lists", "dim"), width)
    for group in _grouped(passed_over, lambda call, x: x.reason)[:_MOST_SHOWN]:
        ops = ", ".join(f"{x[0][0].op} × {_count(x):,}" for x in _grouped(group, lambda call, _: call.op))
        lines += hanging("  · ", prose(printable(f"{ops}: {group[0][1].reason}"), "dim"), width)
    return lines


def _count(judged: Judged) -> int:
    return sum(opinion.count for _, opinion in judged)


def _grouped(judged: Judged, key: Callable[[CallSummary, Opinion], object]) -> list[Judged]:
    groups: dict[object, Judged] = {}
    for pair in judged:
        groups.setdefault(key(*pair), []).append(pair)
    return list(groups.values())


def _sites(group: Judged, place_words: PlaceWords) -> Text:
    call, others = group[0][0], len({(call.file, call.line) for call, _ in group}) - 1
    place = place_words(call.file, call.line) + f" and {counted(others, 'other line')}" * bool(others)
    return Text.assemble(
        (printable(call.op), "bold"),
        f" × {_count(group):,}" + f", {call.phase}" * (call.phase != "forward"),
        (f"  {place}", "cyan"),
        (f"  call {call.number}", "dim"),
    )
