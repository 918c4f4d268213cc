"""A call's arguments in JSON, which has no tuples, tensors, complex numbers or infinities."""

import math
from typing import Any

import msgspec

from opscope.workbench.calls import Call, Symbol, TensorSpec


def tagged(call: Call) -> Call:
    return Call(call.op, _tagged_each(call.args), _tagged_each(call.kwargs), call.results, call.site)


def untagged(call: Call) -> Call:
    """Raises ValueError."""
    return Call(call.op, _untagged_each(call.args), _untagged_each(call.kwargs), call.results, call.site)


def storable(text: str) -> str:
    """A file's name may hold bytes that are not text."""
    return text.encode(errors="replace").decode()


def _tagged_each(arguments: dict[str, Any]) -> dict[str, Any]:
    return {name: _tagged(value) for name, value in arguments.items()}


def _untagged_each(arguments: dict[str, Any]) -> dict[str, Any]:
    return {name: _untagged(value) for name, value in arguments.items()}


def _tagged(value: Any) -> Any:
    match value:
        case TensorSpec():
            return {"tensor": value}
        case Symbol(text):
            return {"symbol": text}
        case tuple():
            return [_tagged(item) for item in value]
        case complex():
            return {"complex": str(value)}
        case float() if not math.isfinite(value):
            return {"float": str(value)}
    return value


def _untagged(value: Any) -> Any:
    match value:
        case int():
            return value
        case {"tensor": fields}:
            return msgspec.convert(fields, TensorSpec)
        case {"symbol": str(text)}:
            return Symbol(text)
        case list():
            return tuple(map(_untagged, value))
        case {"complex": str(text)}:
            return complex(text)
        case {"float": str(text)}:
            return float(text)
        case dict():
            raise ValueError("an argument is of no known kind")
    return value
