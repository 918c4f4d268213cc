"""Setting and removing keys in TOML text. Every comment, and every line that is not changed, stays."""

import textwrap
from collections.abc import Iterator, Mapping
from typing import Any

import tomlrt

from opscope.workbench.scenario.document import Key, comments_in

_LINE_WIDTH = 100


def edited(text: str, changes: Mapping[Key, Any]) -> str:
    """The text with each key of a case set to its value, or removed if that is None."""
    data = tomlrt.loads(text)
    # Removals come last, since a table that has lost all its dotted keys is written inline.
    for key, value in sorted(changes.items(), key=lambda change: change[1] is None):
        table: Any = data
        rest = list(key)
        while len(rest) > 1 and (isinstance(rest[0], int) or rest[0] in table):
            table = table[rest.pop(0)]
        name = str(rest[0])
        orphans = list(_comments(table, name, its_own=value is None)) if name in table else []
        if value is None:
            table.pop(name, None)
        elif table.is_inline:
            table.install(list(map(str, rest)), value)
        else:  # parsed from text, a dotted key stays one
            table.update(tomlrt.loads(assignment(tuple(rest), value)))
        if orphans and not (case := data["case"][key[1]]).is_inline:
            case.leading_comments["run"] = (*case.leading_comments.get("run", ()), *orphans)
    return tomlrt.dumps(data)


def _comments(table: Any, name: str, *, its_own: bool) -> Iterator[str]:
    """Those on the lines of a key, and those inside its value."""
    if its_own and not table.is_inline:
        yield from (line for line in table.leading_block.get(name, ()) if line is not None)
        yield from [table.comments[name]] if name in table.comments else ()
    yield from comments_in(tomlrt.dumps({name: table[name]}))


def assignment(key: Key, value: Any) -> str:
    """`a.b = value`, and a line end."""
    names = (tomlrt.dumps({str(part): 0}).removesuffix(" = 0\n") for part in key)
    return f"{'.'.join(names)} = {_laid_out(value)}\n"


def _laid_out(value: Any) -> str:
    """A list of tables gets a line for each, a long list is wrapped, and a program keeps its lines."""
    if isinstance(value, str) and "\n" in value:
        return '"""\n' + "\n".join(_inline(line)[1:-1] for line in value.split("\n")) + '"""'
    text = _inline(value)
    if isinstance(value, list) and any(isinstance(item, dict) for item in value):
        lines = [f"{_inline(item)}," for item in value]
    elif isinstance(value, list) and len(text) > _LINE_WIDTH - 24 and '"' not in text:
        lines = textwrap.wrap(f"{text[1:-1]},", _LINE_WIDTH - 4, break_on_hyphens=False)
    else:
        return text
    return "\n    ".join(["[", *lines]) + "\n]"


def _inline(value: Any) -> str:
    return tomlrt.dumps({"v": tomlrt.Array([value])}).removeprefix("v = [").removesuffix("]\n")
