"""Tensors as Python objects: numbers, text and pickles."""

import copy
import operator
import pickle

import numpy as np
import pytest

from opscope import engine
from opscope.engine.dispatch import registry

NAN, INF = float("nan"), float("inf")


def test_one_element_is_a_number():
    x = engine.tensor([[2.5]], dtype=engine.bfloat16)
    assert [(type(n), n) for n in (x.item(), int(x), bool(x), complex(x))] == [
        (float, 2.5), (int, 2), (bool, True), (complex, 2.5),
    ]  # fmt: skip
    assert (f"{x[0, 0]:.2f}", "abc"[engine.tensor(1)]) == ("2.50", "b")
    assert isinstance(np.float32(2) * engine.ones(2), engine.Tensor)
    with pytest.raises(TypeError, match="not an integer"):
        operator.index(x)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: bool(engine.ones(2)), "not one number"),
        (lambda: engine.ones(0).item(), "not one number"),
        (lambda: float(engine.tensor(1j)), "imaginary"),
        (lambda: engine.ones(1, device="meta").item(), "metadata only"),
        (lambda: engine.ones(1).expand(10**12).tolist(), "too large"),
        (lambda: engine.empty(10**12, 0).tolist(), "too large"),
        (lambda: engine.equal(engine.ones(1), 1), "two tensors"),
        (lambda: engine.allclose(engine.ones(1), engine.ones(1), rtol=-1), "0 or more"),
    ],
)
def test_refusals(call, message):
    with pytest.raises(engine.OpError, match=message):
        call()


def test_equal_and_allclose():
    x = engine.tensor([1.0, INF])
    assert engine.equal(x, x.clone()) and not engine.equal(x, x[None]) and not x.equal(x.rename("N"))
    assert x.allclose(engine.tensor([1.000001, INF])) and not x.allclose(engine.tensor([1.0001, INF]))
    assert not engine.allclose(engine.ones(2), x)
    nan = engine.tensor([NAN, 0.0])
    assert not nan.equal(nan) and not nan.allclose(nan) and nan.allclose(nan, equal_nan=True)


def test_programs_cannot_reach_raw_memory():
    assert not {"numpy", "from_numpy", "from_dlpack", "data_ptr"} & {*registry.METHODS, *registry.FUNCTIONS}


@pytest.mark.parametrize(
    ("make", "text"),
    [
        (lambda: engine.tensor([[1, 2], [3, 4]]), "tensor([[1, 2],\n        [3, 4]])"),
        (lambda: engine.tensor(0.5, dtype=engine.bfloat16), "tensor(0.5, dtype=bfloat16)"),
        (lambda: engine.tensor([1 / 3, NAN]), "tensor([0.3333,    nan])"),
        (
            lambda: engine.ones(1, names=["N"], requires_grad=True),
            "tensor([1.], names=('N',), requires_grad=True)",
        ),
        (lambda: engine.ones(1).to("cuda-sim"), "tensor([1.], device='cuda-sim')"),
        (lambda: engine.ones(0, 3), "tensor([], shape=(0, 3), dtype=float32)"),
        (
            lambda: engine.arange(2000),
            "tensor([   0,    1,    2, ..., 1997, 1998, 1999], shape=(2000,), dtype=int64)",
        ),
        (
            lambda: engine.ones(1).expand(10**15),
            "tensor([1., 1., 1., ..., 1., 1., 1.], shape=(1000000000000000,), dtype=float32)",
        ),
        (
            lambda: engine.ones(2, 3, device="meta").t(),
            "tensor(..., shape=(3, 2), strides=(1, 3), dtype=float32, device='meta')",
        ),
    ],
)
def test_repr(make, text):
    assert repr(make()) == text


def test_repr_of_very_many_dims_shows_no_values():
    assert repr(engine.ones(()).expand(*[2] * 40)).startswith("tensor(..., shape=(2, 2,")


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda value: pickle.loads(pickle.dumps(value))])
def test_duplicates_keep_layout_and_sharing(duplicate):
    base = engine.arange(6).view(2, 3).rename("N", "C")
    leaf = engine.ones(2, requires_grad=True)
    leaf.backward(engine.full((2,), 3.0))
    others = (leaf, engine.ones(10**12, device="meta"), engine.ones(0))
    whole, part, new_leaf, *dataless = duplicate([base, base.t()[1:], *others])
    assert (part.stride(), part.storage_offset(), part.names) == ((1, 3), 1, ("C", "N"))
    part.zero_()
    assert (whole.tolist(), base.tolist()) == ([[0, 0, 0], [3, 0, 0]], [[0, 1, 2], [3, 4, 5]])
    assert new_leaf.requires_grad and new_leaf.grad.tolist() == [3, 3]
    assert [x.shape for x in dataless] == [(10**12,), (0,)]
