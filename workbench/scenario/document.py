"""Where each key and value of a TOML file is. `tomllib` gives the data and forgets the places."""

import re
import tomllib
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import tree_sitter_toml
from tree_sitter import Language, Node, Parser

from opscope.workbench.language.source import Source, Span

Key = tuple[str | int, ...]  # ("case", 2, "expect", "shape")

_TOML = Language(tree_sitter_toml.language())
_ESCAPE = re.compile(r"\\(?:u[0-9A-Fa-f]{4}|U[0-9A-Fa-f]{8}|(?P<blank>\s+)|.)")


class _Place(NamedTuple):
    """Offsets in the text. A table's header and a list's item serve as both key and value."""

    key: tuple[int, int]
    value: tuple[int, int]


class Document:
    """A TOML text that is known to be valid. It is parsed for places only when one is asked for."""

    def __init__(self, path: Path, text: str) -> None:
        self.path = path
        self.source = Source(text, str(path), path.parent)

    def __reduce__(self) -> tuple[Any, ...]:
        return Document, (self.path, "")  # a worker is sent one case at a time, and needs only the path

    def holds(self, key: Key) -> bool:
        return key in self._first_under

    def span(self, key: Key, *, of_value: bool = False) -> Span:
        """The place of a key or of its value; failing that, of the nearest table around it."""
        if of_value and key in self._places:
            return self.source.span_at(*self._places[key].value)
        for length in range(len(key), 0, -1):
            if place := self._places.get(key[:length]) or self._first_under.get(key[:length]):
                return self.source.span_at(*place.key)
        return self.source.span_at(0, 0)

    def span_in_string(self, key: Key, start: int, end: int) -> Span:
        """The place of some characters of a string value, given by their offsets in the decoded string."""
        if key not in self._places:
            return self.span(key)
        first, last = self._places[key].value
        raw = self.source.text[first:last]
        return self.source.span_at(first + _raw_offset(raw, start), first + _raw_offset(raw, end))

    @cached_property
    def _first_under(self) -> dict[Key, _Place]:
        return {key[:n]: place for key, place in reversed(self._places.items()) for n in range(len(key) + 1)}

    @cached_property
    def _places(self) -> dict[Key, _Place]:
        # With a byte for each character, the parser's offsets are those of the text.
        tree = Parser(_TOML).parse(self.source.text.encode("ascii", "replace"))
        places = dict(self._inside(tree.root_node, ()))
        last_index: dict[Key, int] = {}  # of each array of tables
        for table in tree.root_node.children:
            if table.type in ("table", "table_array_element"):
                opener, name, closer, *_ = table.children
                key: Key = ()
                for part in self._parts(name):
                    key += (last_index[key], part) if key in last_index else (part,)
                if table.type == "table_array_element":
                    last_index[key] = last_index.get(key, -1) + 1
                    key += (last_index[key],)
                header = opener.start_byte, closer.end_byte
                places[key] = _Place(header, header)
                places.update(self._inside(table, key))
        return places

    def _inside(self, node: Node, key: Key) -> Iterator[tuple[Key, _Place]]:
        children = (child for child in node.named_children if not child.is_extra)
        for index, child in enumerate(children):
            if child.type == "pair":
                name, _, value, *_ = child.children
                inner = (*key, *self._parts(name))
            elif node.type == "array":
                name, value, inner = child, child, (*key, index)
            else:
                continue
            yield inner, _Place(name.byte_range, value.byte_range)
            if inner[-1] != "values":  # these are many, and the list's own place will do
                yield from self._inside(value, inner)

    def _parts(self, name: Node) -> list[str]:
        if name.type == "dotted_key":
            return [part for child in name.named_children for part in self._parts(child)]
        text = self.source.text[name.start_byte : name.end_byte]
        return list(tomllib.loads(f"{text} = 0")) if name.type == "quoted_key" else [text]


def comments_in(text: str) -> Iterator[str]:
    """Each comment of a TOML text, without its `#`."""
    pending = [Parser(_TOML).parse(text.encode()).root_node]
    while pending:
        node = pending.pop()
        pending += reversed(node.named_children)
        if node.type == "comment" and node.text:
            yield node.text.decode()[1:].removeprefix(" ")


def _raw_offset(raw: str, offset: int) -> int:
    quotes = 3 if raw[:3] in ('"""', "'''") else 1
    position = offset + quotes + raw.startswith("\n", quotes)
    for escape in _ESCAPE.finditer(raw) if raw[0] == '"' else ():
        is_blank = escape["blank"] is not None  # a backslash at a line's end stands for nothing
        if escape.start() >= position + is_blank:
            break
        position += len(escape[0]) - (not is_blank)
    return min(position, len(raw))


def key_text(key: Key) -> str:
    """`expect.plan.operands[1].strides`."""
    return "".join(f"[{part}]" if isinstance(part, int) else f".{part}" for part in key).lstrip(".")
