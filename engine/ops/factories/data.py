"""Tensors from Python data and NumPy arrays."""

from ctypes import memmove
from itertools import chain
from math import prod
from typing import Any

from opscope.engine.core import dtypes
from opscope.engine.core.arrays import read_array, write_array
from opscope.engine.core.device import CPU
from opscope.engine.core.dtypes import NUMBER_DTYPES, DType, Kind
from opscope.engine.core.errors import OpError
from opscope.engine.core.lazy import np
from opscope.engine.core.meta import MAX_RANK, tensor_meta
from opscope.engine.core.modes import modes
from opscope.engine.core.numbers import as_number, check_fits
from opscope.engine.core.promotion import promote_types
from opscope.engine.core.strides import Shape, packed_strides
from opscope.engine.core.tensor import Tensor, allocate
from opscope.engine.core.words import type_name
from opscope.engine.dispatch.launch import computes, perform
from opscope.engine.dispatch.op import Form, Like, Sample
from opscope.engine.iterator.ordering import stride_order
from opscope.engine.ops.copies.writes import copy_into
from opscope.engine.ops.factories.constants import factory
from opscope.engine.ops.options import NAMED_OPTIONS, OPTIONS, TensorOptions

# Lists that share their rows can describe far more elements than they take memory.
MAX_LISTED_ELEMENTS = 1 << 26

_WIDE = {dtype.kind: dtype for dtype in NUMBER_DTYPES.values()}


def is_numpy(value: object) -> bool:
    """Whether `value` is a NumPy array or scalar. It does not import NumPy to find out."""
    return any(kind.__module__ == "numpy" for kind in type(value).__mro__) and hasattr(value, "dtype")


def _dtype_of(array: Any) -> DType:
    return array.dtype if isinstance(array, Tensor) else dtypes.from_numpy_dtype(array.dtype)


def _is_row(data: Any) -> bool:
    return isinstance(data, list | tuple | range) or (is_numpy(data) and data.ndim > 0)


def _listed_shape(data: Any) -> Shape:
    """The shape that the first item at each depth implies."""
    shape: list[int] = []
    while _is_row(data):
        if isinstance(data, range) and data[MAX_LISTED_ELEMENTS:]:
            raise OpError("limit", f"{data} is too long to list; use arange()")
        shape.append(len(data))
        if len(shape) > MAX_RANK or prod(shape) > MAX_LISTED_ELEMENTS:
            raise OpError(
                "limit",
                f"nested lists may have {MAX_RANK} levels and {MAX_LISTED_ELEMENTS:,} elements at most; "
                "use a factory such as full(), or a NumPy array",
            )
        data = data[0] if len(data) else None
    return tuple(shape)


def _leaves(data: Any, shape: Shape) -> list[Any]:
    level = [data]
    for dim, size in enumerate(shape):
        for row in level:
            if not _is_row(row):
                raise OpError("shape", f"the data is ragged: dim {dim} mixes lists and {type_name(row)}")
            if len(row) != size:
                raise OpError("shape", f"the data is ragged: dim {dim} has lengths {size} and {len(row)}")
        level = list(chain.from_iterable(level))
    return level


def _number_and_dtype(leaf: Any) -> tuple[Any, DType]:
    if isinstance(leaf, Tensor) and leaf.meta.numel == 1:
        return (0 if modes.plan_only else read_array(leaf).item()), leaf.dtype
    if is_numpy(leaf) and not leaf.ndim:
        return leaf.item(), _dtype_of(leaf)
    if _is_row(leaf):
        raise OpError("shape", "the data is ragged: its last dim mixes numbers and lists")
    if isinstance(leaf, Tensor):
        raise OpError("argument", "tensor() cannot take a list of tensors; use stack()")
    if (number := as_number(leaf)) is None:
        raise OpError("argument", f"a tensor holds numbers, not {type_name(leaf)}")
    return number, dtypes.DEFAULT_OF_KIND[NUMBER_DTYPES[type(number)].kind]


def _numbers_and_dtype(leaves: list[Any]) -> tuple[list[Any], DType]:
    """The leaves as Python numbers, and the dtype that they imply."""
    kinds = set(map(type, leaves))
    if kinds <= NUMBER_DTYPES.keys():
        kind = max((NUMBER_DTYPES[kind].kind for kind in kinds), default=Kind.FLOAT)
        return leaves, dtypes.DEFAULT_OF_KIND[kind]
    numbers, implied = [], dtypes.bool_
    for number, dtype in map(_number_and_dtype, leaves):
        numbers.append(number)
        implied = promote_types(implied, dtype)
    return numbers, implied


