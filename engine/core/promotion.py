"""PyTorch's type promotion rules."""

from collections.abc import Iterable
from enum import IntEnum

from engine.core import dtypes
from engine.core.dtypes import DType, Kind
from engine.core.errors import OpError


class Rank(IntEnum):
    """How much say an operand has in promotion."""

    NUMBER = 0
    ZERO_DIM = 1
    TENSOR = 2


def promote_types(a: DType, b: DType) -> DType:
    """The smallest dtype that holds both."""
    if a is b:
        return a
    low, high = sorted((a, b), key=lambda dtype: (dtype.kind, dtype.itemsize))
    if low.kind is not high.kind:
        return dtypes.complex128 if low is dtypes.float64 else high
    if low.itemsize < high.itemsize:
        return high
    return dtypes.int16 if high.is_integer else dtypes.float32


def can_cast(source: DType, target: DType) -> bool:
    """Whether a result may be written to `target`. Only kinds count, never widths."""
    return source.kind <= target.kind


def common_dtype(operands: Iterable[tuple[DType, Rank]]) -> DType:
    """Promote within each rank; a lower rank then matters only if its kind is higher."""
    by_rank: dict[Rank, DType] = {}
    for dtype, rank in operands:
        if rank is Rank.NUMBER:
            dtype = dtypes.DEFAULT_OF_KIND[dtype.kind]
        by_rank[rank] = promote_types(by_rank.get(rank, dtype), dtype)
    result, *stronger = (by_rank[rank] for rank in sorted(by_rank))
    for dtype in stronger:
        result = _combine_ranks(dtype, result)
    return result


def _combine_ranks(strong: DType, weak: DType) -> DType:
    if weak.kind <= strong.kind:
        return strong
    if strong is dtypes.float16:
        raise OpError(
            "unsupported",
            "float16 with a complex scalar promotes to complex32, which the engine lacks; "
            "convert the tensor to float32 first",
        )
    if strong.kind is Kind.FLOAT:
        return promote_types(strong, dtypes.complex64)
    return weak
