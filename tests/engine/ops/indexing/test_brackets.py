"""`x[...]` with tensors, lists, masks and bools among the indices, to read and to write, against PyTorch."""

import warnings

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from opscope import engine
from opscope.engine.core.errors import REJECTIONS
from tests.support.torch_calls import assert_same_values, tensors, torch, twin

SHAPES = st.lists(st.sampled_from([3, 2, 1, 4, 3, 0]), min_size=1, max_size=4).map(tuple)
INDEX_SHAPES = st.sampled_from([(2,), (2,), (1,), (3, 1), (3, 2), (0,), ()])
PLAIN = st.sampled_from(
    [slice(None), slice(None), slice(1, None), 0, -1, None, True, False, [0, -1], [[0], [0]]]
)


@st.composite
def keys(draw, shape):
    items, dim, skips = [], 0, draw(st.booleans()) and draw(st.integers(0, len(shape)))
    while dim < len(shape) and (not items or draw(st.integers(0, 4))):
        kind = draw(st.sampled_from(["positions", "plain", "mask", "positions"]))
        if kind == "mask":
            item = draw(tensors(shape[dim : dim + draw(st.integers(1, 2))], "bool"))
            dim += item.ndim
            item = item.tolist() if item.numel() and item.ndim == 1 and draw(st.booleans()) else item
        elif kind == "positions":
            item = draw(tensors(draw(INDEX_SHAPES), draw(st.sampled_from(["int64", "int64", "int32"]))))
            memory = torch.empty(0, dtype=item.dtype).set_(item.untyped_storage())
            if draw(st.integers(0, 9)):
                memory.clamp_(-shape[dim], shape[dim] - 1)
            dim += 1
        else:
            item = draw(PLAIN)
            dim += item is not None and not isinstance(item, bool)
        items.append(item)
    return (*items, ...) if skips else tuple(items)


def outcome(step, *args):
    with warnings.catch_warnings(action="ignore"):
        try:
            return step(*args)
        except engine.OpError as error:
            assert error.kind in REJECTIONS
        except (RuntimeError, IndexError):
            pass
    return None


def twin_key(key):
    return tuple(twin(item) if isinstance(item, torch.Tensor) else item for item in key)


@settings(max_examples=120)
@given(st.data())
def test_reading(data):
    x = data.draw(tensors(shape := data.draw(SHAPES), "float32"))
    key = data.draw(keys(shape))
    theirs, ours = outcome(lambda: x[key]), outcome(lambda: twin(x)[twin_key(key)])
    assert (ours is None) == (theirs is None)
    if theirs is not None:
        assert ours.shape == theirs.shape and (ours.stride() == theirs.stride() or not ours.numel())
        assert_same_values(ours, theirs, key)


@settings(max_examples=80)
@given(st.data())
def test_writing(data):
    x = data.draw(tensors(shape := data.draw(SHAPES), "float32", overlapping=False))
    key, y = data.draw(keys(shape)), twin(x)
    if (picked := outcome(lambda: torch.arange(x.numel()).view(shape)[key])) is None:
        return
    # A place's value depends on the place alone, since PyTorch does not say which of repeated writes wins.
    value = data.draw(st.sampled_from([7, torch.tensor([7.0]), picked.float(), picked.float()[None]]))

    def assign(target, key, value):
        target[key] = value
        return target

    theirs, ours = outcome(assign, x, key, value), outcome(assign, y, twin_key(key), twin(value))
    assert (ours is None) == (theirs is None)
    assert_same_values(y, x, key)


@pytest.mark.parametrize(
    "key",
    [
        range(2),
        np.array([2, 0]),
        np.array([True, False, True]),
        [],
        [[0, 1], [1, 0]],
        [slice(1), 0],
        np.int64(1),
    ],
)
def test_other_spellings(key):
    x = torch.arange(6.0).view(3, 2)
    with warnings.catch_warnings(action="ignore"):
        assert twin(x)[key].tolist() == x[key].tolist()


def test_gradients_flow_through_reads_and_writes():
    def gradients(lib):
        x, v = lib.arange(6.0).view(3, 2).requires_grad_(), lib.ones(2, requires_grad=True)
        y = x[[2, 0, 2]] * x
        y[y > 8] = 0
        y[[1, 2], [0, 0]] = v * 3
        y[[0], 1:] += x[2, [1]]
        (y * y).sum().backward()
        return x.grad.tolist(), v.grad.tolist()

    assert gradients(engine) == gradients(torch)
