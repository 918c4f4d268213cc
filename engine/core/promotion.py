"""PyTorch's type promotion rules."""

from collections.abc import Iterable
from enum import IntEnum

from opscope.engine.core import dtypes
from opscope.engine.core.dtypes import DType, Kind
from opscope.engine.core.errors import OpError


class Rank(IntEnum):
    """How much say an operand has in promotion."""

    NUMBER = 0
    ZERO_DIM = 1
    TENSOR = 2


def promote_types(a: DType, b: DType) -> DType:
    """The smallest dtype that holds both."""
    if a is b:
        return a
    if (a.is_storage_only or b.is_storage_only) and not _is_unsigned_beside_float(a, b):
        raise OpError("dtype", f"{a} and {b} have no common dtype; convert one with to()")
    low, high = sorted((a, b), key=lambda dtype: (dtype.kind, dtype.itemsize))
    if low.kind is not high.kind:
        wide_enough = not (low.is_floating_point and low.itemsize > high.real.itemsize)
        return high if wide_enough else dtypes.complex128 if low is dtypes.float64 else dtypes.complex64
    if low.itemsize < high.itemsize:
        return high
    return dtypes.int16 if high.is_integer else dtypes.float32


def _is_unsigned_beside_float(a: DType, b: DType) -> bool:
    return {a.kind, b.kind} == {Kind.INT, Kind.FLOAT} and not (a.is_float8 or b.is_float8)


def can_cast(source: DType, target: DType) -> bool:
    """Whether a result may be written to `target`. Only kinds count, never widths."""
    return source.kind <= target.kind


def common_dtype(operands: Iterable[tuple[DType, Rank]], default: DType = dtypes.float32) -> DType:
    """Promote within each rank; a lower rank then matters only if its kind is higher."""
    by_rank: dict[Rank, DType] = {}
    for dtype, rank in operands:
        if rank is Rank.NUMBER:
            dtype = _of_number(dtype.kind, default)
        by_rank[rank] = promote_types(by_rank.get(rank, dtype), dtype)
    result, *stronger = (by_rank[rank] for rank in sorted(by_rank))
    for dtype in stronger:
        result = _combine_ranks(dtype, result)
    return result


def _of_number(kind: Kind, default: DType) -> DType:
    if kind is Kind.COMPLEX:
        return _combine_ranks(default, dtypes.complex64)
    return default if kind is Kind.FLOAT else dtypes.DEFAULT_OF_KIND[kind]


def _combine_ranks(strong: DType, weak: DType) -> DType:
    if weak.kind <= strong.kind:
        return strong
    if strong is dtypes.float16:
        return dtypes.complex32
    if strong.kind is Kind.FLOAT:
        return promote_types(strong, dtypes.complex64)
    return weak
