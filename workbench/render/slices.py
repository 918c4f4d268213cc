"""A window on the last two dims of each of a call's tensors."""

from math import prod
from typing import Any, NamedTuple

from rich.text import Text

from workbench.explain.values import CallValues, Values
from workbench.explain.walk import unravel
from workbench.render.lines import clipped, hanging, paragraphs, prose
from workbench.render.operands import per_dim


class Window(NamedTuple):
    slice: int = 0  # counts through the leading dims of the largest tensor
    row: int = 0
    column: int = 0


def window_limits(values: CallValues) -> Window:
    """One past the largest window that shows anything."""
    shapes = [(1, 1, *tensor.meta.shape) for tensor in values.tensors] or [(1, 1)]
    return Window(prod(_leading_shape(values)), max(s[-2] for s in shapes), max(s[-1] for s in shapes))


def _leading_shape(values: CallValues) -> tuple[int, ...]:
    return max((tensor.meta.shape[:-2] for tensor in values.tensors), key=prod, default=())


def slice_lines(values: CallValues, window: Window, width: int, height: int) -> list[Text]:
    leading = unravel(window.slice, _leading_shape(values)[::-1])[::-1]
    rows = max(1, (height + 1) // max(len(values.tensors), 1) - 3)
    blocks = [_tensor_lines(tensor, leading, window, width, rows) for tensor in values.tensors]
    error = hanging(Text("✗ ", "bold red"), prose(str(values.error)), width) if values.error else []
    return paragraphs(error, *blocks)


def _tensor_lines(
    tensor: Values, leading: tuple[int, ...], window: Window, width: int, rows: int
) -> list[Text]:
    meta = tensor.meta
    own = meta.shape[:-2]
    # As in broadcasting, dims match from the right, and a short one stays at its last index.
    index = tuple(
        min(k, size - 1) for k, size in zip(((0,) * len(own) + leading)[len(leading) :], own, strict=True)
    )
    part = f"[{', '.join(map(str, index))}, :, :]" if index and meta.numel else ""
    role = ("result", "magenta") if tensor.is_result else ("input", "cyan")
    title = Text.assemble((tensor.label + part, "bold"), "  ", role, f"  {meta.dtype} ", per_dim(meta.shape))
    if not meta.numel:
        return [clipped(title + Text("  no elements", "dim"), width)]
    matrix = tensor.array[index] if meta.ndim > 1 else tensor.array.reshape(1, -1)
    top, left = max(0, min(window.row, matrix.shape[0] - rows)), min(window.column, matrix.shape[1] - 1)
    shown = matrix[top : top + rows, left : left + width // 3]
    numbers = (shown.astype("float32") if meta.dtype.is_half else shown).tolist()
    return [clipped(title, width), *_grid(numbers, top, left, matrix.shape[1], width)]


def _grid(numbers: list[list[Any]], top: int, left: int, columns: int, width: int) -> list[Text]:
    cells = [[_number(value) for value in row] for row in numbers]
    margin = len(str(top + len(cells)))
    size = 2 + max(len(str(left + len(cells[0]))), *(len(cell) for row in cells for cell in row))
    count = max(1, min(len(cells[0]), (width - margin - 2) // size))
    more = (" …" if left + count < columns else "", "dim")
    lines = [Text(" " * margin + "".join(f"{left + k:>{size}}" for k in range(count)), "dim")]
    for number, row in enumerate(cells, top):
        styled = (
            (cell.rjust(size), "bold red" if "nan" in cell or "inf" in cell else "") for cell in row[:count]
        )
        lines.append(Text.assemble((f"{number:>{margin}}", "dim"), *styled, more))
    return lines


def _number(value: bool | int | float | complex) -> str:
    if isinstance(value, int):
        return str(value)
    if isinstance(value, complex):
        return f"{value:.4g}"
    return f"{value:.4f}" if not value or 1e-3 <= abs(value) < 1e5 else f"{value:.3e}"
