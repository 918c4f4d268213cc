"""The source of a pointwise body's loop, as `walk` calls it."""

from functools import lru_cache
from typing import NamedTuple

from opscope.engine.backends.cpu import emit
from opscope.engine.core.dtypes import DType
from opscope.engine.scalar.expression import Expression

# Lengths of a body, in lines. A shorter one waits for memory; a longer one would compile too slowly.
_LATENCY_BOUND = range(12, 200)


class Access(NamedTuple):
    """How the loop reaches an operand."""

    dtype: DType
    step: int | None  # in elements: 0, 1 or 2; None for an index, which has no memory


@lru_cache(maxsize=1024)
def source(
    body: Expression, outputs: tuple[Access, ...], inputs: tuple[Access, ...], scalars: tuple[DType, ...]
) -> str:
    count = len(outputs) + len(inputs)
    out_names, in_names, scalar_names = map(_names, ("out", "x", "scalar"), (outputs, inputs, scalars))
    setup = [f"{name} = {emit.scalar(scalars[k], 'data', count + k)}" for k, name in enumerate(scalar_names)]
    row: list[str] = []
    values = []
    for k, (name, access) in enumerate(zip(out_names + in_names, outputs + inputs, strict=True)):
        lines, parts = _start_row(name, access, k, count)
        row += lines
        values.append(parts)
    element, results = emit.statements(body, values[len(outputs) :], scalar_names)
    for name, access, parts in zip(out_names, outputs, results, strict=True):
        element += emit.stores(access.dtype, name, "i", parts)
    element.append("vectorise(4)" if len(element) in _LATENCY_BOUND else "vectorise()")
    row += ["for i in range(n0):", *emit.indented(element)]
    function = [*setup, "for j in range(n1):", *emit.indented(row)]
    return "\n".join(["def loop(data, strides, n0, n1):", *emit.indented(function), ""])


def _names(stem: str, items: tuple[object, ...]) -> list[str]:
    return [stem] if len(items) == 1 else [f"{stem}{k}" for k in range(len(items))]


def _start_row(name: str, access: Access, position: int, count: int) -> tuple[list[str], emit.Parts]:
    """The lines that find an operand's row `j`, and the text of its element `i`."""
    start = f"data[{position}] + j * strides[{count + position}]"
    if access.step is None:
        return [f"{name}, {name}_step = {start}, strides[{position}]"], (f"{name} + i * {name}_step",)
    lines = [f"{name} = {emit.pointer(access.dtype, start)}"]
    parts = emit.loads(access.dtype, name, ("0", "i", "2 * i")[access.step])
    if access.step != 0:
        return lines, parts
    held = tuple(_names(f"{name}_value", parts))
    return [*lines, *(f"{held} = {part}" for held, part in zip(held, parts, strict=True))], held
