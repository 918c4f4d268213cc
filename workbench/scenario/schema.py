"""Checking a scenario's data against the JSON Schema that editors use too, so that the two cannot differ."""

import json
import math
import re
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

from opscope.engine.core.errors import suggestion
from opscope.workbench.scenario.document import Key, key_text

SCHEMA_PATH = Path(__file__).with_name("scenario.schema.json")

Rule = dict[str, Any]

_TYPES = {
    bool: ("boolean",), int: ("integer", "number"), float: ("number",), str: ("string",), list: ("array",),
    dict: ("object",),
}  # fmt: skip
_WORDS = {
    "boolean": "true or false", "integer": "a whole number", "number": "a number", "string": "text in quotes",
    "array": "a list", "object": "a table",
}  # fmt: skip


class Violation(NamedTuple):
    key: Key
    message: str
    of_value: bool = True


@cache
def _schema() -> Rule:
    schema: Rule = json.loads(SCHEMA_PATH.read_text(encoding="utf-8"))
    return schema


def violations(value: Any, key: Key = (), definition: str | None = None) -> list[Violation]:
    """All that is wrong with a file's data, or with the part of it that a definition describes."""
    return list(_check(value, _schema()["definitions"][definition] if definition else _schema(), key))


def _resolved(rule: Rule) -> Rule:
    return _schema()["definitions"][rule["$ref"].rpartition("/")[2]] if "$ref" in rule else rule


def _allowed_types(rule: Rule) -> list[str]:
    return [rule["type"]] if isinstance(rule["type"], str) else rule["type"]


def _has_type(value: Any, rule: Rule) -> bool:
    return any(name in _allowed_types(rule) for name in _TYPES.get(type(value), ()))


def _check(value: Any, rule: Rule, key: Key) -> Iterator[Violation]:
    rule = _resolved(rule)
    if "anyOf" in rule:
        yield from _check_choices(value, [_resolved(choice) for choice in rule["anyOf"]], key)
    elif not _has_type(value, rule):
        yield _wrong(key, rule, value)
    elif isinstance(value, dict):
        yield from _check_table(value, rule, key)
    elif isinstance(value, list):
        if len(value) < rule.get("minItems", 0):
            yield Violation(key, f"`{_name(key)}` may not be empty")
        for index, item in enumerate(value if "items" in rule else ()):
            yield from _check(item, rule["items"], (*key, index))
    elif problem := _scalar_problem(value, rule):
        yield Violation(key, f"`{_name(key)}` {problem}")


def _check_choices(value: Any, choices: list[Rule], key: Key) -> Iterator[Violation]:
    """If no choice fits, the complaint is that of the first choice of the value's type."""
    complaints = []
    for choice in choices:
        if _has_type(value, choice):
            found = list(_check(value, choice, key))
            if not found:
                return
            if choice is not _schema()["definitions"]["placeholder"]:
                complaints.append(found)
    yield from complaints[0] if complaints else [_wrong(key, choices[0], value)]


def _check_table(table: dict[str, Any], rule: Rule, key: Key) -> Iterator[Violation]:
    known, others, naming = (
        rule.get("properties", {}),
        rule["additionalProperties"],
        rule.get("propertyNames"),
    )
    hints = []
    for name, value in table.items():
        if naming and not re.search(naming["pattern"], name, re.ASCII):
            yield Violation((*key, name), f"`{name}` must be {naming['title']}", of_value=False)
        elif name in known or others:
            yield from _check(value, known.get(name, others), (*key, name))
        else:
            hints.append(_hint(name, known, key))
            yield Violation((*key, name), f"unknown key `{name}`{hints[-1]}", of_value=False)
    for name in rule.get("required", ()):
        if name not in table and f"; did you mean `{name}`?" not in hints:
            yield Violation(key, f"this {_name(key)} has no `{name}`", of_value=False)
    if len(table) < rule.get("minProperties", 0):
        yield Violation(key, f"`{_name(key)}` may not be empty")


def _hint(name: str, known: Rule, key: Key) -> str:
    definitions = _schema()["definitions"]
    if "expect" in known and name in definitions["expect"]["properties"]:
        return f"; did you mean `expect.{name}`?"
    if key and name in _schema()["properties"] and name != "case":
        return "; it belongs at the top of the file, above the first [[case]]"
    if not key and name in definitions["case"]["properties"]:
        return "; it belongs under a [[case]] line"
    return suggestion(name, known) or f"; the keys here are {', '.join(known)}"


def _scalar_problem(value: Any, rule: Rule) -> str | None:
    if "enum" in rule and value not in rule["enum"]:
        choices = [str(choice) for choice in rule["enum"]]
        return f"cannot be {value!r}{suggestion(str(value), choices) or '; it can be ' + ', '.join(choices)}"
    if isinstance(value, str):
        if "pattern" in rule and not re.search(rule["pattern"], value, re.ASCII):
            return f"must be {rule['title']}, not {value[:40]!r}"
        return "may not be empty" if len(value.strip()) < rule.get("minLength", 0) else None
    if isinstance(value, int) and not -(2**63) <= value < 2**63:
        return "does not fit in 64 bits"
    if "minimum" in rule and not rule["minimum"] <= value < math.inf:
        return f"must be finite and at least {rule['minimum']}"
    if "exclusiveMinimum" in rule and not rule["exclusiveMinimum"] < value < math.inf:
        return f"must be finite and above {rule['exclusiveMinimum']}"
    return None


def _wrong(key: Key, rule: Rule, value: Any) -> Violation:
    if key == ("case",):
        return Violation(key, "each case starts with a [[case]] line, in double brackets", of_value=False)
    wanted = rule.get("title") or " or ".join(_WORDS[name] for name in _allowed_types(rule))
    got = _WORDS[_TYPES[type(value)][0]] if type(value) in _TYPES else "a date or time"
    return Violation(key, f"`{_name(key)}` must be {wanted}, not {got}")


def _name(key: Key) -> str:
    return key_text(key[2:] if key[:1] == ("case",) else key) or "case"
