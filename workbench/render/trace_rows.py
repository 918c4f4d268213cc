"""The parts that the sections of a trace's report are made of."""

import os

from rich.text import Text

from opscope.workbench.language.source import printable
from opscope.workbench.render.bench import duration
from opscope.workbench.render.lines import clipped, hanging, padded
from opscope.workbench.trace.report import TraceReport

LEAST_SHARE = 0.01  # of the time, for a row to be worth showing
_SHARE_WIDTH, _TIME_WIDTH = 6, 10
ROW_MARGIN = _SHARE_WIDTH + _TIME_WIDTH + 2


def short_path(file: str) -> str:
    """From the working directory, or from the folder of installed packages."""
    file = file.rpartition("-packages" + os.sep)[2]
    return printable(file.removeprefix(os.getcwd() + os.sep).removeprefix("." + os.sep))


def place_words(file: str | None, line: int | None) -> str:
    return f"{short_path(file)}:{line}" if file else "no Python line"


def source_lines(report: TraceReport, file: str | None, line: int | None, width: int) -> list[Text]:
    source = printable(report.trace.source_at(file or "", line or 0)).replace("\t", " ")
    return [clipped(Text.assemble(("│ ", "dim"), source), width)] if source else []


def timed_row(seconds: float, total: float | None, words: Text, width: int) -> list[Text]:
    """A share if there is a total, a time, and words that wrap beside them."""
    share = Text(f"{seconds / total:.0%}" if total else "", "bold")
    time = Text(duration(seconds), "bold" if total else "dim")
    lead = Text.assemble(padded(share, _SHARE_WIDTH, right=True), padded(time, _TIME_WIDTH, right=True), "  ")
    return hanging(lead, words, width)
