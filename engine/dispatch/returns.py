"""What a registered kernel may return, and whether it did."""

from collections.abc import Iterator

from opscope.engine.core.errors import SchemaError
from opscope.engine.core.tensor import Tensor
from opscope.engine.dispatch.binding import describe_type
from opscope.engine.dispatch.conversion import MISMATCH, converter
from opscope.engine.dispatch.schema import Schema, Type


def scalar_collection_problem(schema: Schema) -> str | None:
    """ATen cannot box a list or map of Scalars as a return value, however deeply it is nested."""
    for returned in schema.returns:
        for type_ in _nested(returned.type):
            if type_.name in ("list", "Dict") and type_.elements[-1].name == "Scalar":
                return (
                    f"{schema.name} returns {type_}, which a kernel may not: return int[], float[] or Tensor"
                )
    return None


def check_returned(schema: Schema, result: object) -> None:
    types = tuple(returned.type for returned in schema.returns)
    declared = types[0] if len(types) == 1 else Type("tuple", types)
    if not (schema.is_varret or (not types and result is None) or _conforms(declared, result)):
        raise SchemaError(f"{schema.name} is declared to return {declared}, but gave {describe_type(result)}")


def _nested(type_: Type) -> Iterator[Type]:
    yield type_
    for element in type_.elements:
        yield from _nested(element)


def _conforms(type_: Type, value: object) -> bool:
    """Stricter than binding an argument: nothing stands in for anything else."""
    if type_.name == "optional":
        return value is None or _conforms(type_.elements[0], value)
    if type_.name == "Dict":
        return isinstance(value, dict) and all(
            _conforms(Type("tuple", type_.elements), i) for i in value.items()
        )
    if type_.name in ("list", "tuple"):
        if not isinstance(value, list | tuple):
            return False
        if type_.name == "list":
            return type_.size in (None, len(value)) and all(_conforms(type_.elements[0], x) for x in value)
        return len(type_.elements) == len(value) and all(map(_conforms, type_.elements, value))
    if isinstance(value, Tensor):
        return type_.name in ("Tensor", "Any")
    return converter(type_)(value) is not MISMATCH
