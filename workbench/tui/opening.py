"""What the TUI opens with: the tour, a program, or scenario files."""

import os
from pathlib import Path

from opscope.engine.core.errors import OpError, suggestion
from opscope.workbench import files
from opscope.workbench.language import ProgramError, read_program
from opscope.workbench.scenario import MalformedScenarios
from opscope.workbench.tui.library import Library, Row
from opscope.workbench.tui.session import Document, Session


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
    if name:
        library.reveal(row)
    return Session(library.take(row), device), library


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
    for shelf in library.shelves:
        for case in shelf.cases:
            if not name or case.name in (name, f"{name}[{case.variant}]"):
                return Row(shelf, case)
    if errors := [error for shelf in library.shelves for error in shelf.errors]:
        raise MalformedScenarios(errors)
    names = [case.name for shelf in library.shelves for case in shelf.cases]
    missing = f"case named `{name}`{suggestion(name, names)}" if name else "[[case]]"
    raise OpError("syntax", f"{file} has no {missing}")
