"""Setting and removing keys in TOML text. Every line that is not changed stays as it is."""

from collections import defaultdict
from collections.abc import Mapping
from typing import Any

import tomlkit

from opscope.workbench.scenario.document import Document, Entry, Key

_LINE_WIDTH = 100


def edited(document: Document, changes: Mapping[Key, Any]) -> str:
    """The document's text with each key set to its value, or removed if that is None."""
    editor = _Editor(document)
    for key, value in changes.items():
        editor.change(key, value)
    return editor.text()


def apply_change(data: Any, key: Key, value: Any) -> None:
    """Make one change in parsed data, be it Python's own or tomlkit's."""
    *parents, last = key
    for part in parents:
        if isinstance(part, str) and part not in data:
            data[part] = {} if type(data) is dict else tomlkit.inline_table()
        data = data[part]
    if value is not None:
        data[last] = value if type(data) is dict else _item(value)
    elif last in data:
        del data[last]


class _Editor:
    """Works line by line, since a round trip through tomlkit would move comments that follow a case."""

    def __init__(self, document: Document) -> None:
        self._document = document
        self._source = document.source.text
        self._splices: list[tuple[int, int, str]] = []
        self._inline: dict[Entry, Any] = {}  # values that are changed inside
        self._by_case: dict[Key, list[Entry]] = defaultdict(list)
        for entry in document.entries:
            if entry.kind != "item":
                self._by_case[entry.key[:2]].append(entry)

    def change(self, key: Key, value: Any) -> None:
        around = (self._document.entry(key[:length]) for length in range(1, len(key) + 1))
        line = next((entry for entry in around if entry and entry.kind == "line"), None)
        if line and line.key != key:
            if line not in self._inline:
                self._inline[line] = _editable(self._source[line.value_start : line.end])
            apply_change(self._inline[line], key[len(line.key) :], value)
        elif line and value is not None:
            self._splices.append((line.value_start, line.end, _value_text(value, self._indent(line))))
        else:
            self._remove(key)
            if value is not None:
                self._insert(key, value)

    def text(self) -> str:
        inline = [
            (line.value_start, line.end, _item(item).as_string()) for line, item in self._inline.items()
        ]
        pieces, position = [], 0
        for start, end, text in sorted([*self._splices, *inline], key=lambda splice: splice[:2]):
            pieces += [self._source[position:start], text]
            position = max(position, end)
        return "".join([*pieces, self._source[position:]])

    def _remove(self, key: Key) -> None:
        for entry in self._by_case[key[:2]]:
            if entry.key[: len(key)] == key:
                start, end = self._source.rfind("\n", 0, entry.start), self._line_end(entry)
                comment = self._source[entry.end : end].strip()
                self._splices.append((entry.start, end, comment) if comment else (start, end, ""))

    def _insert(self, key: Key, value: Any) -> None:
        """Add a line at the end of the innermost table that has a header."""
        entries = self._by_case[key[:2]]
        headers = [e.key for e in entries if e.kind == "header" and e.key == key[:-1][: len(e.key)]]
        table = max(headers, key=len)
        last = [entry for entry in entries if entry.table == table][-1]
        name = ".".join(tomlkit.key(str(part)).as_string() for part in key[len(table) :])
        indent, end = self._indent(last), self._line_end(last)
        self._splices.append((end, end, f"\n{indent}{name} = {_value_text(value, indent)}"))

    def _line_end(self, entry: Entry) -> int:
        end = self._source.find("\n", entry.end)
        return len(self._source) if end < 0 else end

    def _indent(self, entry: Entry) -> str:
        return self._source[self._source.rfind("\n", 0, entry.start) + 1 : entry.start]


def _editable(text: str) -> Any:
    """A value of several lines keeps its layout and comments through tomlkit. One line is written afresh."""
    item = tomlkit.value(text)
    return item if "\n" in text else item.unwrap()


def _item(value: Any) -> Any:
    """A value in its one-line form, tables included."""
    if type(value) is dict:
        table = tomlkit.inline_table()
        table.update({name: _item(item) for name, item in value.items()})
        return table
    if type(value) is list:
        array = tomlkit.array()
        array.extend(map(_item, value))
        return array
    return tomlkit.item(value)


def _value_text(value: Any, indent: str) -> str:
    """A list of tables gets a line for each, and a long list is wrapped."""
    if not isinstance(value, list):
        return str(_item(value).as_string())
    # Python spells numbers as TOML does, and far quicker than tomlkit.
    items = [repr(item) if type(item) in (int, float) else _item(item).as_string() for item in value]
    has_tables = any(isinstance(item, dict) for item in value)
    if not has_tables and len(", ".join(items)) < _LINE_WIDTH - 24:
        return f"[{', '.join(items)}]"
    lines: list[str] = []
    for item in items:
        if has_tables or not lines or len(lines[-1]) + len(item) + 2 > _LINE_WIDTH:
            lines.append(f"{indent}   ")
        lines[-1] += f" {item},"
    return "\n".join(["[", *lines, f"{indent}]"])
