"""Data to stdout, diagnostics to stderr, and the exit status. Rich is imported only for text."""

import json
import os
import re
import sys
from enum import IntEnum
from pathlib import Path
from typing import TYPE_CHECKING, Any, NoReturn

import typer

from opscope.engine.core.errors import REJECTIONS, OpError
from opscope.workbench import files

if TYPE_CHECKING:
    from collections.abc import Iterable

    from rich.console import Console, RenderableType
    from rich.text import Text

    from opscope.workbench.render.lines import View

_PIPE_WIDTH = 120
_LEAST_WIDTH = 20  # some terminals claim to have no columns at all


class ExitCode(IntEnum):
    OK = 0
    FINDING = 1  # a mismatch, a finding or a rejected op call
    USAGE = 2  # malformed input
    FAULT = 3  # in opscope itself
    INCONCLUSIVE = 4  # nothing failed, but what was asked for was not tested
    BROKEN_PIPE = 141  # as a shell reports SIGPIPE


VERDICT_CODES = {"passed": ExitCode.OK, "failed": ExitCode.FINDING, "inconclusive": ExitCode.INCONCLUSIVE}


def exit_code(error: OpError | None) -> ExitCode:
    if error is None:
        return ExitCode.OK
    if error.kind in REJECTIONS:
        return ExitCode.FINDING
    return ExitCode.FAULT if error.kind == "internal" else ExitCode.USAGE


def finish(code: ExitCode) -> NoReturn:
    raise typer.Exit(int(code))


def console(*, stderr: bool = False) -> "Console":
    """Strings printed on it stay text: it reads no markup or emoji codes in them."""
    from rich.console import Console

    stream = sys.stderr if stderr else sys.stdout
    width = None if stream.isatty() or "COLUMNS" in os.environ else _PIPE_WIDTH
    made = Console(stderr=stderr, width=width, markup=False, emoji=False, highlight=False)
    if made.width < _LEAST_WIDTH:
        made.width = _LEAST_WIDTH
    return made


def show(renderable: "RenderableType") -> None:
    output = console()
    with output.capture() as captured:
        output.print(renderable)
    # Tables pad their last column, which only gets in the way of copying.
    sys.stdout.write(re.sub(r" +$", "", captured.get(), flags=re.MULTILINE))


def show_error(error: OpError) -> None:
    from opscope.workbench.render.errors import render_error

    errors = console(stderr=True)
    errors.print(render_error(error, errors.width), soft_wrap=True)


def print_json(data: object) -> None:
    """One document: indented in a terminal, and on one line in a pipe."""
    print(json.dumps(data, indent=2 if sys.stdout.isatty() else None, allow_nan=False))


def save_page(
    path: Path | None, title: str, view: "View", details: "Iterable[tuple[Text, View]]" = ()
) -> None:
    """For `--html`, if it was given."""
    if path:
        from opscope.workbench.render.html import html_page

        files.write_text(path, html_page(title, view, details))


def present(command: str, report: Any, view: "View", html: Path | None, *, as_json: bool) -> None:
    """A report as JSON or as text, and as a page too if one was asked for."""
    from opscope.workbench.render.lines import Fitted

    if as_json:
        print_json(report.to_json())
    else:
        show(Fitted(view))
    save_page(html, f"opscope {command}", view)
