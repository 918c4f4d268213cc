"""`autograd.grad`."""

import pytest

from opscope import engine
from opscope.engine.autograd import grad
from opscope.workbench.language import parse, run_program


@pytest.fixture
def x():
    return engine.tensor([1.0, 2.0], requires_grad=True)


def test_it_reaches_leaves_and_computed_tensors_and_leaves_grad_alone(x):
    y = x * x
    found = grad([(y * x).sum(), y], [x, y], [None, engine.ones(2)])
    assert [g.tolist() for g in found] == [[5, 16], [2, 3]] and x.grad is None


def test_it_frees_only_the_part_of_the_graph_that_it_needs(x):
    y = x * x
    loss = (y * y).sum()
    grad(loss, y)
    assert grad(y.sum(), x)[0].tolist() == [2, 4]
    with pytest.raises(engine.OpError, match="freed"):
        grad(loss, y)


def test_an_unused_input_is_refused_unless_allowed(x):
    other = engine.ones(2, requires_grad=True)
    with pytest.raises(engine.OpError, match="allow_unused"):
        grad(x.sum(), [x, other])
    assert grad(x.sum(), other, allow_unused=True) == (None,)
    assert grad(x.sum(), other, materialize_grads=True)[0].tolist() == [0, 0]
    with pytest.raises(engine.OpError, match="does not require grad"):
        grad(x.sum(), engine.ones(2))


def test_a_program_can_call_it():
    program = "x = tensor([3.0], requires_grad=True); g, = torch.autograd.grad(x * x, x); g"
    assert run_program(parse(program)).value.tolist() == [6]
