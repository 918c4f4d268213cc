"""Programs on the engine itself."""

import operator
import traceback
from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any

from opscope.engine.core import dtypes
from opscope.engine.core.arrays import write_array
from opscope.engine.core.device import CPU
from opscope.engine.core.errors import ErrorKind, OpError
from opscope.engine.core.meta import tensor_meta
from opscope.engine.core.modes import grad_mode, modes
from opscope.engine.core.tensor import Tensor, allocate
from opscope.engine.dispatch.registry import FUNCTIONS, METHODS, PROPERTIES
from opscope.engine.dispatch.trace import untraced
from opscope.workbench.language.backend import CallKind

_TABLES: dict[str, dict[str, Callable[..., Any]]] = {
    "function": FUNCTIONS,
    "method": METHODS,
    "property": PROPERTIES,
    "operator": vars(operator),
}


class EngineBackend:
    """Its device, and whether it only plans, are the engine's modes at the time of each call."""

    def is_tensor(self, value: object) -> bool:
        return isinstance(value, Tensor)

    def resolve(self, kind: CallKind, name: str) -> Callable[..., Any]:
        if kind != "set":
            return _TABLES[kind][name]
        setter: Callable[..., Any] | None = vars(Tensor)[name].fset
        if setter is None:
            raise OpError("argument", f"a tensor's `{name}` cannot be assigned")
        return setter

    def convert(self, value: Any) -> Any:
        return value

    def from_array(self, array: Any) -> Tensor:
        strides = tuple(stride // array.itemsize for stride in array.strides) if array.size else None
        meta = tensor_meta(array.shape, strides, dtypes.from_numpy_dtype(array.dtype), CPU)
        if modes.plan_only:
            return allocate(meta.replace(device=modes.default_device))
        tensor = allocate(meta)
        write_array(tensor)[...] = array
        with untraced():
            return tensor if modes.default_device is CPU else tensor.to(modes.default_device)

    def grad_mode(self, enabled: bool) -> AbstractContextManager[None]:
        return grad_mode(enabled)

    def describe_error(self, error: Exception) -> tuple[ErrorKind, str]:
        modules = [frame.f_globals.get("__name__", "") for frame, _ in traceback.walk_tb(error.__traceback__)]
        in_op = any(
            name.startswith(("opscope.engine.dispatch.calls", "opscope.engine.backends")) for name in modules
        )
        if isinstance(error, TypeError) and not in_op:
            return "argument", str(error)  # Python itself refused an operand, or a query's arguments
        return "internal", describe_fault(error)


def describe_fault(error: BaseException) -> str:
    """An exception that nobody expected, with the line that raised it."""
    frames = traceback.extract_tb(error.__traceback__)
    place = f" (at {frames[-1].filename}:{frames[-1].lineno})" if frames else ""
    return f"{type(error).__name__}: {error}{place}"
