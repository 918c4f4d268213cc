"""A tensor's repr. It reads only the elements that it shows."""

from math import prod
from typing import Any

from engine.core import dtypes
from engine.core.arrays import read_array
from engine.core.device import CPU
from engine.core.lazy import np
from engine.core.tensor import Tensor
from engine.dispatch.registry import add_method

_PREFIX = "tensor("
_WIDTH = 80
_SHOWN_WHOLE = 1000  # elements; of a larger tensor only the edges are shown
_EDGE = 3
_KEPT = 2 * _EDGE + 1  # both edges, and an element for "..." to stand for
_MOST_SHOWN = 20_000  # with many dims, even the edges are too much


def _edges(array: Any) -> Any:
    both_ends = [*range(_EDGE + 1), *range(-_EDGE, 0)]
    return array[np.ix_(*(both_ends if size > _KEPT else range(size) for size in array.shape))]


def _values_text(tensor: Tensor) -> str | None:
    """None if the values are not there, or too many."""
    if not tensor.meta.numel:
        return "[]"
    if not tensor.storage.has_data or prod(min(size, _KEPT) for size in tensor.shape) > _MOST_SHOWN:
        return None
    summarised = tensor.meta.numel > _SHOWN_WHOLE
    array = _edges(read_array(tensor)) if summarised else read_array(tensor)
    return np.array2string(
        array.astype(np.float32) if tensor.dtype.is_half else array,
        max_line_width=_WIDTH,
        precision=4,
        separator=", ",
        prefix=_PREFIX,
        threshold=0 if summarised else _SHOWN_WHOLE,
        edgeitems=_EDGE,
        floatmode="maxprec_equal",
    )


def _repr(tensor: Tensor) -> str:
    meta, values = tensor.meta, _values_text(tensor)
    evident = values is not None and 0 < meta.numel <= _SHOWN_WHOLE
    fields = [
        ("shape", meta.shape, not evident),
        ("strides", meta.strides, values is None),
        ("dtype", meta.dtype, not evident or meta.dtype not in dtypes.DEFAULT_OF_KIND.values()),
        ("device", meta.device.type, meta.device is not CPU),
        ("names", meta.names, meta.names),
        ("requires_grad", True, tensor.requires_grad),
    ]
    shown = [f"{name}={value!r}" for name, value, wanted in fields if wanted]
    return f"{_PREFIX}{', '.join([values or '...', *shown])})"


add_method("__repr__", _repr)
