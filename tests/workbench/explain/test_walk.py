from collections import defaultdict
from itertools import product

from hypothesis import given, settings
from hypothesis import strategies as st

from opscope.engine.core import dtypes
from opscope.engine.core.device import CPU
from opscope.engine.core.meta import tensor_meta
from opscope.workbench.explain.walk import Lane, Visit, visits
from tests.support.explaining import explained, report_of


@settings(max_examples=300)
@given(
    dims=st.lists(st.tuples(st.integers(0, 5), st.sampled_from([0, 1, 2, 3, 7, 20])), max_size=4),
    start=st.integers(0, 40),
    length=st.integers(1, 60),
)
def test_a_window_agrees_with_walking_every_element(dims, start, length):
    shape, strides = tuple(size for size, _ in dims), tuple(stride for _, stride in dims)
    lane = Lane("x", "read", tensor_meta(shape, strides, dtypes.float32, CPU), 3, 0, 400, shape, strides)
    touches = defaultdict(list)
    for position, index in enumerate(product(*map(range, reversed(shape)))):
        cell = 3 + sum(k * stride for k, stride in zip(reversed(index), strides, strict=True))
        assert lane.cell_at(position) == cell
        touches[cell].append(position)
    stop = start + length
    expected = {cell: Visit(seen[0], len(seen)) for cell, seen in touches.items() if start <= cell < stop}
    assert visits(lane, start, stop) == expected


def test_the_walk_follows_the_plan_and_not_row_major_order():
    walk = report_of("a = ones(3, 2).t(); b = ones(2, 3); a + b").walk()
    out, a, b = walk.lanes
    assert [walk.index_at(k) for k in range(3)] == [(0, 0), (1, 0), (0, 1)]
    assert [[lane.cell_at(k) for k in range(4)] for lane in (out, a, b)] == [
        [0, 1, 2, 3],
        [0, 1, 2, 3],
        [0, 3, 1, 4],
    ]


def test_a_window_deep_inside_a_huge_tensor():
    walk = report_of("x = empty(2**20, 2**20)[:, ::2]; -x").walk()
    cells = walk.cells(walk.lanes[1], 2**39, 2**39 + 4)
    assert [cell.visit and cell.visit.first for cell in cells] == [2**38, None, 2**38 + 1, None]


def test_a_heavily_overlapping_view_still_shows_its_cells():
    walk = report_of("x = empty(3 * 10**5).as_strided((10**5,) * 3, (1, 1, 1)); -x").walk()
    assert all(cell.visit for cell in walk.cells(walk.lanes[1], 150_000, 150_256))


def contested(text, lane, count):
    walk = report_of(text).walk()
    return [k for k, cell in enumerate(walk.cells(walk.lanes[lane], 0, count)) if cell.contested]


def test_overlap_is_where_a_write_meets_another_access():
    assert contested("x = ones(2, 4); x[:, 1:].add_(x[:, :-1])", 0, 8) == [1, 2, 5, 6]
    assert contested("x = ones(2, 4); x.add_(x)", 0, 8) == []
    assert contested("x = ones(8); x[1:] + x[:-1]", 1, 8) == []
    assert contested("ones(2, 4).sum(0)", 0, 4) == []
    assert contested("ones(3).as_strided((2, 2), (1, 1)).neg_()", 0, 3) == [1]


def test_each_thread_has_a_share():
    walk = report_of("ones(2**20) + 1").walk()
    assert (walk.workers, walk.worker_of(0), walk.worker_of(2**20 - 1)) == (2, 0, 1)
    boundary = walk.next_share(5)
    assert (walk.worker_of(boundary - 1), walk.worker_of(boundary), walk.next_share(boundary)) == (0, 1, 0)


def test_a_view_shows_its_cells_in_the_storage_that_it_shares():
    walk = explained("ones(4, 4)[1:, ::2]").choose(-1).selected.walk()
    assert [walk.lanes[0].cell_at(k) for k in range(walk.length)] == [4, 6, 8, 10, 12, 14]
