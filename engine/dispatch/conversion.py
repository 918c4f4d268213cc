"""Checking a Python value against a schema type, and giving it the form that op code expects."""

import ast
import builtins
from collections.abc import Callable
from functools import cache
from typing import Any

from opscope.engine.core import dtypes
from opscope.engine.core.arrays import read_array
from opscope.engine.core.device import Device
from opscope.engine.core.errors import SchemaError
from opscope.engine.core.meta import MAX_RANK
from opscope.engine.core.modes import chosen_device
from opscope.engine.core.numbers import as_number
from opscope.engine.core.strides import MemoryFormat
from opscope.engine.core.tensor import Tensor
from opscope.engine.dispatch.schema import Type

MISMATCH: Any = object()
Converter = Callable[[Any], Any]  # gives MISMATCH for a value of another type

_NAMED_DEFAULTS = {
    "Mean": 1,
    **{text: float(text) for text in ("inf", "-inf", "nan")},
    **dtypes.BY_NAME,
    **{format_.value: format_ for format_ in MemoryFormat},
}


def _instance_of(*kinds: type) -> Converter:
    return lambda value: value if isinstance(value, kinds) else MISMATCH


def _number_of(*kinds: type, result: Converter = lambda number: number) -> Converter:
    def convert(value: Any) -> object:
        if type(value) is int and int in kinds and abs(value) < 1 << 62:  # the usual case, kept quick
            return result(value)
        if isinstance(value, Tensor) and not value.ndim and not value.requires_grad:
            # As in PyTorch, a 0-dim tensor can stand for a number.
            value = read_array(value).item()
        number = as_number(value)
        return result(number) if type(number) in kinds else MISMATCH

    return convert


def _dtype(value: object) -> object:
    if isinstance(value, builtins.type):
        return dtypes.NUMBER_DTYPES.get(value, MISMATCH)
    return value if isinstance(value, dtypes.DType) else MISMATCH


_int = _number_of(int)
_float = _number_of(int, float, result=float)
_BASE: dict[str, Converter] = {
    "Tensor": _instance_of(Tensor),
    "Scalar": _number_of(bool, int, float, complex),
    "int": _int,
    "SymInt": _int,
    "DeviceIndex": _int,
    "float": _float,
    "SymFloat": _float,
    "complex": _number_of(int, float, complex, result=complex),
    "bool": _instance_of(bool),
    "SymBool": _instance_of(bool),
    "str": _instance_of(str),
    "Layout": _instance_of(str),
    "ScalarType": _dtype,
    "Device": lambda value: chosen_device(value) if isinstance(value, str | Device) else MISMATCH,
    "MemoryFormat": _instance_of(MemoryFormat),
    "Dimname": _instance_of(str, type(None), type(...)),
    "Dim": lambda value: value if isinstance(value, str) else _int(value),
    "NoneType": _instance_of(type(None)),
}


@cache
def converter(type_: Type) -> Converter:
    """Lists become tuples. A type that the engine has no class for accepts anything."""
    elements = [converter(element) for element in type_.elements]
    if type_.name == "optional":
        return lambda value: None if value is None else elements[0](value)
    if type_.name == "list" and type_.elements[0].name == "Tensor" and type_.size is None:
        return _tensor_list
    if type_.name == "list":
        # Only a short, flat list may be given as one item, or a schema could ask for any amount of memory.
        is_flat = "[" not in str(type_.elements[0])
        size = type_.size if is_flat and (type_.size or 0) <= MAX_RANK else None
        return lambda value: _convert_list(value, elements[0], size)
    if type_.name == "tuple":
        return lambda value: _convert_tuple(value, elements)
    if type_.name == "Dict":
        return _instance_of(dict)
    return _BASE.get(type_.name, lambda value: value)


def _tensor_list(value: object) -> object:
    """It may hold thousands, so each type is looked at once."""
    fits = isinstance(value, tuple | list) and all(issubclass(kind, Tensor) for kind in {*map(type, value)})
    return tuple(value) if fits else MISMATCH  # type: ignore[arg-type]


def _convert_list(value: object, element: Converter, size: int | None) -> object:
    if not isinstance(value, tuple | list):
        if size is None:
            return MISMATCH
        value = (value,) * size  # `int[1] dim` accepts a bare int
    return _all_or_mismatch(tuple(map(element, value)))


def _convert_tuple(value: object, elements: list[Converter]) -> object:
    if not isinstance(value, tuple | list) or len(value) != len(elements):
        return MISMATCH
    return _all_or_mismatch(tuple(convert(item) for convert, item in zip(elements, value, strict=True)))


def _all_or_mismatch(items: tuple[object, ...]) -> object:
    return MISMATCH if any(item is MISMATCH for item in items) else items


def default_value(type_: Type, text: str) -> object:
    try:
        literal = _NAMED_DEFAULTS[text] if text in _NAMED_DEFAULTS else ast.literal_eval(text)
    except (ValueError, SyntaxError):
        literal = MISMATCH
    if literal is MISMATCH or (value := converter(type_)(literal)) is MISMATCH:
        raise SchemaError(f"{text} is not a default for the type {type_}")
    return value
