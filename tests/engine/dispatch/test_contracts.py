"""Copy-on-write, version counters, overlap and resizing, as calls show them."""

import warnings

import numpy as np
import pytest

from opscope import engine
from opscope.engine import OpError, OverlapWarning, ResizeWarning
from opscope.engine.dispatch.trace import tracing


def grid():
    return engine.arange(9.0).reshape(3, 3)


def test_reading_a_lazy_clone_never_copies():
    original = grid()
    clone = original._lazy_clone()
    (clone + clone).sum(), clone @ clone, clone.tolist(), repr(clone), engine.cat([clone, clone])
    assert clone.data_ptr() == original.data_ptr()
    assert clone._version == 0


@pytest.mark.parametrize(
    "write",
    [
        lambda x: x.add_(1),
        lambda x: x.t()[1].zero_(),
        lambda x: engine.neg(grid(), out=x),
        lambda x: engine.sum(grid(), 0, out=x[0]),
        lambda x: engine.mm(grid(), grid(), out=x),
        lambda x: x.numpy().fill(7),
        lambda x: np.from_dlpack(x).fill(7),
    ],
)
@pytest.mark.parametrize("side", [0, 1])
def test_the_first_write_copies(write, side):
    original = grid()
    pair = original, original._lazy_clone()
    write(pair[side])
    assert pair[1 - side].tolist() == grid().tolist() != pair[side].tolist()


def test_an_array_exported_earlier_cannot_reach_a_clone():
    original = grid()
    array = original.numpy()
    clone = original._lazy_clone()
    array.fill(7)
    assert (clone.tolist(), original[0, 0].item()) == (grid().tolist(), 7)


def test_the_trace_shows_the_copy_and_the_version():
    original = grid()
    clone = original._lazy_clone()
    with tracing() as trace:
        clone.add_(original)
    assert [step.title for step in trace.calls[0].steps] == ["copy on write", "add", "version"]


def test_a_version_moves_once_for_each_write_and_is_shared_by_views():
    a = grid()
    a[0].add_(1)
    a.addmm_(grid(), grid())
    with pytest.raises(OpError):
        a.add_(engine.ones(2))
    assert a._version == a.t()._version == 2


def test_overlap_that_aten_misses_warns_and_reads_first():
    for _ in range(2):  # the second call has a cached plan
        x = grid()
        with pytest.warns(OverlapWarning, match="undefined"):
            x[:, 1:].add_(x[:, :-1])
        assert x.tolist() == [[0, 1, 3], [3, 7, 9], [6, 13, 15]]


def test_overlap_through_two_imports_of_one_array_is_seen():
    array = np.arange(4.0)
    with pytest.warns(OverlapWarning):
        engine.from_numpy(array[1:]).add_(engine.from_numpy(array[:-1]))
    assert array.tolist() == [0, 1, 3, 5]


def test_a_cached_plan_does_not_hide_overlap():
    grid().add_(grid().t())
    x = grid()
    with pytest.raises(OpError, match="overlap"):
        x.add_(x.t())


def test_interleaved_views_do_not_warn():
    x = engine.arange(6.0)
    with warnings.catch_warnings(action="error"):
        x[::2].add_(x[1::2])
    assert x.tolist() == [1, 1, 5, 3, 9, 5]


def test_out_is_resized_with_a_warning_unless_it_was_empty():
    with warnings.catch_warnings(action="error"):
        assert engine.neg(grid().t(), out=engine.empty(0)).stride() == (1, 3)
    with pytest.warns(ResizeWarning):
        assert engine.neg(grid(), out=engine.empty(2)).tolist() == (-grid()).tolist()


def test_assigning_a_part_of_a_tensor_to_the_whole_is_not_refused():
    x = engine.arange(6.0).reshape(2, 3)
    with pytest.warns(engine.OverlapWarning):
        x[:] = x[1]
    assert x.tolist() == [[3, 4, 5]] * 2
    x[:] = x[0, 1]
    assert x.tolist() == [[4, 4, 4]] * 2
