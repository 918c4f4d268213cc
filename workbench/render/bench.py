"""The report of a benchmark: one program in detail, or a table of many."""

import re
from collections.abc import Iterator
from itertools import groupby

from rich.text import Text

from opscope.engine.core.words import counted
from opscope.workbench.compare.advice import Trial
from opscope.workbench.compare.bench_report import OTHER_PROGRAM, BenchReport, Entry, Row, mean_speedup
from opscope.workbench.compare.speedups import Speedup
from opscope.workbench.render.findings import finding_lines
from opscope.workbench.render.fusion import fusion_lines
from opscope.workbench.render.lines import hanging, heading, padded, paragraphs, prose, table, wrapped

_VERDICT_STYLES = {"faster": "green", "slower": "red", "inconclusive": "yellow"}
_STANDING_STYLES = {"met": "green", "missed": "bold red", "unclear": "yellow"}
_NAMES_SHOWN = 3
_KEY = "A ratio is the engine's speed over the rival's; ~ marks one that is inconclusive."


def bench_lines(report: BenchReport, width: int, *, findings_first: bool = False) -> list[Text]:
    """With `findings_first`, they follow the times, where a small screen still shows them."""
    first = report.rows[0]
    if len(report.rows) == 1 and first.entries and not first.group:
        blocks = [*_detail(report, first, width, findings_first)]
    else:
        blocks = [*_overview(report, width)]
    remarks = [
        line
        for lead, style, text in _remarks(report)
        for line in hanging(Text(f"{lead}: ", style), prose(text), width)
    ]
    return paragraphs(*blocks, remarks)


def bench_markdown(report: BenchReport) -> str:
    def line(cells: list[str]) -> str:
        return "| " + " | ".join(map(_escaped, cells)) + " |"

    headers, *rows = [[cell.plain.strip() for cell in cells] for cells in _grid(report)]
    lines = [line(headers), "|---|" + "--:|" * (len(headers) - 1), *map(line, rows)]
    remarks = [f"- {_escaped(text)}" for _, _, text in _remarks(report)]
    blocks = [f"{_escaped(_machine(report))}. {_KEY}", "\n".join(lines), "\n".join(remarks)]
    return "\n\n".join(filter(None, blocks)) + "\n"


def duration(seconds: float) -> str:
    scale, unit = next(
        ((s, u) for s, u in ((1, "s"), (1e-3, "ms"), (1e-6, "µs")) if seconds >= s), (1e-9, "ns")
    )
    return f"{_figure(seconds / scale)} {unit}"


def _figure(value: float) -> str:
    return f"{value:,.{0 if value >= 99.95 else 1 if value >= 9.995 else 2}f}"


def times(ratio: float) -> str:
    return f"{ratio:.2g}×" if ratio < 0.1 else f"{_figure(ratio)}×"


def _escaped(text: str) -> str:
    return re.sub(r"([\\|<*])", r"\\\1", " ".join(text.split()))


def _machine(report: BenchReport) -> str:
    machine = report.machine
    threads = counted(machine["threads"], "thread")
    return f"{machine['device']} on {machine.get('gpu', machine['processor'])}, {threads}"


def _detail(report: BenchReport, row: Row, width: int, findings_first: bool) -> Iterator[list[Text]]:
    rounds = f"{len(row.entries[0].timing.samples)} rounds"
    dropped = f", and {row.dropped_rounds} dropped for load" if row.dropped_rounds else ""
    title = wrapped(prose(f"timed: `{row.timed}`"), width)
    if row.other_timed:
        title += wrapped(prose(f"{OTHER_PROGRAM}: `{row.other_timed}`"), width)
    yield [*title, *wrapped(Text(f"{_machine(report)}; {rounds}{dropped}", "dim"), width)]
    entries = row.entries
    columns = {
        "": [Text(entry.name, "bold") for entry in entries],
        "median": [Text(duration(entry.timing.seconds)) for entry in entries],
        "spread": [Text(f"±{entry.timing.spread:.1%}") for entry in entries],
        "set-up": [_optional_duration(entry.setup_seconds) for entry in entries],
        "first call": [_optional_duration(entry.first_seconds) for entry in entries],
    }
    yield table(columns, width, numeric=True)
    blocks = [
        [line for entry in entries[1:] for line in _verdict(row, entry, width)],
        fusion_lines(row.fusion, width) if row.fusion else [],
        _bandwidth(row, width),
    ]
    if row.advice and row.advice.findings:
        trials = {trial.remedy: _trial(trial) for trial in row.advice.trials}
        blocks.insert(0 if findings_first else len(blocks), finding_lines(row.advice.findings, width, trials))
    yield from blocks


def _optional_duration(seconds: float | None) -> Text:
    return Text("" if seconds is None else duration(max(seconds, 0)), "dim")


def _verdict(row: Row, entry: Entry, width: int) -> list[Text]:
    speedup = entry.speedup
    assert speedup
    names = ("the program", "the other") if entry.name == OTHER_PROGRAM else (row.entries[0].name, entry.name)
    interval = (
        f"({int(100 * speedup.confidence)}% interval {_figure(speedup.low)} to {_figure(speedup.high)})"
    )
    text = Text.assemble(f"{names[0]} has {times(speedup.ratio)} the speed of {names[1]} ", (interval, "dim"))
    if row.is_busy and speedup.verdict == "inconclusive":
        text.append(", but the machine is busy")
    return hanging(Text(f"{speedup.verdict}: ", f"bold {_VERDICT_STYLES[speedup.verdict]}"), text, width)


