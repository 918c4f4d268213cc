"""Rules of the layers that their samples do not reach."""

from contextlib import nullcontext
from math import inf, nan

import numpy as np
import pytest

from opscope import engine
from opscope.engine import ones, tensor
from opscope.engine.nn import functional as F
from opscope.workbench.compare.reference import reference_mode
from tests.support.command_line import opscope

on_both = pytest.mark.parametrize("mode", [nullcontext, reference_mode], ids=["engine", "reference"])


@on_both
def test_max_pooling_takes_the_first_tie_the_last_nan_and_never_the_padding(mode):
    line = tensor([[-inf, -inf, 2, 2, nan, nan]])
    with mode():
        assert F.max_pool1d(line, 3, 2, 1, return_indices=True)[1].tolist() == [[0, 2, 5]]
        assert F.adaptive_max_pool1d(line, 3, return_indices=True)[1].tolist() == [[0, 2, 5]]


@on_both
def test_an_infinity_stays_within_its_adaptive_window(mode):
    with mode():
        assert F.adaptive_avg_pool1d(tensor([[1, inf, 3, 6, 8]]), 3).tolist() == [[inf, inf, 7]]


@on_both
@pytest.mark.parametrize(("norm", "variance"), [(F.batch_norm, 1 + 20 / 3), (F.instance_norm, 1 + 2)])
def test_training_updates_the_running_statistics(mode, norm, variance):
    running_mean, running_var = ones(1), ones(1)
    with mode():
        norm(tensor([[[0.0, 2.0]], [[4.0, 6.0]]]), running_mean, running_var, None, None, True, 0.5)
    assert [running_mean.item(), running_var.item()] == pytest.approx([2, variance / 2])


def test_a_batch_norm_may_be_called_twice_before_its_backward():
    weight, statistics, x = ones(1, requires_grad=True), (ones(1), ones(1)), tensor([[1.0], [3.0]])
    first, second = (F.batch_norm(x, *statistics, weight, training=True) for _ in range(2))
    (first[1] + second[1]).sum().backward()
    assert weight.grad.item() == pytest.approx(2, rel=1e-4)


def test_half_norms_keep_their_statistics_in_the_dtype_of_their_weight():
    with engine.plan_only():
        x, weight = ones(2, 2, 3, dtype=engine.bfloat16), ones(2)
        of_batch = engine.native_batch_norm(x, weight, None, None, None, True, 0.1, 1e-5)
        of_groups = engine.native_group_norm(x, weight.bfloat16(), None, 2, 2, 3, 1, 1e-5)
    assert [result.dtype for result in of_batch] == [engine.bfloat16, engine.float32, engine.float32]
    assert {result.dtype for result in of_groups} == {engine.bfloat16}


@pytest.mark.parametrize(
    "call",
    [
        lambda x: F.conv2d(x, ones(3, 4, 2, 2)),
        lambda x: F.conv_transpose2d(x, ones(4, 3, 2, 2)),
        lambda x: F.max_pool2d(x, 2),
        lambda x: F.avg_pool2d(x, 2),
        lambda x: F.adaptive_avg_pool2d(x, 4),
        lambda x: F.batch_norm(x, ones(4), ones(4)),
        lambda x: F.group_norm(x, 2),
        lambda x: F.pad(x, (1, 1, 1, 1), "reflect"),
        lambda x: F.interpolate(x, 9, mode="bilinear"),
        lambda x: F.pixel_unshuffle(x, 2),
    ],
)
def test_channels_stay_last(call):
    with engine.plan_only():
        result = call(ones(2, 4, 6, 6).to(memory_format=engine.channels_last))
    assert result.is_contiguous(engine.channels_last) and not result.is_contiguous()


def test_channels_last_is_resampled_as_row_major_is():
    x = engine.arange(48.0).view(2, 2, 3, 4)
    leaves = [
        x.clone(memory_format=f).requires_grad_() for f in (engine.contiguous_format, engine.channels_last)
    ]
    results = [F.pad(leaf, (2, 1, 0, 2), "reflect") for leaf in leaves]
    for result in results:
        result.backward(result.detach())
    assert results[0].tolist() == results[1].tolist() and leaves[0].grad.tolist() == leaves[1].grad.tolist()


def test_dropout_zeroes_at_the_rate_asked_and_its_gradient_follows():
    engine.manual_seed(0)
    x = ones(100, 200, requires_grad=True)
    y = F.dropout(x, 0.75)
    y.sum().backward()
    assert set(y.flatten().tolist()) == {0, 4} and y.tolist() == x.grad.tolist()
    assert y.mean().item() == pytest.approx(1, abs=0.05)
    assert F.dropout(x, 0.75, training=False) is x


def test_dropout2d_drops_whole_channels_and_alpha_dropout_keeps_the_moments():
    engine.manual_seed(0)
    assert set(F.dropout2d(ones(5, 8, 2, 3)).sum((2, 3)).flatten().tolist()) == {0, 12}
    values = np.array(F.alpha_dropout(engine.randn(20000), 0.3, training=True).tolist())
    assert (values.mean(), values.var()) == pytest.approx((0, 1), abs=0.03)


