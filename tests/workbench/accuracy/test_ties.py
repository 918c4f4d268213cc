import numpy as np
import pytest

from opscope import engine
from opscope.engine.dispatch.binding import bind
from opscope.engine.dispatch.registry import OPS
from opscope.workbench.accuracy.any_kernel import AnyKernel
from opscope.workbench.accuracy.evaluation import evaluate


@pytest.mark.parametrize(
    ("positions", "stable", "is_right"),
    [
        ([1, 2, 0], False, True),
        ([2, 1, 0], False, True),
        ([2, 1, 0], True, False),
        ([1, 1, 0], False, False),
        ([-1, 1, 0], False, False),
        ([0, 1, 2], False, False),
    ],
)
def test_a_kernel_may_order_equal_elements_as_it_likes_unless_it_is_stable(positions, stable, is_right):
    op, x = OPS["argsort"], engine.tensor([5.0, 1.0, 1.0])
    evaluation = evaluate(op, bind(op, (x,), {"stable": stable})[1])
    kernel = AnyKernel(
        {"input": x.numpy()}, evaluation.metas, lambda changes: evaluation.exact(**changes), op, evaluation
    )
    assert kernel.wrong(0, np.array(positions)).any() != is_right
