"""A live call as plain data, and its likeness: what its repeats have in common."""

from collections.abc import Iterable
from functools import partial
from types import SimpleNamespace
from typing import Any

from opscope.engine.core.strides import extent
from opscope.workbench.calls import Symbol, TensorSpec
from opscope.workbench.hosting.tensors import tensors_in
from opscope.workbench.trace import foreach
from opscope.workbench.trace.encoding import storable

# Scalars that choose another kernel, or let one skip an operand.
_TELLING_SCALARS = frozenset({0, 1, -1, 2, -2, 3, 0.5, -0.5, float("inf"), float("-inf")})
_POSITIONS = frozenset({"index", "start", "end", "storage_offset"})
_SCALAR_TYPES = ("number", "float", "Tensor", "Optional[number]", "Optional[float]", "List[number]")
_UNWATCHED_NAMESPACES = ("profiler", "prim")
_SIZES_TYPES = ("List[int]", "List[bool]")
_WORDS = {None: None, False: "False", True: "True"}  # since True equals 1
_FIXED, _SCALAR, _POSITION, _SIZES = range(4)


class Schema:
    def __init__(self, torch: Any, func: Any) -> None:
        self.func = func  # kept, so that its id() stays its own
        self.is_watched = func.namespace not in _UNWATCHED_NAMESPACES
        if not self.is_watched:
            return
        self.run = func._op if type(func) is torch._ops.OpOverload else func  # a frame less
        schema = _schema_of_higher_order(func) if func.namespace == "higher_order" else func._schema
        self.op: str = schema.name.removeprefix("aten::")
        self.overload: str = schema.overload_name
        self.is_foreach = self.op.startswith(foreach.PREFIX)
        self.freedoms = {argument.name: _freedom(argument) for argument in schema.arguments}
        self.positional_freedoms = tuple(self.freedoms.values())
        self.outs = [argument.name for argument in schema.arguments if argument.is_out]
        self.written = tuple(
            "out" if x.is_out else x.name for x in schema.arguments if x.alias_info and x.alias_info.is_write
        )
        has_kernel = partial(torch._C._dispatch_has_kernel_for_dispatch_key, func.name())
        self.is_composite = (
            func.namespace == "aten"
            and torch._C._dispatch_has_kernel(func.name())
            and has_kernel("CompositeImplicitAutograd")
            and not has_kernel("CPU")
        )

    def is_scalar(self, name: str) -> bool:
        """Whether a number there is a value to compute with, and no size or dim."""
        return self.freedoms[name] == _SCALAR

    def named(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
        """The positional and the keyword arguments, with all outputs under `out`."""
        positional = dict(zip(self.freedoms, args, strict=False))
        keywords = {name: value for name, value in kwargs.items() if name not in self.outs}
        if outs := [kwargs[name] for name in self.outs]:
            keywords["out"] = outs[0] if len(outs) == 1 else outs
        if self.is_foreach and hasattr(positional.get("scalars"), "tolist"):
            positional["scalars"] = positional["scalars"].tolist()
        return positional, keywords


def _schema_of_higher_order(func: Any) -> Any:
    """An op such as `flex_attention` takes functions, and has no schema. It is kept as one call."""
    arguments = [SimpleNamespace(name=f"arg{k}", type="", is_out=False, alias_info=None) for k in range(64)]
    return SimpleNamespace(name=f"higher_order::{func.name()}", overload_name="", arguments=arguments)


def _freedom(argument: Any) -> int:
    """How far a number may change between repeats."""
    if argument.name in _POSITIONS:
        return _POSITION
    kind = str(argument.type)
    return _SCALAR if kind in _SCALAR_TYPES else _SIZES if kind in _SIZES_TYPES else _FIXED


class Description:
    """The tensors of one call, with their storages numbered in the order met."""

    def __init__(self, torch: Any) -> None:
        self._torch = torch
        self.addresses: dict[int, int] = {}
        self.tensors: list[tuple[Any, TensorSpec]] = []

    def arguments(self, named: dict[str, Any]) -> dict[str, Any]:
        return {name: self._value(value) for name, value in named.items()}

    def results(self, outcome: Any) -> tuple[TensorSpec, ...]:
        return tuple(map(self._value, tensors_in(self._torch, [outcome])))

    def _value(self, value: Any) -> Any:
        torch = self._torch
        if value is None or type(value) in (bool, int, float, complex):
            return value
        if isinstance(value, torch.Tensor):
            spec, address = _spec_and_address(torch, value)
            if number := self.addresses.setdefault(address, len(self.addresses)):
                spec = TensorSpec(*spec[:4], number, *spec[5:])
            self.tensors.append((value, spec))
            return spec
        if isinstance(value, list | tuple):
            return tuple(map(self._value, value))
        if isinstance(value, str | torch.device):
            return storable(str(value))
        is_constant = isinstance(value, torch.dtype | torch.memory_format | torch.layout)
        return Symbol(repr(value) if is_constant else f"<{type(value).__name__}>")


def are_plain(torch: Any, values: Iterable[Any]) -> bool:
    """Other tensors may have kernels of their own for a composite op."""
    return all(
        type(x).__torch_dispatch__ is torch.Tensor.__torch_dispatch__
        and x.layout is torch.strided
        and not (x.is_nested or x.is_quantized)
        for x in tensors_in(torch, values)
    )


def _spec_and_address(torch: Any, tensor: Any) -> tuple[TensorSpec, int]:
    dtype, device = str(tensor.dtype).removeprefix("torch."), "cpu" if tensor.is_cpu else tensor.device.type
    if tensor.is_nested:
        return TensorSpec(dtype, (), (), device=device, kind="nested"), id(tensor)
    shape = tuple([size if type(size) is int else -1 for size in tensor.shape])  # a symbolic size
    if tensor.layout is not torch.strided:
        return TensorSpec(dtype, shape, (), device=device, kind=str(tensor.layout)[6:].lstrip("_")), id(
            tensor
        )
    if type(tensor).__torch_dispatch__ is not torch.Tensor.__torch_dispatch__:
        return TensorSpec(dtype, shape, (), device=device, kind=type(tensor).__name__), id(tensor)
    kind = "conjugated" if tensor.is_conj() else "negated" if tensor.is_neg() else ""
    kind = "zero tensor" if tensor._is_zerotensor() else kind  # it has no memory; forward AD makes them
    spec = TensorSpec(dtype, shape, tensor.stride(), tensor.storage_offset(), 0, device, kind)
    return spec, torch._C._storage_address(tensor) if torch._C._has_storage(tensor) else id(tensor)


class Likenesses:
    """A step size, or a batch's place in the data set, is not part of a call's likeness.

    This runs for every call. It says what `Description` says, but builds no objects for plain CPU tensors.
    """

    def __init__(self, torch: Any) -> None:
        self._torch = torch
        self._plain_types = frozenset({torch.Tensor, torch.nn.Parameter})
        self._strided, self._address = torch.strided, torch._C._storage_address
        self._hashable = (str, torch.dtype, torch.device, torch.memory_format, torch.layout)

    def of_arguments(self, schema: Schema, args: Any, kwargs: dict[str, Any]) -> tuple[list[Any], list[Any]]:
        """The likeness, and the numbers that were left out of it."""
        likeness: list[Any] = []
        free: list[Any] = []
        storages: dict[int, tuple[int, int, Any]] = {}
        self._add(zip(args, schema.positional_freedoms, strict=False), likeness, free, storages)
        if kwargs:
            likeness += kwargs
            self._add(
                zip(kwargs.values(), map(schema.freedoms.get, kwargs), strict=True), likeness, free, storages
            )
        return likeness, free

    def of_results(self, outcome: Any) -> Any:
        """Sizes may follow from data, or from the numbers that were left out."""
        if type(outcome) in self._plain_types and outcome.layout is self._strided and not outcome.is_nested:
            return outcome.shape, outcome.stride(), outcome.dtype
        if isinstance(outcome, list | tuple):
            return tuple(map(self.of_results, outcome))
        return (
            _spec_and_address(self._torch, outcome)[0][:3]
            if isinstance(outcome, self._torch.Tensor)
            else None
        )

    def _add(
        self,
        values: Iterable[tuple[Any, Any]],
        likeness: list[Any],
        free: list[Any],
        storages: dict[int, Any],
    ) -> None:
        for value, freedom in values:
            kind = type(value)
            if kind is int or kind is float:
                if freedom == _POSITION or (freedom == _SCALAR and value not in _TELLING_SCALARS):
                    likeness.append(kind)
                    free.append(value if value == value else None)
                else:
                    likeness.append(value if kind is int else repr(value))
                continue
            if (
                kind in self._plain_types
                and value.is_cpu
                and value.layout is self._strided
                and not (value.is_nested or value.is_conj() or value.is_neg())
            ):
                layout: Any = value.dtype, value.shape, value.stride()
                address, offset = self._address(value), value.storage_offset()
            elif value is None or kind is bool:
                likeness.append(_WORDS[value])
                continue
            elif freedom == _SIZES and type(sum(value)) is int:  # none is symbolic
                likeness.append(tuple(value))
                continue
            elif isinstance(value, self._torch.Tensor):
                spec, address = _spec_and_address(self._torch, value)
                layout, offset = spec._replace(offset=0), spec.offset
            elif isinstance(value, list | tuple):
                likeness.append((len(value),))
                self._add(zip(value, [freedom] * len(value), strict=True), likeness, free, storages)
                continue
            else:
                is_told = isinstance(value, self._hashable)
                likeness.append(repr(value) if kind is complex else value if is_told else kind)
                continue
            if not (first := storages.get(address)):
                storages[address] = len(storages), offset, layout
                likeness.append((layout, offset > 0))
                free.append(offset)
            elif _lie_apart(first[2], layout, distance := offset - first[1]):
                likeness.append((layout, first[0], _POSITION))
                free.append(distance)
            else:
                likeness.append((layout, first[0], (distance,)))


def _lie_apart(first: Any, second: Any, distance: int) -> bool:
    """Of two views of one storage, each given as its dtype, shape and strides."""
    lower = first if distance > 0 else second
    return distance != 0 and len(lower[1]) == len(lower[2]) and abs(distance) >= extent(*lower[1:3])
