"""A window on the last two dims of each of a call's tensors."""

from math import prod
from typing import NamedTuple

from rich.text import Text

from opscope.engine.core.errors import OpError
from opscope.workbench.explain.values import CallValues, Values
from opscope.workbench.explain.walk import unravel
from opscope.workbench.render.lines import clipped, failure, paragraphs, prose
from opscope.workbench.render.operands import per_dim


class Window(NamedTuple):
    slice: int = 0  # counts through the leading dims of the largest tensor
    row: int = 0
    column: int = 0


def window_limits(values: CallValues) -> Window:
    """One past the largest window that shows anything."""
    shapes = [(1, 1, *tensor.meta.shape) for tensor in values.tensors] or [(1, 1)]
    return Window(prod(_leading_shape(values)), max(s[-2] for s in shapes), max(s[-1] for s in shapes))


def window_at(values: CallValues, index: str) -> Window:
    """The window that starts at an index such as `0, 2, -1`. Dims that it leaves out start at 0."""
    leading, limits = _leading_shape(values), window_limits(values)
    ndim = max((tensor.meta.ndim for tensor in values.tensors), default=0)
    sizes = (*leading, limits.row, limits.column)
    skipped = max(0, 2 - ndim)  # a vector is shown as one row
    words = index.strip("[]() ").replace(",", " ").split()
    if not all(word.removeprefix("-").isdecimal() for word in words) or len(words) > len(sizes) - skipped:
        raise OpError("argument", f"an index here is up to {len(sizes) - skipped} integers, not {index!r}")
    numbers = [*[0] * skipped, *map(int, words), *[0] * len(sizes)]
    position = 0
    for number, size in zip(numbers, sizes, strict=False):
        if not -size <= number < size:
            raise OpError("shape", f"index {number} is out of range for a dim of size {size}")
        position = position * size + number % size
    return Window(*unravel(position, limits[::-1])[::-1])


def _leading_shape(values: CallValues) -> tuple[int, ...]:
    return max((tensor.meta.shape[:-2] for tensor in values.tensors), key=prod, default=())


class _Patch(NamedTuple):
    title: Text
    cells: list[list[str]]
    top: int = 0
    left: int = 0
    columns: int = 0  # of the whole matrix
    summary: Text | None = None


def slice_lines(values: CallValues, window: Window, width: int, height: int) -> list[Text]:
    """The tensors one below another, with their columns in line."""
    leading = unravel(window.slice, _leading_shape(values)[::-1])[::-1]
    rows = max(1, (height + 1) // max(len(values.tensors), 1) - 3)
    patches = [_patch(tensor, leading, window, rows, width // 3) for tensor in values.tensors]
    widths = [len(cell) for patch in patches for row in patch.cells for cell in row]
    size = 2 + max([len(str(window.column + width)), *widths])
    margin = len(str(window.row + rows))
    blocks = [[*_titles(patch, width), *_grid(patch, margin, size, width)] for patch in patches]
    error = failure(prose(str(values.error)), width) if values.error else []
    return paragraphs(error, *blocks)


def _patch(tensor: Values, leading: tuple[int, ...], window: Window, rows: int, columns: int) -> _Patch:
    meta = tensor.meta
    own = meta.shape[:-2]
    # As in broadcasting, dims match from the right, and a short one stays at its last index.
    matched = ((0,) * len(own) + leading)[len(leading) :]
    index = tuple(min(k, size - 1) for k, size in zip(matched, own, strict=True))
    part = f"[{', '.join(map(str, index))}, :, :]" if index and meta.numel else ""
    role = ("output", "magenta") if tensor.is_result else ("input", "cyan")
    title = Text.assemble((tensor.label + part, "bold"), "  ", role, f"  {meta.dtype} ", per_dim(meta.shape))
    if not meta.numel:
        return _Patch(title + Text("  no elements", "dim"), [])
    summary = Text()
    if tensor.extremes:
        low, high = map(_number, tensor.extremes)
        summary += Text.assemble(("  min ", "dim"), low, ("  max ", "dim"), high)
    if meta.dtype.is_inexact:
        summary += Text(f"  {tensor.nans:,} NaN", "bold red" if tensor.nans else "dim")
        summary += Text(f"  {tensor.infinities:,} inf" * bool(tensor.infinities), "bold red")
    matrix = tensor.array[index] if meta.ndim > 1 else tensor.array.reshape(1, -1)
    top, left = max(0, min(window.row, matrix.shape[0] - rows)), min(window.column, matrix.shape[1] - 1)
    shown = matrix[top : top + rows, left : left + columns]
    numbers = (shown.astype("float32") if meta.dtype.is_narrow else shown).tolist()
    cells = [[_number(value) for value in row] for row in numbers]
    return _Patch(title, cells, top, left, matrix.shape[1], summary)


def _titles(patch: _Patch, width: int) -> list[Text]:
    parts = list(filter(None, [patch.title, patch.summary]))
    whole = Text().join(parts)
    return [whole] if whole.cell_len <= width else [clipped(part, width) for part in parts]


def _grid(patch: _Patch, margin: int, size: int, width: int) -> list[Text]:
    if not patch.cells:
        return []
    count = max(1, min(len(patch.cells[0]), (width - margin - 2) // size))
    more = (" …" if patch.left + count < patch.columns else "", "dim")
    lines = [Text(" " * margin + "".join(f"{patch.left + k:>{size}}" for k in range(count)), "dim")]
    for number, row in enumerate(patch.cells, patch.top):
        styled = ((cell.rjust(size), "bold red" * ("nan" in cell or "inf" in cell)) for cell in row[:count])
        lines.append(Text.assemble((f"{number:>{margin}}", "dim"), *styled, more))
    return lines


def _number(value: bool | int | float | complex) -> str:
    if isinstance(value, int):
        return str(value)
    if isinstance(value, complex):
        return f"{value:.4g}"
    return f"{value:.4f}" if not value or 1e-4 <= abs(value) < 1e5 else f"{value:.2e}"
