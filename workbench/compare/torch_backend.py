"""Programs on PyTorch. Only names from the op registry reach it."""

import operator
from collections.abc import Callable
from contextlib import AbstractContextManager
from functools import partial
from typing import Any

from opscope.engine.core.device import CUDA, Device
from opscope.engine.core.dtypes import DType
from opscope.engine.core.errors import ErrorKind, OpError
from opscope.engine.core.strides import MemoryFormat
from opscope.engine.dispatch.op import Form
from opscope.engine.dispatch.registry import SPELLINGS
from opscope.workbench.compare.conversions import import_torch
from opscope.workbench.language.backend import CallKind


def _by_signature(
    functional: Callable[..., Any], other: Callable[..., Any], *args: Any, **kwargs: Any
) -> Any:
    """`F.batch_norm` and `torch.batch_norm` are one op of the engine's, and take different arguments."""
    try:
        return functional(*args, **kwargs)
    except TypeError:
        return other(*args, **kwargs)


class TorchBackend:
    def __init__(self) -> None:
        self.torch = import_torch()

    def is_tensor(self, value: object) -> bool:
        return isinstance(value, self.torch.Tensor)

    def resolve(self, kind: CallKind, name: str) -> Callable[..., Any]:
        torch = self.torch
        if kind == "operator":
            return getattr(operator, name)
        if kind == "set":
            return lambda tensor, value: setattr(tensor, name, value)
        if name == "autograd.grad":
            return torch.autograd.grad
        op = SPELLINGS.get(name)
        if op and Form.INPLACE_FLAG in op.forms and kind == "function":
            # Only the functional spelling takes `inplace`, and that one takes no `out`.
            functional = getattr(torch.nn.functional, name)
            with_out = getattr(torch._C._nn, name, functional)
            return lambda *args, **options: (with_out if "out" in options else functional)(*args, **options)
        if op and op.functional_name and kind == "function":
            functional = getattr(torch.nn.functional, op.functional_name)
            return partial(_by_signature, functional, getattr(torch, name, functional))
        functions = (torch, torch.nn.functional, torch.linalg, torch.special, torch.ops.aten)
        methods = (torch.Tensor, torch.ops.aten) if kind == "method" else (torch.Tensor,)
        for home in functions if kind == "function" else methods:
            if found := getattr(home, name, None):
                return operator.attrgetter(name) if kind == "property" else found
        if op and op.aten_names and kind == "function":
            return getattr(torch.ops.aten, op.aten_names[0])
        raise OpError("unsupported", f"torch has no `{name}`")

    def convert(self, value: DType | MemoryFormat | Device) -> Any:
        if isinstance(value, Device):
            return self.torch.device("cuda" if value is CUDA else "cpu")
        return getattr(self.torch, value.name if isinstance(value, DType) else value.value)

    def from_array(self, array: Any) -> Any:
        return self.torch.from_numpy(array)

    def grad_mode(self, enabled: bool) -> AbstractContextManager[Any]:
        return self.torch.set_grad_enabled(enabled)

    def describe_error(self, error: Exception) -> tuple[ErrorKind, str]:
        """PyTorch's errors have no kinds, but a missing kernel can be told from a refusal."""
        message = str(error).strip().partition("\n")[0]
        is_missing = isinstance(error, NotImplementedError) or "not implemented for" in message
        return "unsupported" if is_missing else "argument", message
