"""From text to a checked syntax tree. Nothing here runs any of it."""

import ast
import os
import re
import shlex
import sys
import warnings
from dataclasses import dataclass, replace
from pathlib import Path

from opscope.engine.core.errors import OpError
from opscope.workbench import files
from opscope.workbench.language import limits, pasting
from opscope.workbench.language.grammar import check_node
from opscope.workbench.language.source import ProgramError, Source, Span, lookalike, malformed

_LONGEST_REPEATED = 400  # characters of a program, in the advice to trace it
_UNREADABLE = re.compile("[\0\ud800-\udfff]")
_FILE_NAME = re.compile(r"[^\s()=;]*\.(py|txt|toml|ops)|(\.{0,2}|~)/[^()=;\n]*")
_COMMAND_LINE = re.compile(r"\s*([!%]+\w|\$ |(pip|python3?|conda) )")
# These carry no place of their own, and are judged with their parents.
_MARKERS = (ast.expr_context, ast.operator, ast.unaryop, ast.cmpop)


@dataclass(frozen=True)
class Program:
    source: Source
    statements: tuple[ast.stmt, ...]
    code: list[str]  # the lines that were parsed: the ends of the source's lines

    @property
    def head(self) -> "Program":
        """All but the last statement."""
        return self.split(-1)[0]

    @property
    def last(self) -> "Program":
        return self.split(-1)[1]

    def split(self, index: int) -> tuple["Program", "Program"]:
        """The statements before `index`, and the rest."""
        before, rest = self.statements[:index], self.statements[index:]
        return Program(self.source, before, self.code), Program(self.source, rest, self.code)

    def span(self, node: ast.AST) -> Span:
        place = vars(node)
        line, end_line = place["lineno"], place["end_lineno"]
        start, end = self._column(line, place["col_offset"]), self._column(end_line, place["end_col_offset"])
        return Span(self.source, line, start, end_line, end)

    def _column(self, line: int, offset_bytes: int) -> int:
        code = self.code[line - 1]
        offset = offset_bytes if code.isascii() else len(code.encode()[:offset_bytes].decode(errors="ignore"))
        return len(self.source.lines[line - 1]) - len(code) + offset + 1


def parse(text: str, origin: str = "<program>", folder: Path | None = None, as_script: str = "") -> Program:
    """The program in `text`. `origin` names it in messages, and `load` reads relative to `folder`.

    `as_script` is the command that runs the same text as Python.
    """
    if len(text) > limits.MAX_PROGRAM_CHARACTERS:
        limit = f"{limits.MAX_PROGRAM_CHARACTERS:,} characters"
        raise ProgramError("limit", f"{origin} is longer than {limit}; put large data in a file for load()")
    source = Source(files.plain_newlines(text).removeprefix("\ufeff"), origin, folder, as_script)
    if unreadable := _UNREADABLE.search(source.text):
        raise malformed("this character is not text", source.span_at(*unreadable.span()))
    program = Program(source, *parse_python(source, pasting.code_lines(source.lines)))
    _check(program)
    return program


def read_program(argument: str) -> Program:
    """The program that a command-line argument gives: its text, its file, or `-` for standard input."""
    if argument == "-":
        data = sys.stdin.buffer.read(files.MAX_FILE_BYTES + 1) if sys.stdin else b""
        program = parse(files.decode(data, "<stdin>"), "<stdin>", as_script="opscope trace -")
    elif os.path.exists(argument) or _FILE_NAME.fullmatch(argument):
        if files.is_toml(argument):
            raise malformed(f"{argument} is a scenario file, not a program; use `opscope replay`")
        if argument.endswith(".trace"):
            raise malformed(f"{argument} is a trace, not a program; use `opscope explain`")
        path = Path(argument)
        program = parse(
            files.read_text(path), argument, path.parent, f"opscope trace {shlex.quote(argument)}"
        )
    else:
        quoted = shlex.quote(argument) if len(argument) <= _LONGEST_REPEATED else "'THE PROGRAM'"
        program = parse(argument, as_script=f"opscope trace -c {quoted}")
    if not program.statements:
        raise malformed("the program is empty; try 'randn(2, 3).t() + 1'")
    return program


def parse_python(source: Source, lines: list[str]) -> tuple[tuple[ast.stmt, ...], list[str]]:
    """The statements of a block that may be indented, and its lines without the margin."""
    errors = []
    for margin in pasting.margins(lines):
        code = pasting.dedent(lines, margin)
        try:
            with warnings.catch_warnings(action="ignore"):
                return tuple(ast.parse("\n".join(code)).body), code
        except SyntaxError as error:
            errors.append(python_error(error, source, code))
        except (RecursionError, MemoryError):
            raise ProgramError("limit", str(limits.nesting_error()), source.span_at(0, 1)) from None
    # The reading that got furthest is the one that was meant.
    raise max(errors, key=lambda error: error.span[1:3] if error.span else ())


def python_error(error: SyntaxError, source: Source, code: list[str]) -> ProgramError:
    line = min(max(error.lineno or 1, 1), len(code))
    text = source.lines[line - 1]
    shift = len(text) - len(code[line - 1])
    column = min(shift + max(error.offset or 1, 1), len(text) + 1)
    end = shift + (error.end_offset or 0) if error.end_lineno == line else 0
    span = Span(source, line, column, line, max(end, column + 1))
    if "too many" in error.msg and ("nested" in error.msg or "levels" in error.msg):
        return ProgramError("limit", str(limits.nesting_error()), span)
    if "Exceeds the limit" in error.msg:
        return ProgramError("limit", f"this integer has more than {limits.MAX_INTEGER_BITS} bits", span)
    if error.msg == "invalid syntax" and _COMMAND_LINE.match(code[line - 1]):
        return malformed("this line is for a shell or a notebook; leave it out", span)
    span = span._replace(source=replace(source, as_script=""))  # Python would not take it either
    return malformed(lookalike(text[column - 1 : column]) or error.msg, span)


def _check(program: Program) -> None:
    """Walk the tree in reading order, without recursion, since its depth is not yet known."""
    pending: list[tuple[ast.AST, ast.AST, int]] = [(node, node, 0) for node in reversed(program.statements)]
    while pending:
        node, parent, depth = pending.pop()
        placed = node if hasattr(node, "lineno") else parent
        try:
            if depth > limits.MAX_NESTING:
                raise limits.nesting_error()
            check_node(node)
        except OpError as error:
            raise ProgramError.of(error, program.span(placed)) from None
        if not isinstance(node, ast.Constant | ast.Name):
            children = [child for child in ast.iter_child_nodes(node) if not isinstance(child, _MARKERS)]
            pending += [(child, placed, depth + 1) for child in reversed(children)]
