"""What to run: a file, a module or pasted text, and the Python that such text holds."""

import ast
import keyword
import os
import re
import sys
import warnings
from dataclasses import dataclass, field
from itertools import groupby
from pathlib import Path

from opscope.engine.core.errors import UsageError
from opscope.workbench import files
from opscope.workbench.hosting.frames import PASTED
from opscope.workbench.language import Source, pasting
from opscope.workbench.language.parser import parse_python, python_error
from opscope.workbench.trace.launch import TIMER, Launch

_RUNS_OF_TIMEIT = 7  # as in IPython
_MOST_SKIPPED = 500  # lines that each cost a parse
_NOT_PYTHON = re.compile(r"(?P<indent>\s*)(%%?[a-z]\w*( |$)|![a-z])|\$ |(pip3?|python3?|conda) +[-\w]")
_PRINTED_VALUE = re.compile(
    r"^(Parameter containing:\n)?(tensor|array|torch\.Size)\((?:[^()]|\([^()]*\))*\)"
    r"( +(?!if |and |or |is |in )[\w(][^=\n]*|[ \t]*)$",  # and what else was printed on its line
    re.MULTILINE,
)
_CODE = re.compile(r"\s*(import |from \S+ import |>>> |In \[|[\w.]+ = |print\()")
_TRACEBACK = re.compile(r"^Traceback \(most recent call last\).*\n(?:[ \t].*\n)*.*", re.MULTILINE)
_PROSE = re.compile(
    r"[-+]?\d|[-=*]{3}|[\w.]+(Error|Warning)\b|(?P<word>[\w.]+)(:|,? +[\w`'\"][^=]*$)"
    r"|[A-Z][a-z]+( [a-z]+)+ = "
)


@dataclass(frozen=True)
class Script:
    command: list[str]  # as it would follow `python`
    argv: list[str]
    launch: Launch
    texts: dict[str, str] = field(default_factory=dict)  # source that cannot be read back, by its file's name
    note: str = ""  # what was left out of pasted text


def script_of_module(name: str, arguments: list[str]) -> Script:
    return Script(["-m", name, *arguments], [name, *arguments], Launch("module"))


def script_of_stdin(arguments: list[str]) -> Script:
    data = sys.stdin.buffer.read(files.MAX_FILE_BYTES + 1) if sys.stdin else b""
    return script_of_text(files.decode(data, PASTED), ["-"], arguments)


def script_of_text(text: str, command: list[str], arguments: list[str]) -> Script:
    if not text.strip():
        raise UsageError("there is no text to run")
    code, is_session, note = _python_in(Source(files.plain_newlines(text), PASTED))
    launch = Launch("text", code, is_session, supplies_imports=True)
    return Script([*command, *arguments], [command[0], *arguments], launch, {PASTED: text}, note)


def script_of_file(name: str, arguments: list[str], *, exactly: bool = False) -> Script:
    """Unless it is to run `exactly` as under Python, the file may hold pasted text, or lack an import."""
    path, command = Path(name), [name, *arguments]
    if not path.is_file():
        reason = "it is not a file" if path.exists() else "there is no such file"
        raise UsageError(f"cannot run {name}: {reason}")
    data = files.read_bytes(path)
    if exactly or (_error_in(data) is None and path.suffix not in (".ipynb", ".toml")):
        return Script(command, command, Launch("file", supplies_imports=not exactly))
    if path.suffix == ".ipynb":
        raise UsageError(f"{name} is a notebook; put `with opscope.trace():` round the code in a cell")
    if path.suffix in (".toml", ".trace"):
        command_for_it = "replay" if path.suffix == ".toml" else "explain"
        raise UsageError(f"{name} is not a script; use `opscope {command_for_it} {name}`")
    text = files.decode(data, name)
    code, is_session, note = _python_in(Source(text, name))
    launch = Launch("file", code, is_session, supplies_imports=True)
    return Script(command, command, launch, {os.path.join(os.getcwd(), name): text}, note)


def _python_in(source: Source) -> tuple[str, bool, str]:
    """The code, line for line; whether it is a session; and a word on what was skipped."""
    lines = source.lines
    is_session = _error_in(source.text) is not None and any(map(pasting.is_prompt, lines))
    if _error_in(source.text) is not None:
        lines = _without_magics(pasting.without_prompts(_within_fences(lines)), source.lines)
    kept = lines if is_session else _without_output(lines)
    statements, code = parse_python(source, kept)
    for statement in statements:
        if isinstance(statement, ast.AnnAssign) and statement.value is None:  # as `Time: 0.3` reads
            code[statement.lineno - 1 : statement.end_lineno] = [""] * len(_lines_of(statement))
    if error := _error_in("\n".join(code)):  # one that only the compiler finds, such as a stray `return`
        raise python_error(error, source, code)
    skipped = [k for k, line in enumerate(code, 1) if _is_skipped(line, lines[k - 1], source.lines[k - 1])]
    return "\n".join(code) + "\n", is_session, _skipped_words(skipped)


