"""The report of a diff."""

from math import isfinite
from typing import Any

from rich.text import Text

from opscope.engine.core.dtypes import DType
from opscope.engine.core.words import counted
from opscope.workbench.compare.diff_report import CallDiff, Comparison, DiffReport
from opscope.workbench.compare.values import ULP_BOUNDS, ValueDiff
from opscope.workbench.render.lines import (
    beside,
    block_width,
    hanging,
    indented,
    paragraphs,
    prose,
    table,
    wrapped,
)
from opscope.workbench.scenario.values import shortest

_SHADES = "░▒▓█"
_BAR_WIDTH = 20
_NOTES_SHOWN = 8
_LATER_SHOWN = 4


def diff_lines(report: DiffReport, width: int) -> list[Text]:
    blocks = [_comparison(report.subject, comparison, width) for comparison in report.comparisons]
    if error := report.error:
        ending = Text.assemble(("rejected", "bold red"), f" ({error.kind}): ", prose(str(error)))
        blocks.append(wrapped(ending, width))
    return paragraphs(*blocks)


def _comparison(subject: str, comparison: Comparison, width: int) -> list[Text]:
    first = comparison.divergences[0] if comparison.divergences else None
    if first:
        mark, title = Text("✗ ", "bold red"), Text(f"{subject} differs from {comparison.against}", "bold")
    elif comparison.not_compared:
        mark = Text("? ", "bold yellow")
        title = Text(f"inconclusive: {subject} was not fully compared with {comparison.against}", "bold")
    else:
        mark, title = Text("✓ ", "bold green"), Text(f"{subject} agrees with {comparison.against}", "bold")
    shown = first or (comparison.last if comparison.agrees else None)
    if not shown or shown.span:
        plans = f" and {counted(comparison.plans, 'plan')}" if comparison.plans else ""
        title = Text.assemble(title, (f"  {counted(comparison.calls, 'call')}{plans} compared", "dim"))
    body = [
        *(_call(shown, subject, comparison.against, width - 2) if shown else []),
        *_later(comparison.divergences[1:], width - 2),
        *_notes(sorted(comparison.notes, key=lambda note: note not in comparison.not_compared), width - 2),
    ]
    return [*hanging(mark, title, width), *indented(body)]


def _source(diff: CallDiff) -> str:
    assert diff.span
    text = " ".join(diff.span.text.split())
    return f"`{text if len(text) <= 70 else text[:69] + '…'}` (line {diff.span.line})"


def _call(diff: CallDiff, subject: str, against: str, width: int) -> list[Text]:
    lead = f"first at call {diff.number}" if diff.mismatches else "last call"
    lines = wrapped(prose(f"{lead}: {_source(diff)}"), width) if diff.span else []
    for aspect, message in diff.mismatches:
        lines += hanging(Text(f"{aspect}: ", "red"), prose(message), width)
    wrong = [found for found in diff.values if found.mismatched]
    for found in wrong or diff.values:
        lines += _errors(found, width)
        if found.mismatched:
            lines += [
                Text(),
                *_worst(found, subject, against, width),
                Text(),
                *_pictures(found, width),
                Text(),
            ]
        elif found.max_ulp:
            lines += indented(_histogram(found))
    return lines[:-1] if lines and not lines[-1] else lines


def _errors(found: ValueDiff, width: int) -> list[Text]:
    what = f"{found.label}, {found.dtype} {found.shape}"
    if not found.max_abs:
        return wrapped(
            prose(f"{what}: {'NaN throughout, on both sides' if found.is_all_nan else 'identical'}"), width
        )
    errors = f"{found.max_abs:.3g} absolute, {found.max_rel:.3g} relative, {_ulps(found.max_ulp)} ULP"
    verdict = "" if found.mismatched else "within tolerance, "
    return wrapped(prose(f"{what}: {verdict}largest error {errors}"), width)


def _ulps(count: float) -> str:
    return f"{count:,.0f}" if isfinite(count) and 100 <= count < 1e7 else f"{count:.3g}"


def _number(value: Any, dtype: DType) -> Text:
    if isinstance(value, complex):
        return Text(f"{shortest(value.real, dtype)}{shortest(value.imag, dtype):+}j")
    return Text(str(shortest(value, dtype)))


def _worst(found: ValueDiff, subject: str, against: str, width: int) -> list[Text]:
    worst = found.worst
    inputs = [
        (label, [_number(element.inputs[label], found.dtype) for element in worst])
        for label in worst[0].inputs
    ]
    columns = [
        ("worst at", [Text(str(list(element.position))) for element in worst]),
        *inputs,
        (subject, [_number(element.actual, found.dtype) for element in worst]),
        (against, [_number(element.expected, found.dtype) for element in worst]),
        ("ULP", [Text(_ulps(element.error_ulp)) for element in worst]),
        ("allowed", [Text(f"±{element.allowed:.2g}") for element in worst]),
    ]
    headed = [(Text(header, "dim"), cells) for header, cells in columns]
    return table(headed, width, numeric=True, optional=("allowed", "ULP"))


def _pictures(found: ValueDiff, width: int) -> list[Text]:
    histogram, error_map = _histogram(found), _error_map(found)
    left = block_width(histogram) + 2
    if left + 2 + block_width(error_map) <= width:
        return beside(histogram, error_map, left)
    return paragraphs(histogram, error_map)


def _histogram(found: ValueDiff) -> list[Text]:
    names = ["0", *(f"≤ {bound:,}" for bound in ULP_BOUNDS[1:]), "more", "inf/nan"]
    rows = [(name, count) for name, count in zip(names, found.histogram, strict=True) if count]
    most = max(found.histogram)
    lines = [Text("error in ULP", "dim")]
    for name, count in rows:
        bar = "█" * max(1, round(_BAR_WIDTH * count / most))
        lines.append(Text.assemble(f"{name:>8} ", (bar, "cyan"), f" {count:,}"))
    return lines


def _error_map(found: ValueDiff) -> list[Text]:
    if found.numel < 2:
        return []
    last = len(found.shape) - 1
    down = "" if not last else "dim 0 down, " if last == 1 else f"dims 0-{last - 1} down, "
    lines = [Text(f"mismatches: {down}dim {last} across", "dim")]
    for row in found.error_map:
        cells = [
            (_SHADES[int(share * (len(_SHADES) - 1))], "red") if share else ("·", "dim") for share in row
        ]
        lines.append(Text.assemble(*cells))
    return lines


def _later(divergences: list[CallDiff], width: int) -> list[Text]:
    lines = []
    for diff in divergences[:_LATER_SHOWN]:
        aspects = ", ".join(dict.fromkeys(mismatch.aspect for mismatch in diff.mismatches))
        lines += hanging(
            Text("also ", "red"), prose(f"call {diff.number}, {_source(diff)}: {aspects}"), width
        )
    return lines + _more(len(divergences) - _LATER_SHOWN, "call")


def _notes(notes: list[str], width: int) -> list[Text]:
    lines = [
        line for note in notes[:_NOTES_SHOWN] for line in hanging(Text("note: ", "dim"), prose(note), width)
    ]
    return lines + _more(len(notes) - _NOTES_SHOWN, "note")


def _more(count: int, noun: str) -> list[Text]:
    return [Text(f"and {counted(count, f'more {noun}')}; --json lists all", "dim")] if count > 0 else []
