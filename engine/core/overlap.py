"""Whether strided views really share bytes. ATen's own check is far weaker."""

from collections import Counter
from collections.abc import Iterable
from itertools import accumulate
from math import gcd

from opscope.engine.core.meta import TensorMeta
from opscope.engine.core.tensor import Tensor

# The search is exponential at worst. Past this many steps, the answer is "they may".
_SEARCH_STEPS = 20_000

Term = tuple[int, int]  # a step in bytes, and the most times that it can be taken


def byte_distance(a: Tensor, b: Tensor) -> int | None:
    """How far `b` starts after `a`, or None if they cannot be in the same memory."""
    if a.storage is b.storage:
        return b.offset * b.meta.dtype.itemsize - a.offset * a.meta.dtype.itemsize
    if a.storage.exposed and b.storage.exposed and a.device is b.device:
        distance = b.data_ptr() - a.data_ptr()
        return distance if -b.storage.nbytes < distance < a.storage.nbytes else None
    return None


def tensors_overlap(a: Tensor, b: Tensor) -> bool:
    distance = byte_distance(a, b)
    return distance is not None and views_overlap(a.meta, b.meta, distance)


def views_overlap(a: TensorMeta, b: TensorMeta, distance: int) -> bool:
    if not (a.numel and b.numel):
        return False
    # Counting b's bytes back from its last one makes every coefficient positive.
    within_elements = (1, a.dtype.itemsize + b.dtype.itemsize - 2)
    return _has_bounded_solution([*_terms(a), *_terms(b), within_elements], distance + b.extent_bytes - 1)


def overlaps_itself(meta: TensorMeta) -> bool:
    """Whether two indices lead to one element."""
    if meta.is_dense:
        return False
    terms = sorted(_terms(meta))
    for position, (step, most) in enumerate(terms):
        # This dim moves by at least one, and the finer dims undo it, each in either direction.
        finer = terms[:position]
        either_way = [(fine, 2 * count) for fine, count in finer]
        if _has_bounded_solution(
            [*either_way, (step, most - 1)], sum(fine * count for fine, count in finer) - step
        ):
            return True
    return False


def _terms(meta: TensorMeta) -> list[Term]:
    pairs = zip(meta.shape, meta.strides, strict=True)
    return [(stride * meta.dtype.itemsize, size - 1) for size, stride in pairs if size > 1]


def _has_bounded_solution(terms: Iterable[Term], target: int) -> bool:
    """Whether some multiples of the steps, each within its bound, add up to `target`."""
    bounds: Counter[int] = Counter()
    for step, most in terms:
        bounds[step] += most
    steps = sorted(step for step, most in bounds.items() if step and most)
    reach = [0, *accumulate(step * bounds[step] for step in steps)]
    divisors = list(accumulate(steps, gcd))
    pending, budget = [(len(steps), target)], _SEARCH_STEPS
    while pending:
        count, rest = pending.pop()
        if rest == 0:
            return True
        if count == 0 or rest % divisors[count - 1]:
            continue
        step = steps[count - 1]
        times = range(max(0, -((reach[count - 1] - rest) // step)), min(bounds[step], rest // step) + 1)
        budget -= len(times)
        if budget < 0:
            return True
        pending += [(count - 1, rest - step * taken) for taken in times]
    return False
