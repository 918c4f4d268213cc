"""Writing observed results and plans into scenario files as expectations."""

import difflib
import re
import tomllib
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

from opscope.engine.core.errors import OpError, UsageError
from opscope.workbench import files
from opscope.workbench.scenario.case import Outcome
from opscope.workbench.scenario.document import Document, Key
from opscope.workbench.scenario.editing import edited

_CASE_START = re.compile(r"\n(?=[ \t]*\[\[[ \t]*case[ \t]*\]\])")


class Update(NamedTuple):
    path: Path
    cases: list[str]  # the names of those that changed
    before: str
    after: str

    def diff(self) -> list[str]:
        """A unified diff. It is made case by case, since difflib's time is quadratic in a whole file."""
        olds, news = _CASE_START.split(self.before), _CASE_START.split(self.after)
        pairs = zip(olds, news, strict=True) if len(olds) == len(news) else [(self.before, self.after)]
        lines, old_line, new_line = [f"--- {self.path}", f"+++ {self.path}"], 1, 1
        for old_text, new_text in pairs:
            old, new = old_text.split("\n"), new_text.split("\n")
            lines += _hunks(old, new, old_line, new_line)
            old_line, new_line = old_line + len(old), new_line + len(new)
        return lines


def _hunks(old: list[str], new: list[str], old_line: int, new_line: int) -> Iterator[str]:
    for group in difflib.SequenceMatcher(None, old, new, autojunk=False).get_grouped_opcodes(2):
        (_, old_start, _, new_start, _), (_, _, old_end, _, new_end) = group[0], group[-1]
        removed = f"-{old_line + old_start},{old_end - old_start}"
        yield f"@@ {removed} +{new_line + new_start},{new_end - new_start} @@"
        for tag, old_start, old_end, new_start, new_end in group:
            yield from (f"{' ' if tag == 'equal' else '-'}{line}" for line in old[old_start:old_end])
            yield from (f"+{line}" for line in new[new_start:new_end] if tag != "equal")


def update_files(outcomes: Iterable[Outcome]) -> list[Update]:
    """Write the changes of outcomes that were replayed with `Options(updating=True)`."""
    updates = proposed_updates(outcomes)
    for update in updates:
        write_update(update)
    return updates


def proposed_updates(outcomes: Iterable[Outcome]) -> list[Update]:
    """What `update_files` would write."""
    by_file: dict[Document, list[Outcome]] = {}
    for outcome in outcomes:
        if _changes(outcome):
            by_file.setdefault(outcome.case.document, []).append(outcome)
    return [_update(document, changed) for document, changed in by_file.items()]


def cautions(outcomes: Iterable[Outcome]) -> list[str]:
    """What an update leaves out, and each error that it comes to expect."""
    return [f"{outcome.case.id}: {caution}" for outcome in outcomes for caution in outcome.verdict.cautions]


def _changes(outcome: Outcome) -> dict[Key, Any]:
    """By their keys in the file. One combination of parameters never changes what the others expect."""
    case = outcome.case
    changes = {(*case.own_key, "expect", *key): value for key, value in outcome.verdict.changes.items()}
    removes_shared = any(value is None and not case.document.holds(key) for key, value in changes.items())
    edits_shared_list = any(isinstance(key[-2], int) and not case.document.holds(key[:-1]) for key in changes)
    return {} if removes_shared or edits_shared_list else changes


def _update(document: Document, outcomes: list[Outcome]) -> Update:
    path, before = document.path, document.source.text
    changes = {key: value for outcome in outcomes for key, value in _changes(outcome).items()}
    after = edited(before, changes)
    _verify(path, before, after, changes)
    return Update(path, [outcome.case.name for outcome in outcomes], before, after)


def write_update(update: Update) -> None:
    path, _, before, after = update
    saved = files.read_bytes(path)
    if files.decode(saved, str(path)) != before:
        raise UsageError(f"{path} was edited during the replay, so it is not updated; run again")
    files.write_bytes(path, files.encode_like(saved, after))


def _verify(path: Path, before: str, after: str, changes: dict[Key, Any]) -> None:
    """The new text must read as the old data with just these changes."""
    intended = tomllib.loads(before)
    for (*parents, last), value in changes.items():
        table: Any = intended
        for part in parents:
            table = table[part] if isinstance(part, int) else table.setdefault(part, {})
        table[last] = {} if value is None else value
    try:
        is_right = _comparable(tomllib.loads(after)) == _comparable(intended)
    except tomllib.TOMLDecodeError:
        is_right = False
    if not is_right:
        raise OpError("internal", f"updating {path} would have damaged it, so it is unchanged")


def _comparable(data: Any) -> Any:
    """With NaN equal to itself, and without the tables that removing their last key leaves empty."""
    if isinstance(data, dict):
        return {key: item for key, value in data.items() if (item := _comparable(value)) != {}}
    return [_comparable(item) for item in data] if isinstance(data, list) else repr(data)
