"""Matching a call's arguments to one of an op's schemas, as PyTorch's Python binding does."""

from collections.abc import Callable
from functools import cache, partial
from typing import Any, NamedTuple

from opscope.engine.core.errors import OpError, suggestion
from opscope.engine.core.tensor import Tensor
from opscope.engine.core.words import type_name
from opscope.engine.dispatch.conversion import MISMATCH, Converter, converter, default_value
from opscope.engine.dispatch.op import Op
from opscope.engine.dispatch.schema import Schema, Type, parse_schema

_KEYWORD_ALIASES = {
    "self": "input",
    "axis": "dim",
    "keepdims": "keepdim",
    "split_size_or_sections": "split_size",
}


class _Parameter(NamedTuple):
    name: str
    type: Type
    convert: Converter
    default: object  # MISMATCH if it is required


class _Misfit(Exception):
    """Why a schema does not fit, and how many arguments it had accepted by then."""

    def __init__(self, progress: int, problem: str, hint: Callable[[], str] = str) -> None:
        self.progress = progress
        self.problem = problem
        self.hint = hint  # slow to work out, so it waits until no schema fits


class Signature:
    """One schema, ready to bind calls. Keywords beyond a schema that ends in `...` arrive as `extra`."""

    def __init__(self, schema: Schema) -> None:
        self.schema = schema
        self.parameters = [
            _Parameter(
                "input" if argument.name == "self" else argument.name,
                argument.type,
                converter(argument.type),
                MISMATCH if argument.default is None else default_value(argument.type, argument.default),
            )
            for argument in schema.arguments
        ]
        self.names = [parameter.name for parameter in self.parameters]
        self.positional = sum(not argument.keyword_only for argument in schema.arguments)
        self.receiver = self.names.index("input") if "input" in self.names else 0
        # `zeros(2, 3)` and `a.view(2, 3)`: a lone list of sizes, dims or names may be spelled out.
        rest = [p.type for p in self.parameters[: self.positional] if p.name != "input"]
        self.gathers = (
            len(rest) == 1
            and self.receiver == 0
            and rest[0].name == "list"
            and rest[0].elements[0].name in ("int", "SymInt", "Dim", "Dimname")
        ) or self.names[: self.positional][-1:] == ["operands"]  # and tensors, as in `meshgrid(a, b)`

    def bind(self, args: tuple[object, ...], kwargs: dict[str, object], as_method: bool) -> dict[str, Any]:
        if as_method and self.receiver:
            args = (*args[1 : self.receiver + 1], args[0], *args[self.receiver + 1 :])
        last = self.positional - 1
        if self.gathers and len(args) > last and not isinstance(args[last], tuple | list):
            args = (*args[:last], args[last:])
        if len(args) > self.positional:
            raise _Misfit(-1, f"takes at most {self.positional} positional arguments, not {len(args)}")
        given = dict(zip(self.names, args))  # noqa: B905 (a keyword makes this much slower)
        bound: dict[str, Any] = {"extra": {}} if self.schema.is_vararg else {}
        for keyword, value in kwargs.items():
            name = keyword if keyword in self.names else _KEYWORD_ALIASES.get(keyword, keyword)
            if name in given:
                raise _Misfit(0, f"got `{name}` twice")
            if name in self.names:
                given[name] = value
            elif self.schema.is_vararg:
                bound["extra"][keyword] = value
            else:
                raise _Misfit(0, f"has no argument `{keyword}`", partial(suggestion, keyword, self.names))
        for name, type_, convert, default in self.parameters:
            bound[name] = value = convert(given[name]) if name in given else default
            if value is not MISMATCH:
                continue
            progress = self.names.index(name) + 1
            if name not in given:
                raise _Misfit(progress, f"is missing the argument `{name}` ({type_})")
            problem = f"needs `{name}` to be {type_}, not {describe_type(given[name])}"
            raise _Misfit(progress, problem, partial(how_to_import, given[name]))
        return bound


def how_to_import(value: object) -> str:
    items = value if isinstance(value, tuple | list) else [value]
    is_foreign = any(hasattr(item, "__dlpack__") and not isinstance(item, Tensor) for item in items)
    return "; engine.from_dlpack(x) gives a tensor that shares its memory" if is_foreign else ""


def describe_type(value: object) -> str:
    if isinstance(value, tuple | list):
        items = " and ".join(dict.fromkeys(type_name(item) for item in value))
        return f"a {type_name(value)} of {items or 'nothing'}"
    return "Tensor" if isinstance(value, Tensor) else "None" if value is None else type_name(value)


def check_types(kind: type, rule: str, *values: object) -> None:
    """For a public function that has no schema. `rule` says what it takes."""
    for value in values:
        if not isinstance(value, kind):
            raise OpError("argument", f"{rule}, not {describe_type(value)}")


@cache
def signatures(op: Op) -> tuple[Signature, ...]:
    return tuple(Signature(parse_schema(text)) for text in op.schemas)


def bind(
    op: Op, args: tuple[object, ...], kwargs: dict[str, object], as_method: bool = False
) -> tuple[Schema, dict[str, Any]]:
    """The first schema that fits, and the arguments by name with their defaults filled in."""
    closest = None
    for signature in signatures(op):
        try:
            return signature.schema, signature.bind(args, kwargs, as_method)
        except _Misfit as misfit:
            if closest is None or misfit.progress > closest[0]:
                closest = misfit.progress, misfit.problem, misfit.hint
    assert closest
    raise OpError("argument", f"{op.name}() {closest[1]}{closest[2]()}")
