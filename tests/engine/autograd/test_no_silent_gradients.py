"""A gradient is right or refused; it is never silently dropped."""

import pytest

from opscope import engine
from tests.support.registry import restored_registry


@pytest.fixture
def leaf():
    with restored_registry():
        yield engine.tensor([1.0, 2.0], requires_grad=True)


def refused(match, kind="autograd"):
    return pytest.raises(engine.OpError, match=match, check=lambda error: error.kind == kind)


def test_a_missing_derivative_is_refused_in_backward(leaf):
    half = engine.register(
        "t::half(Tensor x, Tensor y) -> Tensor", engine.mul, derivatives={"x": lambda grad, y: grad * y}
    )
    for result in (leaf // 2, (leaf * 1).floor_divide_(2), half(engine.ones(2), leaf)):
        with refused("without a derivative"):
            result.sum().backward()


def test_a_comparison_in_place_has_slope_zero(leaf):
    (leaf * 1).gt_(1).sum().backward()
    assert leaf.grad.tolist() == [0, 0]
    assert engine.gt(leaf, 1, out=engine.empty(2)).tolist() == [0, 1]


def test_out_is_not_the_in_place_form(leaf):
    x = leaf * 1
    with refused("out="):
        engine.mul(x, 2, out=x)
    with refused("written in place"):
        x.mul_(x).sum().backward()


def test_a_view_made_without_grad_cannot_receive_one(leaf):
    base = (leaf * 1).detach()
    with engine.no_grad():
        view = base[:]
    with refused("no_grad"):
        view.add_(leaf)


def test_a_kernel_that_returns_its_argument_keeps_its_derivative(leaf):
    reverse = engine.register(
        "t::rev(Tensor x) -> Tensor", lambda x: x, derivatives={"x": lambda grad: -grad}
    )
    reverse(leaf).sum().backward()
    assert leaf.grad.tolist() == [-1, -1]


def test_faulty_derivatives_are_named(leaf):
    with refused("asks for `z`", "argument"):
        engine.register("t::f(Tensor x) -> Tensor", engine.exp, derivatives={"x": lambda grad, z: grad})
    number = engine.register("t::f(Tensor x) -> Tensor", engine.exp, derivatives={"x": lambda grad: 3})
    with refused("must give a Tensor"):
        number(leaf).sum().backward()
    writes = engine.register(
        "t::g(Tensor x) -> Tensor", engine.Tensor.neg_, derivatives={"x": lambda grad: grad}
    )
    with refused("may not write"):
        writes(leaf * 1)


def test_data_can_be_stepped_and_assigned(leaf):
    leaf.data -= 1
    leaf.data = leaf.data * 3
    (leaf * leaf).sum().backward()
    assert leaf.grad.tolist() == [0, 6]
    assert engine.ones(1).add(engine.ones(1), alpha=leaf.detach()[1]).tolist() == [4]