@on_both
def test_attention_gives_zeros_for_a_masked_row(mode):
    x, mask = ones(2, 2), tensor([[False, False], [True, False]])
    with mode():
        assert F.scaled_dot_product_attention(x, x, x, mask).tolist() == [[0, 0], [1, 1]]


def test_attention_with_dropout_is_not_held_to_the_reference():
    program = "x = ones(2, 8, 4); F.scaled_dot_product_attention(x, x, x, dropout_p=0.5)"
    assert opscope("diff", program, "--against", "reference").status != 1


def test_functional_has_the_names_of_programs():
    assert (F.unfold, F.fold, F.relu) == (engine.im2col, engine.col2im, engine.relu)
    assert opscope("run", "F.unfold(ones(1, 3, 4), 2)", "--json").json["results"][0]["shape"] == [4, 6]
    with pytest.raises(AttributeError, match="conv2d"):
        _ = F.con2d


def test_either_spelling_of_batch_norm_reaches_pytorch():
    pytest.importorskip("torch", reason="PyTorch is the oracle")
    program = (
        "x = randn(4, 3); m = zeros(3); v = ones(3); F.batch_norm(x, m, v, training=True)\n"
        "torch.batch_norm(x, None, None, m, v, False, 0.1, 1e-5, False)"
    )
    assert opscope("diff", program, "--against", "torch").status == 0


@pytest.mark.parametrize(
    ("call", "kind"),
    [
        (lambda: F.conv2d(ones(1, 2, 3, 3), ones(1, 3, 1, 1)), "shape"),
        (lambda: F.conv2d(ones(1, 2, 3, 3), ones(1, 2, 4, 4)), "shape"),
        (lambda: F.conv2d(ones(1, 2, 3, 3), ones(1, 2, 1, 1).double()), "dtype"),
        (lambda: F.conv1d(ones(1, 2, 3), ones(1, 2, 1), stride=2, padding="same"), "argument"),
        (lambda: F.conv_transpose1d(ones(1, 2, 3), ones(2, 1, 1), output_padding=1), "argument"),
        (lambda: F.max_pool2d(ones(1, 4, 4), 2, padding=2), "argument"),
        (lambda: F.avg_pool2d(ones(1, 4, 4), 2, divisor_override=0), "argument"),
        (lambda: F.fold(ones(4, 5), (3, 3), 2), "shape"),
        (lambda: F.pad(ones(1, 3), (3, 0), "reflect"), "shape"),
        (lambda: F.pad(ones(1, 3), (4, 0), "circular"), "shape"),
        (lambda: F.pad(ones(3), (-2, -2)), "shape"),
        (lambda: F.interpolate(ones(1, 1, 3), 2, mode="bilinear"), "argument"),
        (lambda: F.interpolate(ones(1, 1, 3), scale_factor=0.1), "shape"),
        (lambda: F.batch_norm(ones(1, 3), None, None, training=True), "shape"),
        (lambda: F.batch_norm(ones(2, 3), None, None), "argument"),
        (lambda: F.group_norm(ones(2, 3, 2), 2), "shape"),
        (lambda: F.dropout(ones(3), 1.5), "argument"),
        (lambda: F.cross_entropy(ones(1, 3), tensor([3])), "shape"),
        (lambda: F.binary_cross_entropy(tensor([2.0]), tensor([1.0])), "argument"),
        (lambda: F.scaled_dot_product_attention(ones(2, 3), ones(2, 4), ones(2, 4)), "shape"),
    ],
)
def test_rejections(call, kind):
    with pytest.raises(engine.OpError) as refusal:
        call()
    assert refusal.value.kind == kind


def test_the_gradient_of_ctc_loss_is_right_through_a_log_softmax():
    def loss(scores):
        return F.ctc_loss(scores.log_softmax(2), tensor([[1, 1], [2, -100]]), (4, 3), (2, 1))

    scores, way = map(engine.from_numpy, np.random.default_rng(0).normal(size=(2, 4, 2, 3)))
    with reference_mode():
        slope = (loss(scores + 1e-6 * way) - loss(scores - 1e-6 * way)) / 2e-6
        (grad,) = engine.autograd.grad(loss(scores.requires_grad_()), scores)
        assert (grad * way).sum().item() == pytest.approx(slope.item())


def test_the_gradient_of_a_loss_for_each_pixel_is_row_major():
    with engine.plan_only():
        scores = ones(2, 3, 4, 5, requires_grad=True)
        loss = F.nll_loss(scores, ones(2, 4, 5, dtype=engine.int64))
        assert engine.autograd.grad(loss, scores)[0].is_contiguous()


def test_a_window_far_larger_than_the_image_costs_no_more_than_the_image():
    image = tensor([[[1.0, 2.0], [3.0, 6.0]]])
    assert F.avg_pool2d(image, 10**6, ceil_mode=True).item() == 3
    assert F.max_pool2d(image, 10**6, ceil_mode=True).item() == 6
