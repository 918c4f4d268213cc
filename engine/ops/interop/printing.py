"""A tensor's repr. It reads only the elements that it shows."""

from math import prod
from typing import Any

from opscope.engine.core import dtypes
from opscope.engine.core.arrays import read_array
from opscope.engine.core.device import CPU
from opscope.engine.core.lazy import np
from opscope.engine.core.tensor import Tensor, view_of
from opscope.engine.dispatch.registry import add_method

_PREFIX = "tensor("
_WIDTH = 80
_SHOWN_WHOLE = 1000  # elements; of a larger tensor only the edges are shown
_EDGE = 3
_KEPT = 2 * _EDGE + 1  # both edges, and an element for "..." to stand for
_MOST_SHOWN = 20_000  # with many dims, even the edges are too much
_MOST_DIMS = 32


def _edges(tensor: Tensor) -> Any:
    """The ends of each dim, and one element between them, which NumPy prints as `...`."""
    dims = zip(tensor.shape, tensor.meta.strides, strict=True)
    unexpanded = tuple(size if stride else min(size, _KEPT) for size, stride in dims)
    array = read_array(view_of(tensor, unexpanded, tensor.meta.strides))
    both_ends = [*range(_EDGE + 1), *range(-_EDGE, 0)]
    return array[np.ix_(*(both_ends if size > _KEPT else range(size) for size in unexpanded))]


def values_text(tensor: Tensor, **style: Any) -> str | None:
    """Nested lists, in a style of `numpy.array2string`. None if the values are not there, or too many."""
    if not tensor.meta.numel:
        return "[]"
    shown = prod(min(size, _KEPT) for size in tensor.shape)
    if not tensor.storage.has_data or shown > _MOST_SHOWN or tensor.ndim > _MOST_DIMS:
        return None
    summarised = tensor.meta.numel > _SHOWN_WHOLE
    array = _edges(tensor) if summarised else read_array(tensor)
    return np.array2string(
        array.astype(np.float32) if tensor.dtype.is_narrow else array,
        separator=", ",
        threshold=0 if summarised else _SHOWN_WHOLE,
        edgeitems=_EDGE,
        **style,
    )


def _repr(tensor: Tensor) -> str:
    meta = tensor.meta
    values = values_text(
        tensor, max_line_width=_WIDTH, precision=4, prefix=_PREFIX, floatmode="maxprec_equal"
    )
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