def _is_skipped(code: str, unprompted: str, original: str) -> bool:
    return bool(unprompted.strip() and not code.strip()) or (
        code.strip() == "pass" and "pass" not in original
    )


def _lines_of(statement: ast.stmt) -> range:
    return range(statement.lineno, (statement.end_lineno or statement.lineno) + 1)


def _error_in(code: str | bytes) -> SyntaxError | None:
    try:
        with warnings.catch_warnings(action="ignore"):
            compile(code, "", "exec", dont_inherit=True)
    except SyntaxError as error:
        return error
    except (ValueError, RecursionError, MemoryError) as error:
        return SyntaxError(str(error))
    return None


def _within_fences(lines: list[str]) -> list[str]:
    """In Markdown, the rest is prose."""
    fences = [k for k, line in enumerate(lines) if pasting.FENCE.match(line)]
    if len(fences) < 2:
        return lines
    blocks = [
        (lines[start].strip(" `").lower(), range(start, end))
        for start, end in zip(fences[::2], [*fences[1::2], len(lines)], strict=False)
    ]
    # A block that names no language may be output, or the versions that a bug report ends with.
    chosen = [block for language, block in blocks if language.startswith(("py", "ipython"))]
    unnamed = [block for language, block in blocks if language in ("", "console")]
    chosen = chosen or [x for x in unnamed if any(map(_CODE.match, lines[x.start : x.stop]))] or unnamed
    inside = {k for block in chosen for k in block}
    return [line if k in inside else "" for k, line in enumerate(lines)]


def _without_magics(lines: list[str], originals: list[str]) -> list[str]:
    """Timing becomes a loop on the same line. IPython's other magics and shell commands are skipped."""
    code: list[str] = []
    in_timed_cell = False
    for line, original in zip(lines, originals, strict=True):
        in_timed_cell &= not (pasting.is_prompt(original) or line.startswith("%%"))
        margin = "    " * in_timed_cell
        if timing := pasting.TIMING.match(line):
            options = dict(re.findall(r"-([nr]) ?(\d+)", timing["options"]))
            counts = (options.get("n", 0), options.get("r", _RUNS_OF_TIMEIT)) if timing["repeats"] else (1, 1)
            loops, rest = f"{TIMER}({int(counts[0])}, {int(counts[1])})", line[timing.end() :]
            if timing["cell"]:  # the rest of this line sets up
                loops, rest, in_timed_cell = f"(exec({rest!r}), {loops})[1]", "", True
            line = f"{timing['indent']}for __loop__ in {loops}: {rest}"
        elif (magic := _NOT_PYTHON.match(line)) and _starts_statement(code):
            line = f"{magic['indent'] or ''}pass"
        code.append(margin + line if line else "")
    return code


def _starts_statement(before: list[str]) -> bool:
    text = "\n".join(before)
    return sum(map(text.count, "([{")) <= sum(map(text.count, ")]}"))


def _without_output(lines: list[str]) -> list[str]:
    """With no prompts to go by, output is what PyTorch prints, or an unindented line of prose."""

    text = "\n".join(pasting.dedent(lines, pasting.margins(lines)[0]))
    with warnings.catch_warnings(action="ignore"):
        starts = None if _error_in(text) else {statement.lineno for statement in ast.parse(text).body}

    def blank(found: re.Match[str]) -> str:
        is_in_string = starts is not None and text.count("\n", 0, found.start()) + 1 not in starts
        return found[0] if is_in_string else "\n" * found[0].count("\n")

    code = _PRINTED_VALUE.sub(blank, text if starts is not None else _TRACEBACK.sub(blank, text))
    lines = (code if code.strip() else text).split("\n")
    for _ in range(_MOST_SKIPPED):
        error = _error_in("\n".join(lines))
        if not (error and error.lineno and error.lineno <= len(lines)):
            break
        prose = _PROSE.match(lines[error.lineno - 1])
        if not prose or keyword.iskeyword(prose["word"] or ""):
            break
        lines[error.lineno - 1] = ""
    return lines


def _skipped_words(numbers: list[int]) -> str:
    runs = [[n for _, n in run] for _, run in groupby(enumerate(numbers), lambda pair: pair[1] - pair[0])]
    listed = ", ".join(f"{run[0]}-{run[-1]}" if len(run) > 1 else str(run[0]) for run in runs)
    return f"skipped line{'s' * (len(numbers) > 1)} {listed}, as output or not Python" if numbers else ""
