"""What the indexing and sorting ops ask of their arguments, and where their results go."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from opscope.engine.core import dtypes
from opscope.engine.core.dtypes import DType, Number
from opscope.engine.core.errors import OpError
from opscope.engine.core.lazy import np
from opscope.engine.core.meta import tensor_meta
from opscope.engine.core.overlap import byte_distance, tensors_overlap
from opscope.engine.core.strides import Shape, Strides
from opscope.engine.core.tensor import Tensor, allocate
from opscope.engine.dispatch.launch import read_first
from opscope.engine.dispatch.op import Like
from opscope.engine.dispatch.results import check_same_device, plan_result
from opscope.engine.dispatch.trace import label_of
from opscope.engine.dispatch.traits import Into
from opscope.engine.iterator.operands import refuse_repeated_writes
from opscope.engine.ops.copies.writes import copy_into, fill
from opscope.engine.ops.views.dims import refuse_names

INDEX_DTYPES = (dtypes.int64, dtypes.int32)
ALONG_DIM = {"index": Into("self", "dim")}  # for a record's `positions`


def positions(dims: str, size: int, dtype: DType = dtypes.int64) -> Like:
    """For samples: an index into a dim of this size."""
    return Like(dims, dtype, 0, size - 1)


def check_operands(op_name: str, **tensors: Tensor | None) -> None:
    """They are on one device, and have no dim names."""
    given = {label: tensor for label, tensor in tensors.items() if tensor is not None}
    check_same_device(given)
    for tensor in given.values():
        refuse_names(tensor, op_name)


def check_dtype(tensor: Tensor, label: str, allowed: Sequence[DType], because: str = "") -> None:
    if tensor.dtype not in allowed:
        wanted = " or ".join(map(str, allowed))
        raise OpError("dtype", f"`{label_of(tensor, label)}` must be {wanted}{because}, not {tensor.dtype}")


def check_defined(op_name: str, input: Tensor, allowed: Sequence[DType]) -> None:
    if input.dtype not in allowed:
        raise OpError("dtype", f"{op_name} is not defined for {input.dtype} tensors")


def check_like(tensor: Tensor, label: str, input: Tensor) -> None:
    check_dtype(tensor, label, [input.dtype], f", as `{label_of(input, 'input')}` is")


def result_for(
    like: Tensor,
    shape: Shape,
    out: Tensor | None = None,
    dtype: DType | None = None,
    strides: Strides | None = None,
) -> Tensor:
    """A new tensor on the device of `like`, or `out` made ready. By default it is contiguous."""
    meta = tensor_meta(shape, strides, dtype or like.dtype, like.device)
    if out is None:
        return allocate(meta)
    refuse_repeated_writes(out.meta, f"`{label_of(out, 'out')}`")
    return plan_result(meta, out, {}).claim(out, [])


def apart_from(out: Tensor | None, source: Tensor, label: str) -> Tensor:
    """`source`, or a copy of it if it overlaps `out` in a way that ATen lets through."""
    if out is None or not tensors_overlap(out, source):
        return source
    label, out_label = label_of(source, label), label_of(out, "out")
    if source is out or (out.storage is source.storage and out.meta.is_dense and source.meta.is_dense):
        raise OpError(
            "overlap",
            f"`{label}` is read while `{out_label}` is written, and they overlap; clone() `{label}` first",
        )
    return read_first(source, label, out_label)


def private(source: Tensor, *outs: Tensor | None) -> Tensor:
    """`source`, or a copy if it shares memory with one of `outs`, for an op that lets it."""
    shares = any(out is not None and byte_distance(out, source) is not None for out in outs)
    return copy_into(result_for(source, source.shape), source) if shares else source


def starting_as(input: Tensor, out: Tensor | None, strides: Strides | None = None) -> Tensor:
    """The tensor that a scatter changes: `input` itself for the in-place form, and otherwise a copy."""
    result = result_for(input, input.shape, out, strides=strides)
    return result if result is input else copy_into(result, input)


def as_tensor_like(value: Tensor | Number, input: Tensor) -> Tensor:
    return value if isinstance(value, Tensor) else fill(result_for(input, ()), value)


def row_major_copy(tensor: Tensor) -> Tensor:
    """The tensor itself if it is contiguous."""
    return tensor if tensor.meta.is_contiguous else copy_into(result_for(tensor, tensor.shape), tensor)


@contextmanager
def written_in_row_major(tensor: Tensor) -> Iterator[Tensor]:
    yield (work := row_major_copy(tensor))
    if work is not tensor:
        copy_into(tensor, work)


def in_range(index: Any, size: int, *, wraps: bool = False) -> Any:
    """For references: the index, which NumPy would let count from the end in any op."""
    if (stray := index[(index < -size * wraps) | (index >= size)]).size:
        raise OpError("shape", f"index {stray[0]} is out of range for size {size}")
    return index


def written_reference(input: Any, places: Sequence[Any], values: Any, reduce: str | None = None) -> Any:
    """For references: a copy of `input`, with `values` put at `places` one after another."""
    result = np.array(input, order="C")
    *places, values = (
        x.ravel() for x in np.broadcast_arrays(*places, np.asarray(values).astype(input.dtype))
    )
    if reduce is None:
        np.atleast_1d(result)[tuple(places)] = values
    else:
        ufunc = {"sum": np.add, "prod": np.multiply, "amax": np.maximum, "amin": np.minimum}[reduce]
        ufunc.at(np.atleast_1d(result), tuple(places), values)
    return result
