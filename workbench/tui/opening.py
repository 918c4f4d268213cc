"""What the TUI opens with: the tour, a program, scenario files, or traces."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from opscope.engine.core.errors import UsageError, suggestion
from opscope.workbench import files
from opscope.workbench.language import ProgramError, read_program
from opscope.workbench.scenario import MalformedScenarios
from opscope.workbench.scenario.recorded import Usage, usage_in
from opscope.workbench.tui.library import Library, Row
from opscope.workbench.tui.session import Document, Session

if TYPE_CHECKING:
    from opscope.workbench.tui.pages.trace import TracePage


def opening(target: str | None, device: str = "cpu") -> tuple[Session, Library]:
    """`target` is a program or its file, a scenario file or folder, or `FILE::CASE`."""
    bundled = files.bundled_scenarios()
    file, _, name = (target or "").partition("::")
    if target is None:
        library = Library([bundled / "tour.toml", bundled])
    elif os.path.isdir(file) or (files.is_toml(file) and (os.path.exists(file) or "(" not in file)):
        library = Library([Path(file)])
    else:
        return Session(_program(target), device), Library([bundled / "tour.toml", bundled])
    row = _first_case(library, name, file)
    if name or (row.case and usage_in(row.case.description)):
        library.reveal(row)
    return Session(library.take(row), device), library


def trace_page(session: Session, paths: Sequence[str]) -> "TracePage":
    """Of one trace, or of two that are compared."""
    from opscope.workbench.trace.diff.report import diff_traces
    from opscope.workbench.trace.file import read_trace
    from opscope.workbench.trace.report import TraceReport
    from opscope.workbench.tui.pages.trace import TracePage
    from opscope.workbench.tui.trace_tree import TraceTree

    if len(paths) == 1:
        return TracePage(session, TraceTree(TraceReport(read_trace(Path(paths[0])), paths[0])))
    diff = diff_traces(*map(Path, paths))
    return TracePage(session, TraceTree(diff.reports[1], diff))


def _program(target: str) -> Document:
    """A program that does not parse still opens, so that it can be mended."""
    try:
        source = read_program(target).source
    except ProgramError as error:
        if error.span is None:
            raise
        source = error.span.source
    return Document(
        source.text.rstrip(), "" if source.origin.startswith("<") else source.origin, source.folder
    )


def _first_case(library: Library, name: str, file: str) -> Row:
    """Of a recording, the costliest."""
    for shelf in library.shelves:
        if cases := [x for x in shelf.cases if not name or x.name in (name, f"{name}[{x.variant}]")]:
            return Row(shelf, max(cases, key=lambda x: (usage_in(x.description) or Usage(0, 0)).bytes_moved))
    if errors := [error for shelf in library.shelves for error in shelf.errors]:
        raise MalformedScenarios(errors)
    names = [case.name for shelf in library.shelves for case in shelf.cases]
    missing = f"case named `{name}`{suggestion(name, names)}" if name else "[[case]]"
    raise UsageError(f"{file} has no {missing}")
