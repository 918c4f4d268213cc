"""The program editor: highlighting, completion of op names, and errors where they are."""

import re
from collections.abc import Iterable
from typing import ClassVar

from rich.text import Text
from textual.binding import Binding, BindingType
from textual.content import Content
from textual.geometry import Region
from textual.widgets import TextArea

from opscope.engine.core import dtypes
from opscope.engine.core.errors import OpError
from opscope.engine.core.strides import MemoryFormat
from opscope.engine.dispatch.registry import FUNCTIONS, METHODS, PROPERTIES
from opscope.workbench.language import ProgramError, Span

_TOKEN = re.compile(
    r"""(?P<comment>\#.*)|(?P<string>"[^"]*"?|'[^']*'?)|(?P<number>\b\d[\w.]*)|(?P<name>[^\W\d]\w*)"""
)
_WORD_BEFORE_CURSOR = re.compile(r"(?:(\w*|[)\]])(\.))?([^\W\d]\w*)$")
_TOKEN_STYLES = {"comment": "dim italic", "string": "green", "number": "yellow"}
_KEYWORDS = {"import", "from", "as", "with", "del", "True", "False", "None"}
_CONSTANTS = {*dtypes.BY_NAME, *(memory_format.value for memory_format in MemoryFormat)}
_PLACEHOLDER = "Type a program, such as randn(4, 3).t() + 1"
_MODULES = {"torch", "F", "engine"}


def completion(before_cursor: str, text: str) -> str:
    """The rest of the shortest op name that the word before the cursor begins."""
    if not (match := _WORD_BEFORE_CURSOR.search(before_cursor)) or "#" in before_cursor:
        return ""
    owner, dot, word = match.groups()
    names: Iterable[str] = (
        (*METHODS, *PROPERTIES) if dot and owner not in _MODULES else (*FUNCTIONS, *_CONSTANTS)
    )
    is_variable = not dot and (len(word) < 2 or re.search(rf"\b{word}\s*=[^=]", text))
    if is_variable or word in names:
        return ""
    fitting = [name for name in names if name.startswith(word) and name.isidentifier()]
    return min(fitting, key=lambda name: (len(name), name), default=word).removeprefix(word)


class Editor(TextArea):
    BINDINGS: ClassVar[list[BindingType]] = [Binding("tab", "complete", show=False)]

    _frame = ("", "")
    _mark: tuple[Span | None, str] = (None, "")

    def __init__(self, text: str) -> None:
        super().__init__(text, id="editor", highlight_cursor_line=False, placeholder=_PLACEHOLDER)
        self.cursor_blink = False

    def show(self, title: str, device: str, error: OpError | None, call: Span | None) -> None:
        """The place of the error is underlined in red or, if there is none, that of the selected call."""
        span = error.span if isinstance(error, ProgramError) else None
        place = f"{span.line}:{span.column} " if span else ""
        frame = title or "Program", f"✗ {place}{error}" if error else device
        if frame != self._frame:
            self._frame = frame
            self.border_title, self.border_subtitle = map(Content, frame)
            self.set_class(error is not None, "failing")
        mark = (span, "underline bold red") if span else (call, "underline")
        if mark != self._mark:
            self._mark = mark
            self.notify_style_update()  # forgets the rendered lines
            self.refresh()
            if mark[0] and not self.has_focus and mark[0].line <= self.document.line_count:
                _, row = self.wrapped_document.location_to_offset((mark[0].line - 1, 0))
                self.scroll_to_region(Region(0, row, 1, 1), animate=False)

    def get_line(self, line_index: int) -> Text:
        line = super().get_line(line_index)
        for token in _TOKEN.finditer(line.plain):
            line.stylize(_style_of(token), *token.span())
        span, style = self._mark
        if span and span.line <= line_index + 1 <= span.end_line:
            start = span.column - 1 if span.line == line_index + 1 else 0
            end = span.end_column - 1 if span.end_line == line_index + 1 else len(line)
            line.stylize(style, max(0, min(start, len(line) - 1)), end)
        return line

    def update_suggestion(self) -> None:
        row, column = self.cursor_location
        line = self.document.get_line(row)
        inside_word = line[column : column + 1].isalnum()
        self.suggestion = "" if inside_word else completion(line[:column], self.text)

    def on_text_area_selection_changed(self) -> None:
        self.update_suggestion()

    def action_complete(self) -> None:
        if self.suggestion:
            self.insert(self.suggestion)
        else:
            self.screen.focus_next()


def _style_of(token: re.Match[str]) -> str:
    if token.lastgroup != "name":
        return _TOKEN_STYLES[token.lastgroup or ""]
    word = token.group()
    if word in _KEYWORDS:
        return "magenta"
    if token.string.startswith("(", token.end()) and (word in FUNCTIONS or word in METHODS):
        return "blue"
    return "cyan" if word in _CONSTANTS else ""
