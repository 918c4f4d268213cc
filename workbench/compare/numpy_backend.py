"""Programs on NumPy."""

import operator
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from inspect import signature
from typing import Any

import numpy as np

from opscope.engine.core.device import CPU, Device
from opscope.engine.core.dtypes import DType, from_numpy_dtype
from opscope.engine.core.errors import ErrorKind, OpError
from opscope.engine.core.meta import tensor_meta
from opscope.engine.core.storage import Storage
from opscope.engine.core.strides import MemoryFormat
from opscope.engine.core.tensor import Tensor
from opscope.engine.dispatch.binding import bind
from opscope.engine.dispatch.op import Op
from opscope.engine.dispatch.registry import SPELLINGS
from opscope.engine.dispatch.traits import Trait
from opscope.workbench.compare.conversions import map_tensors
from opscope.workbench.compare.numpy_ops import OPS, Function
from opscope.workbench.language.backend import CallKind


class NumpyBackend:
    def is_tensor(self, value: object) -> bool:
        return isinstance(value, np.ndarray | np.generic)

    def resolve(self, kind: CallKind, name: str) -> Callable[..., Any]:
        if kind == "operator":
            return getattr(operator, name)
        op = None if kind == "set" else SPELLINGS.get(name)
        function = OPS.get(op.name if op else name)
        if function is None and op and op.reference and not op.has(Trait.CREATES):
            function = partial(_by_formula, op, kind)
        if function is None:
            raise OpError("unsupported", f"NumPy has no `{name}`")
        return _in_place(function) if op and name.endswith("_") and kind == "method" else function

    def convert(self, value: DType | MemoryFormat | Device) -> Any:
        return value.numpy if isinstance(value, DType) else value

    def from_array(self, array: Any) -> Any:
        return array

    def grad_mode(self, enabled: bool) -> AbstractContextManager[Any]:
        return nullcontext()

    def describe_error(self, error: Exception) -> tuple[ErrorKind, str]:
        return "argument", str(error).strip().partition("\n")[0]


def _in_place(function: Function) -> Function:
    return lambda array, *args, **kwargs: function(array, *args, **kwargs, out=array)


def _by_formula(op: Op, kind: CallKind, /, *args: Any, out: Any = None, **kwargs: Any) -> Any:
    """An op that NumPy has no function for: the formula of its reference, in the arrays' own dtypes."""
    assert op.reference
    arrays: dict[int, Any] = {}

    def stand_in(value: Any) -> Any:
        if isinstance(value, np.dtype):
            return from_numpy_dtype(value)
        return map_tensors(value, tensor_for)

    def tensor_for(array: Any) -> Tensor:
        meta = tensor_meta(array.shape, None, from_numpy_dtype(array.dtype), CPU)
        tensor = Tensor(Storage(CPU, meta.extent_bytes, 0, None), meta)
        arrays[id(tensor)] = array
        return tensor

    keywords = {name: stand_in(value) for name, value in kwargs.items()}
    arguments = bind(op, tuple(map(stand_in, args)), keywords, as_method=kind != "function")[1]
    arguments = map_tensors(arguments, lambda tensor: arrays[id(tensor)])
    if "result_dtype" in signature(op.reference).parameters:
        arguments["result_dtype"] = from_numpy_dtype(np.result_type(*arrays.values()))
    results = op.reference(**arguments)
    if out is None:
        return results
    for target, result in zip(out, results, strict=True) if isinstance(out, tuple) else [(out, results)]:
        np.copyto(target, result, casting="same_kind")
    return out
