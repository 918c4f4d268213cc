"""Inferring a schema from a Python function's annotations."""

import numbers
from collections.abc import Callable, Mapping, Sequence
from inspect import Parameter, signature
from types import NoneType, UnionType
from typing import Any, Union, get_args, get_origin, get_type_hints

from opscope.engine.core.device import Device
from opscope.engine.core.dtypes import DType
from opscope.engine.core.errors import SchemaError
from opscope.engine.core.strides import MemoryFormat
from opscope.engine.core.tensor import Tensor
from opscope.engine.dispatch.schema import Argument, Schema, Type

_NUMBERS = frozenset({bool, int, float, complex})
_BASE_TYPES: dict[object, str] = {
    Tensor: "Tensor", bool: "bool", int: "int", float: "float", complex: "complex", str: "str",
    numbers.Number: "Scalar", DType: "ScalarType", Device: "Device", MemoryFormat: "MemoryFormat", Any: "Any",
}  # fmt: skip


def infer_schema(name: str, function: Callable[..., object]) -> Schema:
    try:
        hints, parameters = get_type_hints(function), signature(function).parameters
    except (NameError, TypeError, ValueError) as error:
        raise SchemaError(f"cannot read the annotations of {name}: {error}") from None
    if missing := [key for key in [*parameters, "return"] if key not in hints]:
        raise SchemaError(f"cannot infer a schema for {name}: `{missing[0]}` has no annotation")
    arguments = tuple(_argument(parameter, _type(hints[key])) for key, parameter in parameters.items())
    if hints["return"] is NoneType:
        return Schema(name, "", arguments, ())
    returned = _type(hints["return"])
    several = returned.name == "tuple" and len(returned.elements) > 1
    return Schema(name, "", arguments, tuple(map(Argument, returned.elements if several else [returned])))


def _argument(parameter: Parameter, type_: Type) -> Argument:
    if parameter.kind in (Parameter.VAR_POSITIONAL, Parameter.VAR_KEYWORD):
        raise SchemaError(f"a schema cannot describe `{parameter}`")
    default = list(parameter.default) if isinstance(parameter.default, tuple) else parameter.default
    text = None if default is Parameter.empty else repr(default)
    return Argument(type_, parameter.name, text, parameter.kind is Parameter.KEYWORD_ONLY)


def _type(hint: object) -> Type:
    origin, parts = get_origin(hint), get_args(hint)
    if origin in (Union, UnionType):
        members = [part for part in parts if part is not NoneType]
        if len(members) == 1 or _NUMBERS.issuperset(members):
            inner = _type(members[0]) if len(members) == 1 else Type("Scalar")
            return Type("optional", (inner,)) if NoneType in parts else inner
    elif parts and (origin in (list, Sequence) or (origin is tuple and parts[-1] is ...)):
        return Type("list", (_type(parts[0]),))
    elif parts and origin in (tuple, dict, Mapping):
        return Type("tuple" if origin is tuple else "Dict", tuple(map(_type, parts)))
    elif hint in _BASE_TYPES:
        return Type(_BASE_TYPES[hint])
    raise SchemaError(f"the annotation {hint!r} has no schema type")
