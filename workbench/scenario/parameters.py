"""Parametrised cases: the combinations of `params`, and the `{placeholders}` that they fill."""

import re
from collections.abc import Iterator, Mapping
from itertools import product
from typing import Any

from opscope.engine.core.errors import OpError
from opscope.workbench.language.limits import MAX_PROGRAM_CHARACTERS

PLACEHOLDER = re.compile(r"\{([A-Za-z_]\w*)\}", re.ASCII)

Binding = Mapping[str, Any]


def combinations(params: Mapping[str, list[Any] | dict[str, Any]]) -> Iterator[tuple[str, Binding]]:
    """Each combination's label, such as `float16-transposed`, and values. The last one varies fastest."""
    labelled = [
        list(values.items()) if isinstance(values, dict) else [(_label(value), value) for value in values]
        for values in params.values()
    ]
    for choice in product(*labelled):
        yield "-".join(label for label, _ in choice), dict(zip(params, (v for _, v in choice), strict=True))


def _label(value: Any) -> str:
    return "x".join(map(_label, value)) or "[]" if isinstance(value, list) else str(value)


def program_text(value: Any) -> str:
    """A string is pasted as it is, so it can be any piece of a program. Inside a list it is a string."""
    return value if isinstance(value, str) else repr(value)


def fill(text: str, binding: Binding) -> str:
    if not binding:
        return text
    texts = {name: program_text(value) for name, value in binding.items()}
    if sum(len(texts.get(name, "")) for name in PLACEHOLDER.findall(text)) > MAX_PROGRAM_CHARACTERS:
        raise OpError("limit", f"the parameters fill in more than {MAX_PROGRAM_CHARACTERS:,} characters")
    return PLACEHOLDER.sub(lambda found: texts.get(found[1], found[0]), text)


def fill_data(data: Any, binding: Binding) -> Any:
    """Fill every string. A placeholder alone becomes the value itself, be it a number or a list."""
    if isinstance(data, dict):
        return {key: fill_data(value, binding) for key, value in data.items()}
    if isinstance(data, list):
        return [fill_data(item, binding) for item in data]
    if not isinstance(data, str):
        return data
    whole = PLACEHOLDER.fullmatch(data)
    return binding.get(whole[1], data) if whole else fill(data, binding)


def template_offset(template: str, binding: Binding, offset: int, *, is_end: bool) -> int:
    """Where an offset of the filled text lies in the template; in a value, at its placeholder's edge."""
    for found in PLACEHOLDER.finditer(template):
        if offset < found.start() + is_end:
            break
        length = len(fill(found[0], binding))
        if offset < found.start() + length + is_end:
            return found.end() if is_end else found.start()
        offset += len(found[0]) - length
    return offset
