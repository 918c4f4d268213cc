"""Finding the code in pasted text. Lines keep their numbers, and only lose a prefix, so places map back."""

import re

_PROMPT = re.compile(r"\s*(>>>( |$|(?=\w))|In ?\[\d*\]: ?)")
_CONTINUATION = re.compile(r"\s*\.\.\.:?( |$)")
# IPython's; what follows is code.
TIMING = re.compile(
    r"^(?P<indent>\s*)(\w+ *= *)?%(?P<cell>%)?time(?P<repeats>it)?"
    r"(?P<options>( +-([nrp] ?\d+|[qotc]+(?= )))*)( +|$)"
)
FENCE = re.compile(r"\s*```\w*\s*$")
# Web pages and chat programs put these in place of spaces.
_SPACES = str.maketrans(dict.fromkeys("\u00a0\u2002\u2003\u2007\u2009\u202f", " "))


def code_lines(lines: list[str]) -> list[str]:
    """Each line without its prompt, and without IPython's timing."""
    return [TIMING.sub("", line) for line in without_prompts(lines)]


def without_prompts(lines: list[str]) -> list[str]:
    """Code fences and a session's output become blank."""
    lines = ["" if FENCE.match(line) else line.translate(_SPACES) for line in lines]
    return _prompted(lines) if any(map(is_prompt, lines)) else lines


def is_prompt(line: str) -> bool:
    return _PROMPT.match(line) is not None


def _prompted(lines: list[str]) -> list[str]:
    code, prompt = [], None
    for line in lines:
        prompt = _PROMPT.match(line) or (_CONTINUATION.match(line) if prompt else None)
        code.append(line[prompt.end() :] if prompt else "")
    return code


def margins(lines: list[str]) -> list[int]:
    """The indentation that the block may have, likeliest first.

    A selection often starts at the first word, so that only the later lines are indented.
    """
    indents = [_indent(line) for line in lines if line.strip() and not line.lstrip().startswith("#")]
    first = indents[0] if indents else 0
    later = min(indents[1:], default=first)
    return [first, later] if later > first else [first]


def dedent(lines: list[str], margin: int) -> list[str]:
    return [line[min(margin, _indent(line)) :] for line in lines] if margin else lines


def _indent(line: str) -> int:
    return len(line) - len(line.lstrip(" \t"))