def _bandwidth(row: Row, width: int) -> list[Text]:
    if not row.ceiling:
        return []
    rates = [(entry.name, entry.bytes_per_second, "cyan") for entry in row.entries]
    rates.append(("ceiling", row.ceiling, "dim"))
    left = max(len(name) for name, _, _ in rates)
    room, most = max(min(width - left - 22, 50), 4), max(rate for _, rate, _ in rates)
    moved = (
        f"{_figure(row.entries[0].moved_bytes / 1e6)} MB a call by the operands' sizes, against a plain copy"
    )
    lines = heading("bandwidth", moved, width)
    for name, rate, style in rates:
        bar = padded(Text("█" * round(room * rate / most) or "▏", style), room)
        figures = f" {_figure(rate / 1e9):>6} GB/s {rate / row.ceiling:>5.0%}"
        lines.append(Text.assemble(f"{name:<{left}}  ", bar, figures))
    return lines


def _gain(speedup: Speedup) -> Text:
    return Text(f"{times(speedup.ratio)} ({speedup.verdict})", _VERDICT_STYLES[speedup.verdict])


def _trial(trial: Trial) -> Text:
    where = "in PyTorch" if trial.backend == "torch" else f"on the engine ({trial.backend}), not in PyTorch"
    text = Text.assemble((f"measured {where}: ", "dim"), _gain(trial.prepared))
    if trial.remedy.action == "spelling":
        return text
    ready = "the operands are joined" if trial.remedy.action == "batch" else "the copy is made"
    text += Text.assemble(f" once {ready}, ", _gain(trial.with_copy), " with its cost")
    if (calls := trial.break_even_calls) and calls > 1:
        text.append(f"; one copy pays from {calls:,} calls on")
    return text


def _overview(report: BenchReport, width: int) -> Iterator[list[Text]]:
    yield wrapped(Text(f"{_machine(report)}. {_KEY if report.rivals else ''}", "dim"), width)
    columns = [(cells[0], cells[1:]) for cells in zip(*_grid(report), strict=True)]
    yield table(columns, width, numeric=True, optional=("GB/s",))


def _grid(report: BenchReport) -> Iterator[list[Text]]:
    """The headers, and then each row's cells."""
    rivals, targeted = report.rivals, report.targeted
    headers = ["case", "time", "GB/s", "of ceiling", *rivals, *(["target"] if targeted else [])]
    yield [Text(header, "dim") for header in headers]

    def means(name: str, rows: list[Row]) -> list[Text]:
        ratios = (mean_speedup(rows, rival) for rival in rivals)
        cells = [name, "", "", "", *(times(ratio) if ratio else "" for ratio in ratios)]
        return [Text(cell, "bold") for cell in cells + [""] * bool(targeted)]

    for group, members in groupby(report.rows, lambda row: row.group):
        rows = list(members)
        if group:
            yield means(group, rows)
        for row in rows:
            name = Text(f"{'  ' * bool(group)}{row.name}", "red" if row.errors else "")
            yield [
                name,
                *_measures(row),
                *(_ratio(row, r) for r in rivals),
                *_target(row)[: len(targeted)],
            ]
    if rivals:
        yield means("geometric mean", report.rows)
    if rivals and 0 < len(targeted) < len(report.rows):
        yield means("of those with a target", targeted)


def _measures(row: Row) -> list[Text]:
    if not row.entries:
        return [Text("-", "dim"), Text(), Text()]
    subject, share = row.entries[0], row.share_of_ceiling
    rates = [_figure(subject.bytes_per_second / 1e9), f"{share:.0%}"] if share else ["", ""]
    return [Text(cell) for cell in (duration(subject.timing.seconds), *rates)]


def _ratio(row: Row, rival: str) -> Text:
    if (speedup := row.speedup(rival)) is None:
        return Text()
    if row.is_busy and speedup.verdict == "inconclusive":
        return Text("busy", "yellow")
    mark = "~" if speedup.verdict == "inconclusive" else ""
    return Text(mark + times(speedup.ratio), _VERDICT_STYLES[speedup.verdict])


def _target(row: Row) -> list[Text]:
    if row.target is None:
        return [Text()]
    standing = (f" {row.standing}", _STANDING_STYLES[row.standing]) if row.standing else ""
    return [Text.assemble(f"{row.target.ratio:g}× {row.target.against}", standing)]


def _remarks(report: BenchReport) -> Iterator[tuple[str, str, str]]:
    """Errors and notes. In a table, those that differ only in their figures are said once."""
    for lead, style in (("error", "bold red"), ("note", "dim")):
        alike: dict[str, list[tuple[Row, str]]] = {}
        for row in report.rows:
            for text in row.errors if lead == "error" else row.notes:
                alike.setdefault(re.sub(r"[\d.,]+", "", text), []).append((row, text))
        for (row, text), *others in alike.values():
            names = ", ".join(other.name for other, _ in others[:_NAMES_SHOWN])
            more = f" and {len(others) - _NAMES_SHOWN} more" if len(others) > _NAMES_SHOWN else ""
            where = f"{row.name}: " if len(report.rows) > 1 else ""
            yield lead, style, f"{where}{text}" + (f"; likewise {names}{more}" if others else "")
    yield from (("note", "dim", text) for text in report.notes)
