"""Rules of the ops of a training step that their samples do not reach."""

from math import inf

import pytest

from opscope import engine
from opscope.engine import ones, tensor


def test_exponential_draws_have_the_mean_and_the_tail_asked():
    engine.manual_seed(0)
    drawn = engine.empty(20_000).exponential_(4).numpy()
    assert drawn.min() >= 0
    assert [drawn.mean(), (drawn > 0.25).mean()] == pytest.approx([0.25, 0.368], rel=0.03)


def test_bernoulli_draws_ones_at_the_rate_asked():
    engine.manual_seed(0)
    drawn = engine.empty(100, 200).t().bernoulli_(0.9)
    assert {value for row in drawn.tolist() for value in row} == {0, 1}
    assert drawn.mean().item() == pytest.approx(0.9, abs=0.01)
    assert [engine.empty(500).bernoulli_(p).sum().item() for p in (0, 1)] == [0, 500]


def test_safe_softmax_gives_zeros_for_a_masked_row():
    assert engine._safe_softmax(tensor([[-inf, -inf], [-inf, 3.0]]), 1).tolist() == [[0, 0], [0, 1]]


def test_nll_loss_reads_only_the_targets_that_count():
    scores, target = tensor([[-inf, -2.0], [-inf, -inf], [-4.0, -inf]]), tensor([1, -100, 0])
    assert [x.item() for x in engine.nll_loss_forward(scores, target, None, 1, -100)] == [3, 2]
    assert engine.nll_loss_forward(scores, target, None, 0, -100)[0].tolist() == [2, 0, 4]


def test_layer_norm_keeps_its_statistics_in_the_dtype_of_its_weight():
    with engine.plan_only():
        results = engine.native_layer_norm(ones(2, 3, dtype=engine.bfloat16), (3,), ones(3), None, 1e-5)
    assert [x.dtype for x in results] == [engine.bfloat16, engine.float32, engine.float32]


def test_a_diagonal_may_lie_far_outside_the_matrix():
    assert ones(2, 2).tril(2**63 - 1).tolist() == [[1, 1], [1, 1]]
    assert ones(2, 2).tril(-(2**63)).tolist() == [[0, 0], [0, 0]]


@pytest.mark.parametrize(
    ("call", "kind"),
    [
        (lambda: ones(3).tril(), "shape"),
        (lambda: ones(2, 3).repeat(2), "shape"),
        (lambda: ones(3).bernoulli_(1.5), "argument"),
        (lambda: engine.layer_norm(ones(2, 3), (2,)), "shape"),
        (lambda: engine.layer_norm(ones(2, 3), (3,), ones(1)), "shape"),
        (lambda: engine.mse_loss(ones(3), ones(3), reduction="max"), "argument"),
        (lambda: engine.nll_loss_forward(ones(1, 3), tensor([3]), None, 1, -100), "shape"),
        (lambda: engine.leaky_relu_backward(ones(3), ones(3), -1, True), "argument"),
    ],
)
def test_rejections(call, kind):
    with pytest.raises(engine.OpError) as refusal:
        call()
    assert refusal.value.kind == kind
