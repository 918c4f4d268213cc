"""Errors as a compiler shows them: a headline, the place, and the line with the cause underlined."""

from rich.cells import cell_len
from rich.text import Text

from opscope.engine.core.errors import OpError
from opscope.workbench.language.source import ProgramError, Span, printable


def render_error(error: OpError, width: int = 100) -> Text:
    text = Text.assemble((f"error[{error.kind}]", "bold red"), ": ", (printable(str(error)), "bold"))
    if isinstance(error, ProgramError) and error.span:
        text.append("\n").append(render_span(error.span, width))
    if isinstance(error, ProgramError) and error.as_script:
        text.append("\nhelp", "bold green").append(": any Python runs under your own PyTorch with\n")
        text.append(printable(error.as_script))
    if error.kind == "internal":
        text.append("\nThis is a fault in opscope. Please report it, with the output of `opscope doctor`.")
    return text


def render_span(span: Span, width: int = 100) -> Text:
    """The span's first line, cut to `width` around the span, and underlined."""
    line = printable(span.source.lines[span.line - 1]).replace("\t", " ")
    start = span.column - 1
    end = span.end_column - 1 if span.end_line == span.line else len(line)
    gutter = " " * len(str(span.line))
    line, start, end = _window(line, start, end, max(width - len(gutter) - 3, 12))
    underline = " " * cell_len(line[:start]) + "^" * max(cell_len(line[start:end]), 1)
    return Text.assemble(
        (f"{gutter}--> ", "blue"),
        printable(span.location),
        (f"\n{span.line} | ", "blue"),
        line,
        (f"\n{gutter} | ", "blue"),
        (underline, "bold red"),
    )


def _window(line: str, start: int, end: int, room: int) -> tuple[str, int, int]:
    if len(line) <= room:
        return line, start, end
    first = max(min(start - room // 4, len(line) - room), 0)
    shown = line[first : first + room]
    if first:
        shown = "…" + shown[1:]
    if first + room < len(line):
        shown = shown[:-1] + "…"
    return shown, start - first, min(end - first, room)
