import numpy as np
import pytest

from opscope.workbench.explain.report import explain
from opscope.workbench.explain.storage_map import storage_map
from opscope.workbench.language import parse


def map_of(view, rows=6, columns=60):
    walk = explain(parse(f"x = empty(384, 1500); empty(({view}).shape).copy_({view})")).selected.walk()
    return storage_map(walk.lanes[-1], rows, columns)


@pytest.mark.parametrize("view", ["x", "x[:, 300:700]", "x[130:145]", "x[:, ::2]", "x[:192, 25::5]"])
def test_each_patch_has_the_share_of_cells_that_the_view_reaches(view):
    x = np.zeros((384, 1500))
    eval(view)[...] = 1
    shares = [[patch.share for patch in row] for row in map_of(view).patches]
    np.testing.assert_allclose(shares, x.reshape(6, 64, 60, 25).mean((1, 3)))


def test_a_transposed_operand_is_walked_from_the_left_and_a_contiguous_one_from_the_top():
    plain, transposed = (map_of(view).patches for view in ("x", "x.t()"))
    assert plain[0][-1].last < plain[1][0].first
    assert transposed[-1][0].last < transposed[0][1].first
