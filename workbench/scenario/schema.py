"""Checking a scenario's data against the JSON Schema that editors use too, so that the two cannot differ."""

import json
import math
from collections.abc import Iterator
from functools import cache, reduce
from operator import getitem
from pathlib import Path
from typing import Any, NamedTuple

from jsonschema_rs import Draft7Validator, ValidationError

from opscope.engine.core.errors import suggestion
from opscope.workbench.scenario.document import Key, key_text

SCHEMA_PATH = Path(__file__).with_name("scenario.schema.json")

_SCHEMA = json.loads(SCHEMA_PATH.read_bytes())
_TYPES = {bool: "boolean", int: "integer", float: "number", str: "string", list: "array", dict: "object"}
_WORDS = {
    "boolean": "true or false", "integer": "a whole number", "number": "a number", "string": "text in quotes",
    "array": "a list", "object": "a table", None: "a date or time",
}  # fmt: skip


class Violation(NamedTuple):
    key: Key
    message: str
    of_value: bool = True


def violations(value: Any, key: Key = (), definition: str | None = None) -> list[Violation]:
    """All that is wrong with a file's data, or with the part of it that a definition describes."""
    errors = _validator(definition).iter_errors(_as_json(value))
    found = [violation for error in errors for violation in _explained(error, value, key)]
    return list({v.key if v.of_value else v: v for v in reversed(found)}.values())  # one for each value


@cache
def _validator(definition: str | None) -> Draft7Validator:
    return Draft7Validator(_SCHEMA | ({"$ref": f"#/definitions/{definition}"} if definition else {}))


def _as_json(value: Any) -> Any:
    """TOML has more than JSON. A date or a huge integer fits no rule, and `nan` or `inf` no bound."""
    match value:
        case dict():
            # An error's path would give the label `007` as the index 7, so such keys are marked.
            return {n if n[:1].isidentifier() else f"#{n}": _as_json(item) for n, item in value.items()}
        case list():
            return [_as_json(item) for item in value]
        case str():
            return "" if value.isspace() else value
        case float():
            return value if math.isfinite(value) else -0.5
    return value if isinstance(value, int) and -(2**63) <= value < 2**63 else None


def _explained(error: ValidationError, value: Any, key: Key) -> Iterator[Violation]:
    """The error in the words of someone who writes TOML."""
    keyword, details = error.kind.name, error.kind.as_dict()
    if keyword == "anyOf":  # the complaints are those of the first choice that has the value's type
        fitting = (
            errors
            for errors in details["context"]
            if not any(e.kind.name == "type" and e.instance_path == error.instance_path for e in errors)
            and "placeholder" not in errors[0].schema_path
        )
        for inner in next(fitting, details["context"][0][:1]):
            yield from _explained(inner, value, key)
        return
    for part in error.instance_path:
        key += (part.removeprefix("#") if isinstance(part, str) else part,)
        value = value[key[-1]]
    rule = reduce(getitem, error.schema_path[:-1], _SCHEMA)
    if keyword == "additionalProperties":
        for name in value.keys() - rule["properties"].keys():
            yield Violation((*key, name), f"unknown key `{name}`{_hint(name, rule, key)}", of_value=False)
    elif keyword == "propertyNames":
        name = details["error"].instance.removeprefix("#")
        wanted = _SCHEMA["definitions"]["params"][keyword]["title"]
        yield Violation((*key, name), f"`{name}` must be {wanted}", of_value=False)
    elif keyword == "required":
        if not any(suggestion(name, [details["property"]]) for name in value):  # or it is only misspelt
            yield Violation(key, f"this {_name(key)} has no `{details['property']}`", of_value=False)
    elif key == ("case",):
        yield Violation(key, "each case starts with a [[case]] line, in double brackets", of_value=False)
    else:
        yield Violation(key, f"`{_name(key)}` {_complaint(keyword, rule, value)}")


def _hint(name: str, rule: dict[str, Any], key: Key) -> str:
    known, definitions = rule["properties"], _SCHEMA["definitions"]
    if "expect" in known and name in definitions["expect"]["properties"]:
        return f"; did you mean `expect.{name}`?"
    if key and name in _SCHEMA["properties"] and name != "case":
        return "; it belongs at the top of the file, above the first [[case]]"
    if not key and name in definitions["case"]["properties"]:
        return "; it belongs under a [[case]] line"
    return suggestion(name, known) or f"; the keys here are {', '.join(known)}"


def _complaint(keyword: str, rule: dict[str, Any], value: Any) -> str:
    if isinstance(value, int) and _as_json(value) is None:
        return "does not fit in 64 bits"
    match keyword:
        case "type":
            types = [rule["type"]] if isinstance(rule["type"], str) else rule["type"]
            wanted = rule.get("title") or " or ".join(_WORDS[name] for name in types)
            return f"must be {wanted}, not {_WORDS[_TYPES.get(type(value))]}"
        case "enum":
            choices = [str(choice) for choice in rule["enum"]]
            return (
                f"cannot be {value!r}{suggestion(str(value), choices) or '; it can be ' + ', '.join(choices)}"
            )
        case "pattern":
            return f"must be {rule['title']}, not {value[:40]!r}"
        case "minimum" | "exclusiveMinimum":
            return f"must be finite and {'at least' if keyword == 'minimum' else 'above'} {rule[keyword]}"
    return "may not be empty"


def _name(key: Key) -> str:
    return key_text(key[2:] if key[:1] == ("case",) else key) or "case"
