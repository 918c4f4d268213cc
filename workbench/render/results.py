"""The result of a program: each tensor's layout, then its values."""

from collections.abc import Iterator
from itertools import groupby, islice
from typing import Any

from rich.text import Text

from opscope.engine.core.tensor import Tensor, view_of
from opscope.engine.ops.interop.printing import values_text
from opscope.workbench.explain.tensors import layout_name
from opscope.workbench.language import Run
from opscope.workbench.render.errors import printable

_MOST_PARTS = 200  # two for each tensor


def render_result(run: Run, width: int = 100) -> Text:
    parts = list(islice(_parts(run.value, "", width), _MOST_PARTS + 1))
    if len(parts) > _MOST_PARTS:
        parts[-1] = Text(f"… and more, of {len(run.tensors):,} tensors in all", "dim")
    return Text("\n").join(parts)


def render_printed(values: list[Any], separator: str, width: int = 100) -> Text:
    """One `print`: plain values share a line, and a tensor has its layout too."""
    parts: list[Text] = []
    for has_tensors, group in groupby(values, _holds_tensor):
        if has_tensors:
            parts += (part for value in group for part in islice(_parts(value, "", width), _MOST_PARTS))
        else:
            parts.append(Text(printable(separator.join(x if isinstance(x, str) else repr(x) for x in group))))
    return Text("\n").join(parts)


def render_warnings(run: Run) -> list[Text]:
    return [
        Text.assemble(
            ("warning", "bold yellow"), f": {printable(warning)} ", (f"({call.position.location})", "dim")
        )
        for call in run.calls
        for warning in call.warnings
    ]


def _parts(value: Any, label: str, width: int) -> Iterator[Text]:
    prefix = (f"{label}: " if label else "", "cyan")
    if isinstance(value, Tensor):
        yield Text.assemble(prefix, layout_line(value))
        yield Text(format_values(value, width))
    elif _holds_tensor(value):
        labels = getattr(value, "_fields", None) or (f"{label}[{k}]" for k in range(len(value)))
        for name, item in zip(labels, value, strict=True):
            yield from _parts(item, name, width)
    else:
        yield Text.assemble(prefix, printable(value if isinstance(value, str) else repr(value)))


def _holds_tensor(value: Any) -> bool:
    return isinstance(value, Tensor) or (isinstance(value, tuple | list) and any(map(_holds_tensor, value)))


def layout_line(tensor: Tensor) -> Text:
    facts = {"shape": tensor.shape, "strides": tensor.meta.strides}
    line = Text(tensor.dtype.name, "bold")
    for label, value in facts.items():
        line.append(f"  {label} ", "dim").append(str(value))
    if tensor.offset:
        line.append("  offset ", "dim").append(str(tensor.offset))
    if tensor.has_names():
        line.append("  names ", "dim").append(f"({', '.join(map(str, tensor.names))})")
    notes = [
        layout_name(tensor.meta),
        tensor.device.type,
        *["requires grad"] * tensor.requires_grad,
    ]
    return line.append(f"  {', '.join(notes)}", "dim")


def format_values(tensor: Tensor, width: int = 100) -> str:
    """Nested lists, with the middle of a large tensor left out."""
    if not tensor.storage.has_data:
        return "(no data)"
    precision = 8 if tensor.dtype.real.itemsize == 8 else 4
    text = values_text(tensor, max_line_width=max(width, 20), precision=precision)
    return text or f"(too many dims to show; the first element is {view_of(tensor, (), ()).item()})"
