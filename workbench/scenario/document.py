"""Where each key and value of a TOML file is. `tomllib` gives the data and forgets the places."""

import re
import tomllib
from functools import cached_property
from pathlib import Path
from typing import Any, Literal, NamedTuple

from opscope.workbench.language.source import Source, Span

Key = tuple[str | int, ...]  # ("case", 2, "expect", "shape")

_BLANK = re.compile(r"(?:\s+|#.*)*+")
_KEY_PART = re.compile(r"""[ \t]*([\w-]+|"(?:[^"\\]|\\.)*+"|'[^']*')[ \t]*(\.?)""")
_SIMPLE_VALUE = re.compile(
    r'''"""(?:[^"\\]++|\\[\s\S]|"(?!""))*+"{3,5}|\'\'\'[\s\S]*?'{3,5}|"(?:[^"\\]++|\\.)*+"|'[^']*'|[^,\]}#\n]*[^,\]}#\s]'''
)
_ESCAPE = re.compile(r"\\(?:u[0-9A-Fa-f]{4}|U[0-9A-Fa-f]{8}|(?P<blank>\s+)|.)")


class Entry(NamedTuple):
    """A table header, a `key = value` line, or an item inside a value. Offsets count characters."""

    kind: Literal["header", "line", "item"]
    key: Key
    table: Key  # of the header that it stands under
    start: int
    key_end: int
    value_start: int
    end: int


class Document:
    """A TOML text that is known to be valid. It is scanned only when a place is asked for."""

    def __init__(self, path: Path, text: str) -> None:
        self.path = path
        self.source = Source(text, str(path), path.parent)

    def __reduce__(self) -> tuple[Any, ...]:
        return Document, (self.path, "")  # a worker is sent one case at a time, and needs only the path

    @cached_property
    def entries(self) -> list[Entry]:
        return _Scanner(self.source.text).scan()

    @cached_property
    def _by_key(self) -> dict[Key, Entry]:
        return {entry.key: entry for entry in self.entries}

    @cached_property
    def _first_under(self) -> dict[Key, Entry]:
        return {entry.key[:n]: entry for entry in reversed(self.entries) for n in range(len(entry.key) + 1)}

    def entry(self, key: Key) -> Entry | None:
        return self._by_key.get(key)

    def holds(self, key: Key) -> bool:
        return key in self._first_under

    def span(self, key: Key, *, of_value: bool = False) -> Span:
        """The place of a key or of its value; failing that, of the nearest table around it."""
        if of_value and (exact := self.entry(key)):
            return self.source.span_at(exact.value_start, exact.end)
        for length in range(len(key), 0, -1):
            if entry := self.entry(key[:length]) or self._first_under.get(key[:length]):
                return self.source.span_at(entry.start, entry.key_end)
        return self.source.span_at(0, 0)

    def span_in_string(self, key: Key, start: int, end: int) -> Span:
        """The place of some characters of a string value, given by their offsets in the decoded string."""
        entry = self._by_key[key]
        raw = self.source.text[entry.value_start : entry.end]
        return self.source.span_at(*(entry.value_start + _raw_offset(raw, offset) for offset in (start, end)))


def _raw_offset(raw: str, offset: int) -> int:
    quotes = 3 if raw[:3] in ('"""', "'''") else 1
    position = offset + quotes + raw.startswith("\n", quotes)
    for escape in _ESCAPE.finditer(raw) if raw[0] == '"' else ():
        is_blank = escape["blank"] is not None  # a backslash at a line's end stands for nothing
        if escape.start() >= position + is_blank:
            break
        position += len(escape[0]) - (not is_blank)
    return min(position, len(raw))


class _Scanner:
    def __init__(self, text: str) -> None:
        self._text = text
        self._at = 0
        self._table: Key = ()
        self._last_index: dict[Key, int] = {}  # of each array of tables
        self._entries: list[Entry] = []

    def scan(self) -> list[Entry]:
        while self._peek():
            if self._text[self._at] == "[":
                self._header()
            else:
                self._pair(self._table, "line")
        return sorted(self._entries, key=lambda entry: entry.start)

    def _match(self, pattern: re.Pattern[str]) -> re.Match[str]:
        match = pattern.match(self._text, self._at)
        assert match, f"the TOML at offset {self._at} is valid, and must be understood"
        self._at = match.end()
        return match

    def _peek(self) -> str:
        """The next character that is no blank or comment."""
        self._match(_BLANK)
        return self._text[self._at : self._at + 1]

    def _key(self) -> tuple[list[str], int]:
        parts = []
        while True:
            match = self._match(_KEY_PART)
            parts.append(tomllib.loads(f"k = {match[1]}")["k"] if match[1][0] in "'\"" else match[1])
            if not match[2]:
                return parts, match.end(1)

    def _header(self) -> None:
        start = self._at
        brackets = 2 if self._text.startswith("[[", start) else 1
        self._at += brackets
        *parents, last = self._key()[0]
        self._at += brackets
        key: Key = ()
        for part in parents:
            key += (part,)
            key += (self._last_index[key],) if key in self._last_index else ()
        key += (last,)
        if brackets == 2:
            self._last_index[key] = self._last_index.get(key, -1) + 1
            key += (self._last_index[key],)
        self._table = key
        self._entries.append(Entry("header", key, key, start, self._at, start, self._at))

    def _pair(self, parent: Key, kind: Literal["line", "item"]) -> None:
        start = self._at
        parts, key_end = self._key()
        self._at += 1  # the equals sign
        self._peek()
        key, value_start = (*parent, *parts), self._at
        self._value(key)
        self._entries.append(Entry(kind, key, self._table, start, key_end, value_start, self._at))

    def _value(self, key: Key) -> None:
        closer = {"[": "]", "{": "}"}.get(self._text[self._at])
        if closer is None:
            self._match(_SIMPLE_VALUE)
            return
        self._at += 1
        index = 0
        while (character := self._peek()) != closer:
            if character == ",":
                self._at += 1
                index += 1
            elif closer == "}":
                self._pair(key, "item")
            else:
                start = self._at
                self._value((*key, index))
                if "values" not in key:  # these are many, and the list's own place will do
                    self._entries.append(
                        Entry("item", (*key, index), self._table, start, self._at, start, self._at)
                    )
        self._at += 1


def key_text(key: Key) -> str:
    """`expect.plan.operands[1].strides`."""
    return "".join(f"[{part}]" if isinstance(part, int) else f".{part}" for part in key).lstrip(".")
