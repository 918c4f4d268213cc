"""A probe as text: a program in opscope's language, and a script that needs no opscope."""

from collections.abc import Iterable, Iterator
from keyword import iskeyword
from math import isfinite, prod
from typing import Any

import numpy as np

from opscope.engine.core import dtypes
from opscope.engine.core.dtypes import DType
from opscope.engine.core.strides import Shape
from opscope.engine.dispatch.op import Form
from opscope.workbench.accuracy.floats import Array, widened
from opscope.workbench.calls import Symbol
from opscope.workbench.diagnose.description import Description
from opscope.workbench.diagnose.loaded import LoadedCall
from opscope.workbench.diagnose.memory import GUARD, Placed
from opscope.workbench.diagnose.probes import Probe, arrangement
from opscope.workbench.diagnose.values import Values, imaginary

_MOST_LITERALS = 24


def program_text(description: Description, probe: Probe, call: LoadedCall) -> str:
    """It makes the very values that the kernel was given."""
    lines = [line for name in call.tensors for line in _definition(name, probe, call.tensors[name])]
    if description.example:
        lines += [f"{name} = {literal(value)}" for name, value in call.scalars.items()]
    return "\n".join([*lines, _call_text(description, call)])


def _definition(name: str, probe: Probe, operand: Placed) -> Iterator[str]:
    values, dtype = probe.operands[name].values, operand.dtype
    if same := probe.operands[name].same_as:
        yield f"{name} = {same}"
        return
    if operand.is_blank:
        yield f"{name} = torch.empty({operand.shape}{_dtype_option(dtype)})"
        return
    arranged = arrangement(probe.operands[name], operand.shape)
    if operand.is_huge:
        yield f"{name} = torch.empty({operand.size}{_dtype_option(dtype)}){arranged.view}"
        yield f"{name}.copy_({_tensor(values, operand.shape, dtype, operand.values)})"
    else:
        storage = operand.memory[GUARD:-GUARD].reshape(arranged.base)
        yield f"{name} = {_tensor(values, arranged.base, dtype, storage)}{arranged.view}"
    if values.mark and (operand.values.size if operand.is_huge else operand.size) > _MOST_LITERALS:
        yield f"{name}[{', '.join(map(str, values.marked_index(operand.shape)))}] = {literal(values.mark[0])}"
    if operand.is_conjugated:
        yield f"{name} = {name}.conj_physical().conj()"


def _tensor(values: Values, shape: Shape, dtype: DType, cells: Array) -> str:
    if 0 in shape:
        return f"torch.empty({shape}{_dtype_option(dtype)})"
    if values.is_constant and not values.pattern:
        return f"torch.full({shape}, {literal(listed(cells.flat[0]))}{_dtype_option(dtype)})"
    if cells.size <= _MOST_LITERALS or values.pattern:
        return f"torch.tensor({literal(listed(cells))}{_dtype_option(dtype)})"
    view = f".view{shape}" if len(shape) > 1 else ""
    return f"{formula_text(values, dtype, prod(shape), 'torch')}.to(torch.{dtype}){view}"


def formula_text(values: Values, dtype: DType, count: int, library: str) -> str:
    real = values.formula(dtype)
    text = real.text(count, library)
    return f"({text} + 1j * {imaginary(real).text(count, library)})" if dtype.is_complex else text


def _dtype_option(dtype: DType) -> str:
    return "" if dtype is dtypes.float32 else f", dtype=torch.{dtype}"


def listed(cells: Array) -> Any:
    """Nested Python numbers, each with the fewest digits that give it back."""
    cells = np.asarray(cells)
    if cells.ndim:
        return [listed(item) for item in cells]
    number = widened(cells).item()
    if isinstance(number, float | complex):
        parts = (number.real, number.imag) if isinstance(number, complex) else (number,)
        for digits in range(1, 18):
            short = type(number)(*(float(f"{part:.{digits}g}") for part in parts))
            with np.errstate(all="ignore"):
                if np.asarray(short).astype(cells.dtype) == cells:
                    return short
    return number


def literal(value: Any, library: str = "torch") -> str:
    if isinstance(value, Symbol):
        return value.text.replace("torch.", f"{library}.")
    if isinstance(value, list):
        return f"[{', '.join(literal(item, library) for item in value)}]"
    if isinstance(value, tuple):
        return f"({', '.join(literal(item, library) for item in value)}{',' * (len(value) == 1)})"
    if isinstance(value, float) and not isfinite(value):
        return f"{'-' * (value < 0)}{library}.{abs(value)}"
    return "..." if value is Ellipsis else repr(value)


def arguments_text(args: Iterable[Any], kwargs: dict[str, Any], library: str = "torch") -> str:
    words = [literal(value, library) for value in args]
    for name, value in kwargs.items():
        text = literal(value, library)
        words.append(f"**{{{name!r}: {text}}}" if iskeyword(name) else f"{name}={text}")
    return ", ".join(words)


def _call_text(description: Description, call: LoadedCall) -> str:
    op, kwargs = description.op, call.mapped(Symbol)
    if not op:
        names = call.arguments if description.example else call.tensors
        return f"{literal(tuple(map(Symbol, names)))}  # the operands of {call.op}"
    args = []
    for name in description.positions(kwargs):
        is_by_position = (
            name in description.tensor_names or iskeyword(name) or type(kwargs.get(name)) is tuple
        )
        if name not in kwargs or not is_by_position:
            break
        args.append(kwargs.pop(name))
    if description.output != "in-place" and Form.FUNCTION in op.forms:
        return f"torch.{op.name}({arguments_text(args, kwargs)})"
    name = f"{args[0]}.{op.name}{'_' * (description.output == 'in-place')}"
    return name if Form.PROPERTY in op.forms else f"{name}({arguments_text(args[1:], kwargs)})"
