"""The ways in which an operand can lie in its storage, each as a view that people write."""

from collections.abc import Callable
from math import prod
from typing import NamedTuple

from opscope.engine.core.strides import Shape, Strides, contiguous_strides, extent

_PADDING = 3
_OFFSET = 3


class Arrangement(NamedTuple):
    base: Shape  # of the contiguous tensor that owns the storage
    view: str  # program text that makes the operand of that tensor
    strides: Strides
    offset: int = 0


def _contiguous(shape: Shape) -> Arrangement:
    return Arrangement(shape, "", contiguous_strides(shape))


def _reordered(shape: Shape, slowest_first: Shape, view: str = "") -> Arrangement:
    base = tuple(shape[dim] for dim in slowest_first)
    back = tuple(slowest_first.index(dim) for dim in range(len(shape)))
    strides = contiguous_strides(base)
    return Arrangement(base, view or f".permute{back}", tuple(strides[dim] for dim in back))


def _transposed(shape: Shape) -> Arrangement | None:
    if (rank := len(shape)) < 2:
        return None
    return _reordered(shape, (*range(rank - 2), rank - 1, rank - 2), ".t()" if rank == 2 else ".mT")


def _permuted(shape: Shape) -> Arrangement | None:
    return _reordered(shape, (1, 0, *range(2, len(shape)))) if len(shape) > 2 else None


def _channels_last(shape: Shape) -> Arrangement | None:
    return _reordered(shape, (0, 2, 3, 1)) if len(shape) == 4 else None


def _heads_last(shape: Shape) -> Arrangement | None:
    return _reordered(shape, (0, 2, 1, 3), ".transpose(1, 2)") if len(shape) == 4 else None


def _last_dim(shape: Shape, index: str) -> str:
    return f"[{('', ':, ', '..., ')[min(len(shape), 3) - 1]}{index}]"


def _stepped(shape: Shape) -> Arrangement | None:
    if not shape:
        return None
    base = (*shape[:-1], 2 * shape[-1])
    return Arrangement(base, _last_dim(shape, "::2"), (*contiguous_strides(base)[:-1], 2))


def _padded(shape: Shape) -> Arrangement | None:
    if not shape:
        return None
    base = (*shape[:-1], shape[-1] + _PADDING)
    return Arrangement(base, _last_dim(shape, f":{shape[-1]}"), contiguous_strides(base))


def _expanded(shape: Shape) -> Arrangement | None:
    """Cut from a full-sized tensor, so that a kernel which steps on finds other values there."""
    if not shape:
        return None
    return Arrangement(shape, f"[:1].expand({_listed(shape)})", (0, *contiguous_strides(shape)[1:]))


def _expanded_inner(shape: Shape) -> Arrangement | None:
    if len(shape) < 2:
        return None
    view = f"{_last_dim(shape, ':1')}.expand({_listed(shape)})"
    return Arrangement(shape, view, (*contiguous_strides(shape)[:-1], 0))


def _one_cell(shape: Shape) -> Arrangement | None:
    strides = (0,) * len(shape)
    return Arrangement(shape, f".as_strided({shape}, {strides})", strides) if len(shape) > 1 else None


def _offset(shape: Shape) -> Arrangement:
    count = prod(shape)
    view = f"[{_OFFSET}:{_OFFSET + count}]" if shape else f"[{_OFFSET}]"
    view += f".view({_listed(shape)})" if len(shape) > 1 else ""
    return Arrangement((count + _OFFSET + 1,), view, contiguous_strides(shape), _OFFSET)


def _strided(shape: Shape, strides: Strides, offset: int) -> Arrangement:
    view = f".as_strided({shape}, {strides}, {offset})"
    return Arrangement((offset + extent(shape, strides),), view, strides, offset)


def _reaching(cell: int) -> Callable[[Shape], Arrangement | None]:
    def arrange(shape: Shape) -> Arrangement | None:
        if not shape or shape[0] < 2:
            return None
        return _strided(shape, (cell // (shape[0] - 1) + 1024, *contiguous_strides(shape)[1:]), 0)

    return arrange


class Layout(NamedTuple):
    name: str  # as --layouts takes it
    description: str
    arrange: Callable[[Shape], Arrangement | None]  # None for a shape that cannot have it


CONTIGUOUS = Layout("contiguous", "contiguous", _contiguous)
TRANSPOSED = Layout("transposed", "transposed", _transposed)
STEPPED = Layout("stepped", "stepped", _stepped)
OFFSET = Layout("offset", "at a storage offset", _offset)
PERMUTED = Layout("transposed", "permuted", _permuted)
CHANNELS_LAST = Layout("channels_last", "channels_last", _channels_last)
HEADS_LAST = Layout("transposed", "with dims 1 and 2 swapped", _heads_last)  # as attention's operands come
ONE_CELL = Layout("expanded", "expanded", _one_cell)
AS_IN_THE_EXAMPLE = "as in the example"
ORDINARY = (
    TRANSPOSED,
    STEPPED,
    Layout("padded", "padded", _padded),
    PERMUTED,
    CHANNELS_LAST,
    OFFSET,
    Layout("expanded", "expanded", _expanded),
    Layout("expanded", "expanded", _expanded_inner),
)
HUGE = (
    Layout("huge", "reaching past element 2^31", _reaching(2**31)),
    Layout("huge", "starting past element 2^31", lambda x: _strided(x, contiguous_strides(x), 2**31 + 1024)),
    Layout("huge", "reaching past element 2^32", _reaching(2**32)),
)
# The last four are no matters of strides.
NAMES = (
    *dict.fromkeys(layout.name for layout in (CONTIGUOUS, *ORDINARY, *HUGE)),
    "broadcast",
    "empty",
    "0-dim",
    "conjugated",
)


def like(shape: Shape, strides: Strides) -> Layout:
    """Dense, with its dims in the order that these strides give them."""
    moving = [dim for dim, size in enumerate(shape) if size > 1 and strides[dim]]
    ranked = iter(sorted(moving, key=lambda dim: -abs(strides[dim])))
    order = tuple(next(ranked) if dim in moving else dim for dim in range(len(shape)))
    if order == tuple(sorted(order)):
        return CONTIGUOUS
    return Layout(
        AS_IN_THE_EXAMPLE, AS_IN_THE_EXAMPLE, lambda x: _reordered(x, order) if len(x) == len(order) else None
    )


def _listed(shape: Shape) -> str:
    return ", ".join(map(str, shape))