def _check_storable(numbers: list[Any], implied: DType, dtype: DType) -> None:
    """Floats overflow to infinity, but a number that an integer dtype cannot hold is refused."""
    if implied.is_complex and not dtype.is_complex and dtype is not dtypes.bool_:
        raise OpError("dtype", f"complex numbers cannot be stored as {dtype}")
    if dtype.is_integer and numbers:
        not_a_number = [number for number in numbers if number != number] if implied.is_inexact else []
        for number in (*not_a_number[:1], min(numbers), max(numbers)):
            check_fits(number, dtype)


def _stored(values: Any, shape: Shape, options: TensorOptions) -> Tensor:
    """A tensor that holds `values`: an array, or a flat list."""
    result = options.empty(shape)
    if result.dtype.is_float8:  # NumPy's conversion does not saturate where PyTorch's does
        return copy_into(result, _stored(values, shape, options._replace(dtype=dtypes.float32)))
    host = result if result.device.on_host else allocate(result.meta.replace(device=CPU))
    if computes(result):
        dtype, is_listed = result.dtype, isinstance(values, list)
        if is_listed:
            try:
                values = np.array(values, _WIDE[dtype.kind].numpy).reshape(shape)
            except OverflowError:
                raise OpError("argument", f"an integer in the data is too large for {dtype}") from None
        with np.errstate(all="ignore"):
            # PyTorch reaches the half types through float32, which can round differently.
            values = values.astype(np.float32) if dtype.is_half else values
            if is_listed and host.meta.is_contiguous:  # in a way that a shortcut can repeat
                data = values.astype(dtype.numpy, copy=False).tobytes()
                perform(memmove, [host], [], (data, len(data)))
            else:
                write_array(host)[...] = values
    return result if host is result else copy_into(result, host)


def _from_array(array: Any, defaults: TensorOptions | None, keywords: dict[str, Any]) -> Tensor:
    known = defaults or TensorOptions.default(keywords.get("dtype") or _dtype_of(array))
    options = known.given(**keywords)
    if array.dtype.kind not in "biufc" and array.dtype.name not in dtypes.BY_NAME:
        raise OpError("dtype", f"a tensor holds numbers, not NumPy's {array.dtype}")
    if not array.flags.c_contiguous:  # keep the order of its dims in memory
        layout = tensor_meta(array.shape, tuple(map(abs, array.strides)), dtypes.uint8, CPU)
        options = options._replace(layout=packed_strides(array.shape, stride_order(layout)))
    loses_imaginary = not (options.dtype.is_complex or options.dtype is dtypes.bool_)
    return _stored(array.real if loses_imaginary else array, array.shape, options)


def _from_data(data: Any, defaults: TensorOptions | None, keywords: dict[str, Any]) -> Tensor:
    """`defaults` is None if the dtype is to follow from the data."""
    if isinstance(data, Tensor):
        like = TensorOptions.like(data)
        options = like.given(defaults.dtype, defaults.device) if defaults else like
        return copy_into(options.given(**keywords).empty(data.shape), data)
    if is_numpy(data):
        return _from_array(np.asarray(data), defaults, keywords)
    shape = _listed_shape(data)
    numbers, implied = _numbers_and_dtype(_leaves(data, shape))
    options = (defaults or TensorOptions.default(implied)).given(**keywords)
    _check_storable(numbers, implied, options.dtype)
    return _stored(numbers, shape, options)


@factory(
    f"tensor(Any data, *, {NAMED_OPTIONS})",
    forms=Form.FUNCTION,
    reference=lambda data, **_: np.array(data),
    samples=(Sample([[1, 2, 3], [4, 5, 6]]), Sample(2)),
)
def tensor(data: Any, **keywords: Any) -> Tensor:
    """A copy of a number, of nested lists of numbers, of a NumPy array or of a tensor."""
    return _from_data(data, None, keywords)


@factory(
    f"new_tensor(Tensor self, Any data, *, {OPTIONS})",
    reference=lambda data, **_: np.array(data),
    samples=(Sample(Like(), [1, 2, 3]),),
)
def new_tensor(input: Tensor, data: Any, **keywords: Any) -> Tensor:
    """`tensor`, with the dtype and device of a tensor."""
    return _from_data(data, TensorOptions(input.dtype, input.device), keywords)
