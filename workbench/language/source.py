"""Text that a user wrote, places in it, and errors that point at them."""

import re
from bisect import bisect_right
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate
from pathlib import Path
from typing import NamedTuple
from unicodedata import category, name

from opscope.engine.core.errors import ErrorKind, OpError, UsageError

_CONTROL = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff]")
_LOOKALIKES = {
    **dict.fromkeys("‘’", "a curly quote; type a straight one (')"),
    **dict.fromkeys("“”", 'a curly quote; type a straight one (")'),
    **dict.fromkeys("−–—", "a dash; type a minus sign (-)"),
    "…": "an ellipsis character; type three dots (...)",
    "`": "Markdown's; leave out the quotes or the fence around the code",
    "×": "a multiplication sign; type a star (*)",
}


@dataclass(frozen=True)
class Source:
    text: str  # with `\n` between lines
    origin: str = "<program>"  # the file's name, for messages
    folder: Path | None = None  # where `load` looks; None for the working directory
    as_script: str = ""  # the command that runs it as Python

    @cached_property
    def lines(self) -> list[str]:
        return self.text.split("\n")

    def span_at(self, start: int, end: int) -> "Span":
        """The span between two character offsets."""
        return Span(self, *self._position(start), *self._position(end))

    def offset(self, line: int, column: int) -> int:
        return self._line_starts[line - 1] + column - 1

    @cached_property
    def _line_starts(self) -> list[int]:
        return [0, *accumulate(len(line) + 1 for line in self.lines[:-1])]

    def _position(self, offset: int) -> tuple[int, int]:
        line = bisect_right(self._line_starts, offset)
        return line, offset - self._line_starts[line - 1] + 1


class Span(NamedTuple):
    """Lines and columns count characters from 1. The end column is just past the last character."""

    source: Source
    line: int
    column: int
    end_line: int
    end_column: int

    @property
    def location(self) -> str:
        return f"{self.source.origin}:{self.line}:{self.column}"

    @property
    def text(self) -> str:
        lines = self.source.lines[self.line - 1 : self.end_line] or [""]
        lines[-1] = lines[-1][: self.end_column - 1]
        lines[0] = lines[0][self.column - 1 :]
        return "\n".join(lines)


class ProgramError(OpError):
    """An error in a program or a scenario file, with its place if that is known."""

    def __init__(self, kind: ErrorKind, message: str, span: Span | None = None) -> None:
        super().__init__(kind, message)
        self.span = span

    @staticmethod
    def of(error: OpError, span: Span | None = None) -> "ProgramError":
        """The same error at a place, and without its frames."""
        placed = ProgramError(error.kind, str(error), span)
        placed.needs_values, placed.is_malformed = error.needs_values, error.is_malformed
        return placed

    @property
    def as_script(self) -> str:
        """If the program is outside the language, the command that takes it."""
        is_outside = self.is_malformed or self.kind == "unsupported"
        return self.span.source.as_script if self.span and is_outside else ""


def malformed(message: str, span: Span | None = None) -> ProgramError:
    return ProgramError.of(UsageError(message), span)


def printable(text: str) -> str:
    """Users' text, with nothing left in it that a terminal would obey."""
    return _CONTROL.sub("\ufffd", text)


def lookalike(character: str) -> str | None:
    """What to say of a character that word processors put in place of the one that was typed."""
    if character and not character.isascii() and category(character) in ("Zs", "Cf"):
        return f"this is an invisible {name(character, 'character').lower()}; delete it, or type a space"
    return f"{character} is {_LOOKALIKES[character]}" if character in _LOOKALIKES else None
