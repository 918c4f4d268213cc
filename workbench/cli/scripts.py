"""What the commands that run a user's script share."""

from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, NoReturn

import typer

from opscope.workbench.children import Ending
from opscope.workbench.cli.output import ExitCode, save_page

if TYPE_CHECKING:
    from opscope.workbench.trace.report import TraceReport

_KILLED_BY_SIGNAL = 128  # a shell adds the signal's number

ScriptArguments = Annotated[
    list[str] | None, typer.Argument(metavar="[ARG]...", help="For the script, but for a last --json.")
]


def split_arguments(arguments: list[str] | None, as_json: bool) -> tuple[list[str], bool]:
    """The script's own arguments, and whether JSON is wanted."""
    arguments = arguments or []
    if arguments[:1] == ["--"]:
        return arguments[1:], as_json
    if arguments[-1:] == ["--json"] and not as_json:
        return arguments[:-1], True
    return arguments, as_json


def finish_as(ending: Ending) -> NoReturn:
    if ending.stopped_by:
        raise typer.Exit(_KILLED_BY_SIGNAL + ending.stopped_by)
    raise typer.Exit(ExitCode.FINDING if ending.status else ExitCode.OK)


def save_trace_page(path: Path | None, report: "TraceReport") -> None:
    if path:
        from opscope.workbench.render.trace import trace_lines
        from opscope.workbench.render.trace_marks import notable_calls

        title = f"opscope trace: {' '.join(report.trace.command)}"
        save_page(path, title, partial(trace_lines, report), notable_calls(report))
