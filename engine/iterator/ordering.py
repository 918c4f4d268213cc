"""ATen's sort of dims by stride, which orders the loops and lays out `preserve_format` copies."""

from collections.abc import Callable, Sequence

from opscope.engine.core.meta import TensorMeta
from opscope.engine.core.strides import Strides, packed_strides

KEEP, UNDECIDED, SWAP = -1, 0, 1


def vote(shape: Sequence[int], strides: Sequence[int], inner: int, outer: int) -> int:
    """One tensor's say on whether `inner` should stay the faster of two dims."""
    if strides[inner] == 0 or strides[outer] == 0:
        return UNDECIDED
    if strides[inner] != strides[outer]:
        return KEEP if strides[inner] < strides[outer] else SWAP
    return SWAP if shape[inner] > shape[outer] else UNDECIDED


def sort_dims(ndim: int, compare: Callable[[int, int], int]) -> tuple[int, ...]:
    """Dims from fastest to slowest.

    `compare` is not a total order, so the algorithm is part of the rule: an insertion sort from reversed
    order that looks past undecided pairs, and may swap entries that are not neighbours.
    """
    order = list(reversed(range(ndim)))
    for start in range(1, ndim):
        moving = start
        for earlier in reversed(range(start)):
            verdict = compare(order[earlier], order[moving])
            if verdict == KEEP:
                break
            if verdict == SWAP:
                order[earlier], order[moving] = order[moving], order[earlier]
                moving = earlier
    return tuple(order)


def stride_order(meta: TensorMeta) -> tuple[int, ...]:
    return sort_dims(meta.ndim, lambda inner, outer: vote(meta.shape, meta.strides, inner, outer))


def preserved_strides(meta: TensorMeta) -> Strides:
    """The strides of a copy in `preserve_format`: the same if dense, else gapless in the same order."""
    return meta.strides if meta.is_dense else packed_strides(meta.shape, stride_order(meta))
