"""`view_as_complex`, which the generic test cannot reach."""

import pytest

from opscope import engine


def test_pairs_become_complex_numbers_in_the_same_memory():
    pairs = engine.arange(12.0).view(2, 3, 2).requires_grad_()
    z = engine.view_as_complex(pairs.transpose(0, 1)[1:])
    assert (z.tolist(), z.stride()) == ([[2 + 3j, 8 + 9j], [4 + 5j, 10 + 11j]], (1, 3))
    assert z.data_ptr() == pairs.data_ptr() + 8
    z.backward(engine.full((2, 2), 1 + 2j))
    assert pairs.grad.tolist() == [[[0, 0], [1, 2], [1, 2]]] * 2


@pytest.mark.parametrize(
    "pairs", [engine.empty(3), engine.empty(2, 2).t(), engine.empty(3)[1:], engine.empty(2, 3)[:, :2]]
)
def test_pairs_must_be_whole_and_aligned(pairs):
    with pytest.raises(engine.OpError, match="last dim of size 2"):
        engine.view_as_complex(pairs)
