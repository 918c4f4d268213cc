"""What the interpreter asks of a backend, and the calls that pass between them."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass
from functools import partial
from typing import Any, Literal, Protocol

from opscope.engine.core.device import Device
from opscope.engine.core.dtypes import DType
from opscope.engine.core.errors import ErrorKind
from opscope.engine.core.strides import MemoryFormat
from opscope.engine.dispatch.binding import signatures
from opscope.engine.dispatch.op import Op
from opscope.engine.dispatch.registry import OPS, SPELLINGS
from opscope.engine.dispatch.traits import Role, Trait
from opscope.workbench.language.source import Span

CallKind = Literal["function", "method", "property", "set", "operator"]

IN_PLACE_OPERATORS = {
    name: f"i{name.rstrip('_')}"
    for name in (
        "add", "sub", "mul", "truediv", "floordiv", "mod", "pow", "matmul", "lshift", "rshift",
        "and_", "or_", "xor",
    )
}  # fmt: skip
_OUT_OF_PLACE = {in_place: name for name, in_place in IN_PLACE_OPERATORS.items()}


class Backend(Protocol):
    """A tensor library that programs can run on."""

    def is_tensor(self, value: object) -> bool: ...

    def resolve(self, kind: CallKind, name: str) -> Callable[..., Any]:
        """The callable for a name of the op registry. It takes the receiver, if there is one, first.

        An operator has its name in the `operator` module, such as `add`, `iadd` or `getitem`.
        """

    def convert(self, value: DType | MemoryFormat | Device) -> Any:
        """The backend's own form of one of the engine's constants."""

    def from_array(self, array: Any) -> Any:
        """A tensor with a NumPy array's values and strides. It may keep the array."""

    def grad_mode(self, enabled: bool) -> AbstractContextManager[Any]: ...

    def describe_error(self, error: Exception) -> tuple[ErrorKind, str]:
        """The kind and message of an exception, other than an OpError, that a call raised."""


@dataclass(frozen=True, eq=False)
class Call:
    """A call that a program makes. Tensors are the backend's; dtypes and other constants the engine's."""

    backend: Backend
    kind: CallKind
    name: str
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    span: Span

    @property
    def op(self) -> Op | None:
        """The op that is called; None for indexing, `load`, and queries such as `shape`."""
        if self.kind != "operator":
            return None if self.kind == "set" else SPELLINGS.get(self.name)
        operator = _OUT_OF_PLACE.get(self.name, self.name).rstrip("_")
        return next((op for op in OPS.values() if op.operator == operator), None)

    def has(self, *traits: Trait) -> bool:
        """Whether it calls an op with any of these."""
        return (op := self.op) is not None and (
            op.has(*traits) or (Trait.RANDOM in traits and self._draws(op))
        )

    def _draws(self, op: Op) -> bool:
        """Whether an option makes it random, as `dropout_p` does."""
        if not (chances := op.arguments_with(Role.CHANCE)):
            return False
        given = dict(zip(signatures(op)[0].names, self.args, strict=False)) | self.kwargs
        return any(isinstance(chance := given.get(name), float) and chance > 0 for name in chances)

    def bound(self) -> "partial[Any]":
        """The call with nothing left to look up, for timing."""
        backend = self.backend
        is_load = self.kind == "function" and self.name == "load"
        target = backend.from_array if is_load else backend.resolve(self.kind, self.name)
        kwargs = {name: self._converted(value) for name, value in self.kwargs.items()}
        return partial(target, *map(self._converted, self.args), **kwargs)

    def run(self) -> Any:
        return self.bound()()

    def _converted(self, value: Any) -> Any:
        return self.backend.convert(value) if isinstance(value, DType | MemoryFormat | Device) else value


# Stands around every call, and returns its result: that of `call.run()`, or a substitute.
Hook = Callable[[Call], Any]
