"""A replay in the terminal: each failure, what an update changed, and the totals."""

from collections.abc import Iterable

from rich.text import Text

from opscope.workbench.render.errors import printable, render_span
from opscope.workbench.scenario import Outcome
from opscope.workbench.scenario.reports import Replay

STATUS_STYLES = {"passed": "green", "failed": "red", "error": "red", "skipped": "yellow", "xfailed": "yellow"}

_DIFF_STYLES = {"-": "red", "+": "green", "@": "cyan"}


def render_status(outcome: Outcome) -> Text:
    line = Text.assemble((f"{outcome.status.upper():7} ", f"bold {STATUS_STYLES[outcome.status]}"))
    line.append(printable(outcome.case.id))
    return line.append(f"  ({printable(outcome.remark)})", "dim") if outcome.remark else line


def render_failure(outcome: Outcome, rerun_command: str, width: int = 100) -> Text:
    lines = []
    for problem in outcome.problems:
        lines.append(Text(printable(problem.headline), "bold"))
        lines += render_span(outcome.span(problem), width - 2).split()
        lines += [Text("  ") + line for line in diff_lines(problem.detail)]
    lines.append(Text.assemble(("rerun: ", "dim"), printable(rerun_command)))
    return Text("\n  ").join([render_status(outcome), *lines])


def diff_lines(lines: Iterable[str]) -> list[Text]:
    return [Text(printable(line), _DIFF_STYLES.get(line[:1], "")) for line in lines]


def render_totals(replay: Replay, seconds: float, not_run: int = 0) -> Text:
    lines = [Text(remark, "yellow") for remark in replay.remarks]
    is_bad = any(outcome.is_bad for outcome in replay.outcomes)
    colour = "red" if is_bad else "green" if replay.counts["passed"] else "yellow"
    totals = Text.assemble((replay.summary, f"bold {colour}"))
    totals.append(f", {not_run:,} not run" if not_run else "").append(f" in {seconds:.1f} s", "dim")
    return Text("\n").join([*lines, totals])
