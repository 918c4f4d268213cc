"""What a kernel stands in for, and how a call's arguments are handed to it."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from inspect import Parameter, Signature
from typing import Any, Literal, NamedTuple

from opscope.engine.core.errors import OpError
from opscope.engine.dispatch.binding import signatures
from opscope.engine.dispatch.op import Form, Like, Op, Sample
from opscope.engine.dispatch.registry import find_op
from opscope.workbench.diagnose.memory import Placed

Parameters = list[tuple[str, int, bool]] | None  # name, kind and whether it is required; None if unknown
_BY_POSITION = (Parameter.POSITIONAL_ONLY, Parameter.POSITIONAL_OR_KEYWORD)


class Slot(NamedTuple):
    """Stands for an operand among a call's arguments."""

    name: str


def slots_in(value: object) -> Iterator[str]:
    if isinstance(value, Slot):
        yield value.name
    elif isinstance(value, tuple | list):
        for item in value:
            yield from slots_in(item)


def map_slots(value: Any, convert: Any) -> Any:
    if isinstance(value, Slot):
        return convert(value.name)
    return tuple(map_slots(item, convert) for item in value) if type(value) is tuple else value


@dataclass(frozen=True, eq=False)
class Call:
    """A call with its data."""

    arguments: dict[str, Any]  # those that are given, under the schema's names and in its order
    operands: dict[str, Placed]
    written: tuple[str, ...]  # the operands that receive the results

    @property
    def outs(self) -> tuple[str, ...]:
        return tuple(slots_in(self.arguments.get("out")))

    @property
    def inputs(self) -> dict[str, Placed]:
        outs = self.outs
        return {name: operand for name, operand in self.operands.items() if name not in outs}

    def changing(self, operands: dict[str, Placed]) -> "Call":
        return replace(self, operands=self.operands | operands)


@dataclass(frozen=True)
class Subject:
    op: Op
    form: Literal["functional", "in-place", "out"]
    is_ours: bool = True  # else the op only describes the signature of the user's reference

    @staticmethod
    def like(spelling: str) -> "Subject":
        op = find_op(spelling)
        if not op.samples:
            raise OpError("unsupported", f"{op.name} has no sample calls to make probes of")
        if spelling.endswith(".out"):
            if Form.OUT not in op.forms or spelling.endswith("_.out"):
                raise OpError("unsupported", f"{spelling.removesuffix('.out')} has no out= form")
            return Subject(op, "out")
        return Subject(op, "in-place" if spelling.endswith("_") else "functional")

    @staticmethod
    def from_signature(name: str, parameters: Parameters) -> "Subject":
        """Each required positional parameter is a tensor, and all have one shape."""
        names = [key for key, kind, is_required in parameters or () if is_required and kind in _BY_POSITION]
        if not (tensors := [key for key in names if key != "out"]):
            raise OpError(
                "syntax", f"cannot tell which tensors `{name}` takes; name a similar op with --like"
            )
        schema = f"kernel({', '.join(f'Tensor {key}' for key in tensors)}) -> Tensor"
        op = Op(name, "user", "", (schema,), print, samples=(Sample(*(Like() for _ in tensors)),))
        if any(key == "out" for key, _, _ in parameters or ()):
            return Subject(op, "out", is_ours=False)
        return Subject(op, "in-place" if name.endswith("_") else "functional", is_ours=False)

    def __str__(self) -> str:
        return self.op.name + {"functional": "", "in-place": "_" * self.is_ours, "out": ".out"}[self.form]

    @property
    def is_elementwise(self) -> bool:
        return self.op.family in ("unary", "binary", "ternary", "user") or self.op.name == "copy"

    @property
    def option_names(self) -> set[str]:
        return {argument.name for each in signatures(self.op) for argument in each.schema.arguments}

    @property
    def accumulates(self) -> bool:
        return self.op.family in ("reduction", "product") and self.op.tolerance_ulp > 0

    def written(self, arguments: dict[str, Any]) -> tuple[str, ...]:
        receiver = next(iter(arguments.values())) if self.form == "in-place" else arguments.get("out")
        return tuple(slots_in(receiver))

    def may_be_tensor(self, name: str) -> bool:
        arguments = (argument for each in signatures(self.op) for argument in each.schema.arguments)
        return any(argument.name == name and "Tensor" in str(argument.type) for argument in arguments)

    def default(self, name: str) -> Any:
        """An option's default; raises KeyError if it has none."""
        for signature in signatures(self.op):
            for argument, parameter in zip(signature.schema.arguments, signature.parameters, strict=True):
                if argument.name == name and (argument.default is not None or "?" in str(argument.type)):
                    return None if argument.default is None else parameter.default
        raise KeyError(name)

    def positions(self, arguments: dict[str, Any]) -> list[str]:
        """The positional parameters of the first schema that has all these arguments."""
        given = arguments.keys() - {"out"}
        schemas = (each.schema.arguments for each in signatures(self.op))
        fitting = next(listed for listed in schemas if given <= {argument.name for argument in listed})
        return [argument.name for argument in fitting if not argument.keyword_only]

    def handed(self, arguments: dict[str, Any], parameters: Parameters) -> tuple[list[Any], dict[str, Any]]:
        """Tensors by position, and the rest by keyword where the function has that name.

        Raises TypeError if the function cannot take them.
        """
        positions, kwargs = self.positions(arguments), dict(arguments)
        named = {name for name, kind, _ in parameters or () if kind != Parameter.POSITIONAL_ONLY}
        room = sum(kind in _BY_POSITION for _, kind, _ in parameters or ())
        count = 0
        for position, name in enumerate(positions):
            is_renamed = (
                name not in named and position < room and not _names_option(parameters, position, self)
            )
            is_operand = self.may_be_tensor(name) and (name not in named or position < room)
            if name not in arguments:
                break
            if is_operand or is_renamed:
                count = position + 1
        args = [kwargs.pop(name) for name in positions[:count]]
        if parameters is None:
            return args, kwargs
        for name, kind, is_required in parameters[min(count, room) :]:
            if is_required and name not in kwargs and kind not in _VARIADIC and self.has_default(name):
                kwargs[name] = self.default(name)
        listed = [Parameter(name, kind, default=_default(kind, must)) for name, kind, must in parameters]  # type: ignore[arg-type]
        Signature(listed).bind(*args, **kwargs)
        return args, kwargs

    def has_default(self, name: str) -> bool:
        try:
            self.default(name)
        except KeyError:
            return False
        return True


_VARIADIC = (Parameter.VAR_POSITIONAL, Parameter.VAR_KEYWORD)


def _default(kind: int, is_required: bool) -> Any:
    return Parameter.empty if is_required or kind in _VARIADIC else None


def _names_option(parameters: Parameters, position: int, subject: Subject) -> bool:
    """Whether the function's parameter there is another of the op's, and so no new name for this one."""
    assert parameters
    return parameters[position][0] in subject.option_names | {"out"}
