"""The result of a program: each tensor's layout, then its values."""

from typing import Any

from rich.text import Text

from engine.core.arrays import read_array
from engine.core.lazy import np
from engine.core.strides import CHANNEL_ORDERS
from engine.core.tensor import Tensor
from workbench.language import Run
from workbench.render.errors import printable

_WHOLE = 1000  # a tensor of up to this many elements is shown in full
_EDGE = 3
_MOST_SHOWN = 4096


def render_result(run: Run, width: int = 100) -> Text:
    return Text("\n").join(_parts(run.value, "", width))


def render_warnings(run: Run) -> list[Text]:
    return [
        Text.assemble(
            ("warning", "bold yellow"), f": {printable(warning)} ", (f"({call.position.location})", "dim")
        )
        for call in run.calls
        for warning in call.warnings
    ]


def _parts(value: Any, label: str, width: int) -> list[Text]:
    prefix = (f"{label}: " if label else "", "cyan")
    if isinstance(value, Tensor):
        return [Text.assemble(prefix, layout_line(value)), Text(format_values(value, width))]
    if not _holds_tensor(value):
        return [Text.assemble(prefix, printable(value if isinstance(value, str) else repr(value)))]
    labels = getattr(value, "_fields", None) or [f"{label}[{k}]" for k in range(len(value))]
    return [part for name, item in zip(labels, value, strict=True) for part in _parts(item, name, width)]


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
    notes = [_layout_name(tensor), tensor.device.type, *(["requires grad"] if tensor.requires_grad else [])]
    return line.append(f"  {', '.join(notes)}", "dim")


def _layout_name(tensor: Tensor) -> str:
    meta = tensor.meta
    if meta.is_contiguous:
        return "contiguous"
    formats = (str(format_) for format_ in CHANNEL_ORDERS if meta.has_format(format_))
    return next(formats, "permuted" if meta.is_dense else "not dense")


def format_values(tensor: Tensor, width: int = 100) -> str:
    """Nested lists, with the middle of a large tensor left out."""
    if not tensor.storage.has_data:
        return "(no data)"
    if not tensor.numel():
        return "[]"
    array, is_large = read_array(tensor), tensor.numel() > _WHOLE
    if is_large:
        array = _corners(array)
    if array.size > _MOST_SHOWN or array.ndim > 16:
        return f"(too many dims to show; the first element is {array[(0,) * array.ndim]})"
    return np.array2string(
        array.astype("float32") if tensor.dtype.is_half else array,
        max_line_width=max(width, 20),
        precision=8 if tensor.dtype.real.itemsize == 8 else 4,
        separator=", ",
        threshold=0 if is_large else _WHOLE,
        edgeitems=_EDGE,
    )


def _corners(array: "np.ndarray[Any, Any]") -> "np.ndarray[Any, Any]":
    """The ends of each dim and one item between them, which NumPy prints as `...`."""
    kept = [
        [*range(_EDGE + 1), *range(size - _EDGE, size)] if size > 2 * _EDGE else range(size)
        for size in array.shape
    ]
    return array[np.ix_(*kept)] if np.prod([len(part) for part in kept]) <= _MOST_SHOWN else array
