"""Hypothesis helpers for the engine's tests."""

from functools import cache

from hypothesis import given, settings
from hypothesis import strategies as st


@cache
def one_in(count):
    """True about once in `count` draws, and False when shrunk."""
    return st.sampled_from([False] * (count - 1) + [True])


def shapes(most_dims):
    """Small, and seldom empty."""
    size = st.sampled_from([1, 1, 2, 2, 2, 3, 3, 3, 4, 4, 5, 0])
    return st.integers(0, most_dims).flatmap(lambda ndim: st.tuples(*[size] * ndim))


@st.composite
def layouts(draw, shape, *, overlapping=True, dense=False):
    """Strides that are permuted, gapped or overlapping, and a number of elements that holds them."""
    order = draw(st.just(range(len(shape))[::-1]) | st.permutations(range(len(shape))))
    strides, step, irregular = [0] * len(shape), 1, not dense and draw(one_in(3))
    for dim in order:
        step *= 2 if irregular and draw(one_in(3)) else 1
        strides[dim] = draw(st.integers(0, 1)) if irregular and overlapping and draw(one_in(4)) else step
        step *= max(shape[dim], 1)
    return tuple(strides), step


def share_accepted(strategy, check, examples):
    """Run `check`, which says whether its example was accepted. Refusals alone would prove little."""
    outcomes = []

    @settings(max_examples=examples)
    @given(strategy)
    def run(example):
        outcomes.append(check(example))

    run()
    return sum(outcomes) / len(outcomes)
