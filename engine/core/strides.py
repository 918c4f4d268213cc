"""Arithmetic on shapes and strides. Strides here count elements."""

from collections.abc import Sequence
from enum import Enum

from opscope.engine.core.errors import OpError

Shape = tuple[int, ...]
Strides = tuple[int, ...]


class MemoryFormat(Enum):
    CONTIGUOUS = "contiguous_format"
    CHANNELS_LAST = "channels_last"
    CHANNELS_LAST_3D = "channels_last_3d"
    PRESERVE = "preserve_format"

    def __repr__(self) -> str:
        return self.value

    __str__ = __repr__


# Dims from fastest to slowest.
CHANNEL_ORDERS = {MemoryFormat.CHANNELS_LAST: (1, 3, 2, 0), MemoryFormat.CHANNELS_LAST_3D: (1, 4, 3, 2, 0)}


def contiguous_strides(shape: Sequence[int]) -> Strides:
    strides, step = [], 1
    for size in reversed(shape):
        strides.append(step)
        step *= max(size, 1)
    return tuple(reversed(strides))


def packed_strides(shape: Sequence[int], fastest_first: Sequence[int]) -> Strides:
    """Gapless strides for a dim order. Unlike in `contiguous_strides`, a size 0 zeroes what follows."""
    strides, step = [0] * len(shape), 1
    for dim in fastest_first:
        strides[dim] = step
        step *= shape[dim]
    return tuple(strides)


def format_strides(shape: Sequence[int], memory_format: MemoryFormat) -> Strides:
    if memory_format is MemoryFormat.CONTIGUOUS:
        return contiguous_strides(shape)
    if memory_format is MemoryFormat.PRESERVE:
        raise OpError("argument", "preserve_format needs a tensor to take the layout from")
    order = CHANNEL_ORDERS[memory_format]
    if len(shape) != len(order):
        raise OpError("shape", f"{memory_format} needs a tensor of {len(order)} dims, not {len(shape)}")
    return packed_strides(shape, order)


def is_packed(shape: Shape, strides: Strides, fastest_first: Sequence[int]) -> bool:
    """Whether the dims lie without gaps in that order. The stride of a size-1 dim is free."""
    step = 1
    for dim in fastest_first:
        if shape[dim] != 1 and strides[dim] != step:
            return False
        step *= shape[dim]
    return True


def has_format(shape: Shape, strides: Strides, memory_format: MemoryFormat) -> bool:
    if order := CHANNEL_ORDERS.get(memory_format):
        return len(shape) == len(order) and is_packed(shape, strides, order)
    return 0 in shape or is_packed(shape, strides, range(len(shape) - 1, -1, -1))


def is_dense(shape: Shape, strides: Strides) -> bool:
    """ATen's "non-overlapping and dense": contiguous under some order of the dims."""
    order = sorted((dim for dim, size in enumerate(shape) if size > 1), key=strides.__getitem__)
    return 0 in shape or is_packed(shape, strides, order)


def extent(shape: Sequence[int], strides: Sequence[int]) -> int:
    """The distance from the first element to one past the last."""
    if 0 in shape:
        return 0
    return 1 + sum((size - 1) * abs(stride) for size, stride in zip(shape, strides, strict=True))


def wrap_dim(dim: int, ndim: int) -> int:
    """A possibly negative dim as an index. A 0-dim tensor accepts 0 and -1."""
    rank = max(ndim, 1)
    if not -rank <= dim < rank:
        raise OpError("shape", f"dim {dim} is out of range: expected {-rank} to {rank - 1}")
    return dim % rank


def suggested_format(shape: Shape, strides: Strides) -> MemoryFormat:
    """ATen's guess at the format that a tensor was meant to have, gaps or not. Doubt means contiguous."""
    for memory_format, order in CHANNEL_ORDERS.items():
        if len(shape) == len(order) and 0 not in shape and strides[1]:
            spans = [shape[dim] * strides[dim] for dim in order[:-1]]
            nested = all(span <= strides[dim] for span, dim in zip(spans, order[1:], strict=True))
            if nested and spans[-1] != strides[1]:
                return memory_format
    return MemoryFormat.CONTIGUOUS


def ceil_div(a: int, b: int) -> int:
    return -(-a // b)
