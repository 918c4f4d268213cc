"""A call with its data beside it."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from typing import Any

from opscope.engine.core import dtypes
from opscope.engine.core.dtypes import DType
from opscope.engine.core.strides import MemoryFormat
from opscope.workbench.calls import Call, Symbol, TensorSpec, map_tensors
from opscope.workbench.diagnose.memory import Placed

TENSOR = TensorSpec("", (), ())  # holds a tensor's place among the arguments, until there is data
SYMBOLS: dict[Any, Symbol] = {x: Symbol(f"torch.{x}") for x in (*dtypes.ALL, *MemoryFormat)}
CONSTANTS = {symbol: constant for constant, symbol in SYMBOLS.items()}


def count_tensors(value: Any) -> int:
    return sum(map(count_tensors, value)) if type(value) is tuple else isinstance(value, TensorSpec)


def with_tensors(arguments: dict[str, Any], tensors: Iterable[Any]) -> dict[str, Any]:
    """The arguments with these, in turn, in place of their tensors."""
    replacements = iter(tensors)
    return map_tensors(lambda _: next(replacements), arguments)


@dataclass(frozen=True)
class LoadedCall(Call):
    """Every argument goes by name, in the schema's order, and `out` is the last."""

    tensors: dict[str, Placed] = field(default_factory=dict)  # in the arguments' order, named as variables
    written: tuple[str, ...] = ()  # those that receive the results
    returned: tuple[str, ...] = ()  # for an example, the names of the results that follow those

    @staticmethod
    def of(
        op: str, arguments: dict[str, Any], tensors: dict[str, Placed], written: tuple[str, ...]
    ) -> "LoadedCall":
        storages = list(dict.fromkeys(id(x.memory) for x in tensors.values()))
        specs = (x.spec(storages.index(id(x.memory))) for x in tensors.values())
        plain = {k: SYMBOLS[x] if isinstance(x, DType | MemoryFormat) else x for k, x in arguments.items()}
        return LoadedCall(op, kwargs=with_tensors(plain, specs), tensors=tensors, written=written)

    @property
    def specs(self) -> dict[str, TensorSpec]:
        return dict(zip(self.tensors, self.operands.values(), strict=True))

    @property
    def outs(self) -> tuple[str, ...]:
        return self.written if "out" in self.kwargs else ()

    @property
    def inputs(self) -> dict[str, Placed]:
        return {name: tensor for name, tensor in self.tensors.items() if name not in self.outs}

    @property
    def is_huge(self) -> bool:
        return any(tensor.is_huge for tensor in self.tensors.values())

    def mapped(self, convert: Callable[[str], Any]) -> dict[str, Any]:
        """The arguments, with what `convert` makes of each tensor's name."""
        return with_tensors(self.kwargs, map(convert, self.tensors))

    def changing(self, tensors: dict[str, Placed]) -> "LoadedCall":
        changed = LoadedCall.of(self.op, self.kwargs, self.tensors | tensors, self.written)
        return replace(changed, returned=self.returned)
