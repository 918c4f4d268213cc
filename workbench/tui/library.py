"""The scenario files on offer, what is known of their cases, and the browser's place among them."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from opscope.engine.core.errors import OpError
from opscope.workbench.scenario import Case, MalformedScenarios, Outcome, load_scenario
from opscope.workbench.scenario.loading import scenario_files
from opscope.workbench.scenario.recorded import usage_in
from opscope.workbench.tui.session import Document


@dataclass
class Shelf:
    """One file. It is read when its cases are first wanted."""

    path: Path
    is_open: bool = False
    title: str = ""
    errors: list[OpError] = field(default_factory=list)
    outcomes: dict[str, Outcome] = field(default_factory=dict)  # by the name of the case

    @cached_property
    def cases(self) -> list[Case]:
        try:
            _, self.title, cases = load_scenario(self.path)
        except MalformedScenarios as malformed:
            self.errors = malformed.errors
            return []
        self.errors = []
        return cases

    def reload(self) -> None:
        vars(self).pop("cases", None)


class Row(NamedTuple):
    shelf: Shelf
    case: Case | None = None

    @property
    def outcome(self) -> Outcome | None:
        return self.shelf.outcomes.get(self.case.name) if self.case else None

    @property
    def is_bad(self) -> bool:
        return self.outcome.is_bad if self.outcome else not self.case and bool(self.shelf.errors)


class Library:
    def __init__(self, paths: Sequence[Path] = ()) -> None:
        self.shelves: list[Shelf] = []
        for path in paths:
            for file in scenario_files(path):
                self.shelf_of(file)
        if self.shelves:
            self.shelves[0].is_open = True
        self.cursor = 0
        self.words = ""  # the filter
        self.opened: Row | None = None  # the case that was last put in the editor

    def shelf_of(self, path: Path) -> Shelf:
        real = os.path.realpath(path)
        if not (shelf := next((s for s in self.shelves if os.path.realpath(s.path) == real), None)):
            self.shelves.append(shelf := Shelf(path))
        return shelf

    def listed(self, shelf: Shelf) -> list[Case]:
        """The cases that pass the filter: each of its words is in the file's or the case's name."""
        words = self.words.casefold().split()
        return [
            c for c in shelf.cases if all(word in f"{shelf.path.name} {c.name}".casefold() for word in words)
        ]

    def rows(self, *, unfolded: bool = False) -> list[Row]:
        rows = []
        for shelf in self.shelves:
            if (cases := self.listed(shelf)) or not self.words:
                rows += [Row(shelf), *(Row(shelf, case) for case in cases if shelf.is_open or unfolded)]
        return rows

    @property
    def row(self) -> Row | None:
        rows = self.rows()
        return rows[min(self.cursor, len(rows) - 1)] if rows else None

    def choose(self, index: int) -> None:
        self.cursor = max(0, min(index, len(self.rows()) - 1))

    def reveal(self, row: Row) -> None:
        row.shelf.is_open = True
        if _position(row, self.rows()) is None:
            self.words = ""
        self.cursor = _position(row, self.rows()) or 0

    def set_filter(self, words: str) -> None:
        self.words, self.cursor = words.strip(), 0
        for shelf in self.shelves:
            shelf.is_open |= bool(self.words and self.listed(shelf))

    def next_failure(self) -> None:
        rows = self.rows(unfolded=True)
        start = (_position(self.row, rows) or 0) + 1
        if not (found := next((row for row in rows[start:] + rows[:start] if row.is_bad), None)):
            raise OpError("argument", "no case has failed")
        self.reveal(found)

    def neighbour(self, by: int) -> Row:
        """The case `by` places from the opened one, round its file. If none was opened, the very first."""
        shelf = self.opened.shelf if self.opened else next((s for s in self.shelves if s.cases), None)
        if not (shelf and shelf.cases):
            raise OpError("argument", "there is no scenario case to open")
        rows = [Row(shelf, case) for case in shelf.cases]
        position = _position(self.opened, rows)
        return rows[0 if position is None else (position + by) % len(rows)]

    def take(self, row: Row) -> Document:
        """A case as a program for the editor."""
        case, self.opened = row.case, row
        assert case
        seed = f"torch.manual_seed({case.seed})" if case.seed else ""
        try:
            parts = [case.program().source.text]
        except OpError:
            parts = [case.setup, case.run]  # the editor will point at what is wrong
        text = "\n".join(filter(None, (part.strip() for part in (seed, *parts))))
        number = [other.name for other in row.shelf.cases].index(case.name) + 1
        title = f"{row.shelf.path.stem} {number}/{len(row.shelf.cases)} · {case.name}"
        return Document(text, title, case.path.parent, case.device, " · ".join(description_lines(case)[:2]))


def description_lines(case: Case) -> list[str]:
    """Prose is one line. A recorded case has its usage, and then a line for each place that made the call."""
    lines = case.description.split("\n") if usage_in(case.description) else [case.description]
    return [" ".join(line.split()) for line in lines if line.strip()]


def _position(row: Row | None, rows: Sequence[Row]) -> int | None:
    """By name, since reloading a file makes new cases."""
    name = row and row.case and row.case.name
    matching = (
        k for k, r in enumerate(rows) if row and r.shelf is row.shelf and (r.case and r.case.name) == name
    )
    return next(matching, None)
