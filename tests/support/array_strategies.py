"""Hypothesis strategies for NumPy arrays of any layout."""

from math import prod

import numpy as np
from hypothesis import strategies as st

from tests.support.cuda_cases import data, product


@st.composite
def shapes(draw, sizes, most_elements):
    shape = []
    for _ in range(draw(st.integers(1, 4))):
        shape.append(draw(st.sampled_from([size for size in sizes if size * prod(shape) <= most_elements])))
    return tuple(draw(st.permutations(shape)))


@st.composite
def views(draw, shape, dtype, *, flips=True, broadcasts=False):
    """A view with permuted, stepped and padded dims. With `broadcasts`, some dims may have size 1 instead."""
    sizes = [draw(st.sampled_from([size, size, size, 1])) if broadcasts else size for size in shape]
    steps = [draw(st.sampled_from([1, 1, 1, 1, 2, 3, -1 if flips else 1])) for _ in shape]
    starts = [draw(st.sampled_from([0, 0, 1])) for _ in shape]
    order = draw(st.just(range(len(shape))) | st.permutations(range(len(shape))))
    stored = [sizes[dim] * abs(steps[dim]) + starts[dim] for dim in order]
    block = data(stored, dtype, draw(st.integers(0, 99))).transpose(np.argsort(order))
    return block[tuple(slice(start, None) for start in starts)][tuple(slice(None, None, s) for s in steps)]


@st.composite
def products(draw, dtype, tolerance):
    batch, m, n, k = draw(st.integers(1, 2)), *(draw(st.sampled_from([5, 2, 1, 18])) for _ in range(3))
    a, b = (
        np.broadcast_to(draw(views(shape, dtype, flips=False, broadcasts=True)), shape)
        for shape in ((batch, m, k), (batch, k, n))
    )
    return product(
        a, b, draw(views((batch, m, n), dtype, flips=False)), 2, draw(st.integers(0, 2)), tolerance
    )
