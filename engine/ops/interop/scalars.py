"""Tensors as Python numbers, lists and truth values. All of these only read."""

import ctypes
from itertools import accumulate
from operator import mul
from typing import Any

from opscope.engine.core import dtypes
from opscope.engine.core.arrays import read_array
from opscope.engine.core.dtypes import Number
from opscope.engine.core.errors import OpError
from opscope.engine.core.numbers import as_number
from opscope.engine.core.strides import Shape
from opscope.engine.core.tensor import Tensor, read_address
from opscope.engine.dispatch.binding import check_types
from opscope.engine.dispatch.registry import FUNCTIONS, add_method
from opscope.engine.ops.factories.data import MAX_LISTED_ELEMENTS

# Reading these needs no array, which takes many times as long to make.
_C_TYPES: dict[dtypes.DType, Any] = {
    dtypes.bool_: ctypes.c_bool,
    dtypes.float32: ctypes.c_float,
    dtypes.float64: ctypes.c_double,
    **{dtype: getattr(ctypes, f"c_{dtype.name}") for dtype in dtypes.STORED if dtype.is_integer},
}
_READERS = {dtype: c_type.from_address for dtype, c_type in _C_TYPES.items()}
_MOST_BYTES_COPIED = 4096


def item(tensor: Tensor) -> Any:
    """The only element, as a Python number."""
    if (meta := tensor.meta).numel != 1:
        raise OpError(
            "shape", f"a tensor of shape {tensor.shape} is not one number; index it, or reduce it first"
        )
    if (dtype := meta.dtype) in _READERS and meta.device.on_host and not tensor._flips:
        return _READERS[dtype](tensor.storage.read_address() + tensor.offset * dtype.itemsize).value
    return read_array(tensor).item()


def listed_items(shape: Shape) -> int:
    """How many items `tolist` makes, counting the inner lists."""
    return sum(accumulate(shape, mul))


def tolist(tensor: Tensor) -> Any:
    """The elements as nested lists of Python numbers; one number for a 0-dim tensor."""
    meta = tensor.meta
    is_plain = meta.dtype in _C_TYPES and meta.is_contiguous and meta.device.on_host and not tensor._flips
    if is_plain and 0 < meta.extent_bytes <= _MOST_BYTES_COPIED:
        data = ctypes.string_at(read_address(tensor), meta.extent_bytes)
        return memoryview(data).cast(_C_TYPES[meta.dtype]._type_, meta.shape).tolist()
    if listed_items(tensor.shape) > MAX_LISTED_ELEMENTS:
        raise OpError("limit", f"a tensor of shape {tensor.shape} is too large to list; use numpy()")
    return read_array(tensor).tolist()


def _real_item(tensor: Tensor) -> float:
    number: Number = item(tensor)
    if number.imag:
        raise OpError("dtype", f"{number} has an imaginary part, so it is not a real number")
    return number.real


def _index(tensor: Tensor) -> int:
    # Python's protocol wants a TypeError: callers such as NumPy catch it, and try something else.
    if tensor.dtype.is_inexact or tensor.meta.numel != 1:
        raise TypeError(f"a {tensor.dtype} tensor of shape {tensor.shape} is not an integer")
    return int(item(tensor))


def _format(tensor: Tensor, specification: str) -> str:
    if tensor.ndim or not tensor.storage.has_data:
        return object.__format__(tensor, specification)
    return format(item(tensor), specification)


def equal(input: Tensor, other: Tensor) -> bool:
    """Whether two tensors have the same shape, names and values."""
    check_types(Tensor, "equal() compares two tensors", input, other)
    return (input.shape, input.names) == (other.shape, other.names) and bool(input.eq(other).all())


def allclose(
    input: Tensor, other: Tensor, rtol: float = 1e-5, atol: float = 1e-8, equal_nan: bool = False
) -> bool:
    """Whether `abs(input - other) <= atol + rtol * abs(other)` everywhere."""
    check_types(Tensor, "allclose() compares two tensors", input, other)
    if input.dtype is not other.dtype:
        raise OpError("dtype", f"allclose() needs one dtype, not {input.dtype} and {other.dtype}")
    if not all(isinstance(as_number(bound), int | float) and bound >= 0 for bound in (rtol, atol)):
        raise OpError("argument", f"allclose() needs rtol and atol of 0 or more, not {rtol!r} and {atol!r}")
    a, b = input.detach(), other.detach()
    close = a.eq(b)
    if not a.dtype.is_inexact:
        a, b = a.to(dtypes.float64), b.to(dtypes.float64)
    distance = (a - b).abs()
    close = close | (distance.isfinite() & (distance <= b.abs() * rtol + atol))
    if equal_nan:
        close = close | (a.isnan() & b.isnan())
    return bool(close.all())


for _function in (item, tolist, equal, allclose):
    add_method(_function.__name__, _function)
FUNCTIONS.update(equal=equal, allclose=allclose)
add_method("__bool__", lambda tensor: bool(item(tensor)))
add_method("__int__", lambda tensor: int(_real_item(tensor)))
add_method("__float__", lambda tensor: float(_real_item(tensor)))
add_method("__complex__", lambda tensor: complex(item(tensor)))
add_method("__index__", _index)
add_method("__format__", _format)
