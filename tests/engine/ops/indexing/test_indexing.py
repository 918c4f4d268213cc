"""What the generic op test does not reach: stray and repeated indices, overlap, and sizes from data."""

import numpy as np
import pytest

from opscope import engine
from opscope.engine.backends.swept_jobs import GroupedJob
from opscope.engine.dispatch.trace import tracing
from opscope.engine.nn import functional
from tests.support.fake_gpu import assert_lean, needs_extra
from tests.support.threads import thread_count

DEVICES = pytest.mark.parametrize("device", ["cpu", "cuda-sim"])
STEPS = {
    "index": lambda x, i: x[i],
    "index_put": lambda x, i: x.index_put_((i,), x.new_ones(()), True),
    "gather": lambda x, i: x.gather(0, i[:, None]),
    "scatter": lambda x, i: x.scatter_(0, i[:, None], 1.0),
    "index_select": lambda x, i: x.index_select(0, i),
    "index_add": lambda x, i: x.index_add_(0, i, x.new_ones(2, 3)),
    "index_fill": lambda x, i: x.index_fill_(0, i, 1),
    "embedding": engine.embedding,
}
WRAP = ("index", "index_put", "index_fill")


@DEVICES
@pytest.mark.parametrize("name", STEPS)
@pytest.mark.parametrize("stray", [4, -5, -1, 2**40, -(2**63)])
def test_an_index_out_of_range_is_named_and_never_followed(name, stray, device):
    """The simulator would fault on an access outside the view."""
    memory, index = engine.zeros(8, 3, device=device), engine.tensor([0, stray], device=device)
    if stray == -1 and name in WRAP:
        STEPS[name](memory[2:6], index)
        return
    with pytest.raises(engine.OpError, match=rf"index {stray} in .* is out of range: .* to 3") as refusal:
        STEPS[name](memory[2:6], index)
    assert refusal.value.kind == "shape" and not memory[:2].any() and not memory[6:].any()


def test_the_flag_comes_back_from_a_gpu(fake_gpu):
    x = engine.arange(4.0).to("cuda")
    assert x[[3, -4]].tolist() == [3, 0]
    with pytest.raises(engine.OpError, match="index 4"):
        x[[1, 4]]


def test_every_index_into_an_empty_dim_is_out_of_range():
    with pytest.raises(engine.OpError, match="size 0"):
        engine.empty(0, 3)[[0]]


@pytest.mark.parametrize(
    ("device", "threads", "count", "width"),
    [("cpu", 1, 5000, 50), ("cpu", 3, 5000, 50), ("cuda-sim", 1, 40, 3), ("cuda-sim", 1, 300, 3)],
)
def test_repeated_indices_take_effect_in_order(device, threads, count, width):
    random = np.random.default_rng(0)
    rows, values = random.integers(-7, 7, count), random.normal(size=(count, width)).astype("f4")
    each = random.integers(0, 7, (count, width))
    totals, last, scattered = np.zeros((3, 7, width), "f4")
    np.add.at(totals, rows, values)
    np.add.at(scattered, (each, np.arange(width)), values)
    last[rows] = values
    rows, values, each = (engine.from_numpy(x).to(device) for x in (rows, values, each))
    zeros = engine.zeros(7, width, device=device)
    with thread_count(threads):
        assert zeros.index_put((rows,), values, True).tolist() == totals.tolist()
        assert zeros.index_put((rows,), values).tolist() == last.tolist()
        assert zeros.t().scatter_add(1, each.t(), values.t()).t().tolist() == scattered.tolist()


@needs_extra
def test_a_long_scatter_on_a_gpu_is_grouped_and_needs_no_atomics():
    with engine.plan_only(), engine.default_device("cuda"), tracing() as trace:
        engine.zeros(9).index_add_(0, engine.zeros(10**6, dtype=engine.int64), engine.ones(10**6))
    job = trace.calls[-1].main_step.job
    assert isinstance(job, GroupedJob)
    assert_lean(job)


def test_a_grouped_scatter_checks_its_indices_too():
    with engine.default_device("cuda-sim"), pytest.raises(engine.OpError, match="index 299"):
        engine.zeros(9).index_add_(0, engine.arange(300), engine.ones(300))


@DEVICES
def test_a_mask_is_listed_across_runs(device):
    mask = np.random.default_rng(0).random((3, 1500 if device == "cpu" else 50)) < 0.3
    mask[1] = False
    assert engine.from_numpy(mask).to(device).nonzero().tolist() == np.argwhere(mask).tolist()
    assert [x.tolist() for x in engine.where(engine.from_numpy(mask))] == [x.tolist() for x in np.where(mask)]


def test_overlap_is_refused_where_aten_sees_it_and_read_first_where_it_does_not():
    x, backwards = engine.arange(8.0), engine.tensor([3, 2, 1, 0])
    with pytest.raises(engine.OpError, match="overlap"):
        x[backwards] = x[:4]
    with pytest.warns(engine.OverlapWarning):
        x[backwards] = x[::2]
    assert x.tolist() == [6, 4, 2, 0, 4, 5, 6, 7]


def test_planning_assumes_a_size_that_fits_and_says_so():
    with engine.plan_only(), tracing() as trace:
        x, mask = engine.empty(4, 5), engine.empty(4, dtype=engine.bool)
        assert x[mask].shape == (4, 5)
        x[mask] = engine.empty(3, 5)
    notes = [
        step.detail for call in trace.calls for step in call.steps if step.title == "size depends on data"
    ]
    assert [note.split()[-1] for note in notes] == ["4", "3"]


def test_bags_follow_their_offsets_and_leave_out_the_padding():
    weight = engine.tensor([[1.0], [10.0], [100.0]], requires_grad=True)
    indices, offsets = engine.tensor([0, 1, 1, 2, 0]), engine.tensor([0, 3, 3])
    sums, means, peaks = (
        functional.embedding_bag(indices, weight, offsets, mode=mode, padding_idx=0)
        for mode in ("sum", "mean", "max")
    )
    assert [x.flatten().tolist() for x in (sums, means, peaks)] == [[20, 0, 100], [10, 0, 100], [10, 0, 100]]
    sums.sum().backward()
    assert weight.grad.flatten().tolist() == [0, 2, 1]
    with pytest.raises(engine.OpError, match="must rise from 0"):
        functional.embedding_bag(indices, weight, engine.tensor([0, 4, 2]))


def test_max_norm_rescales_the_rows_that_are_read():
    weight = engine.tensor([[3.0, 4.0], [6.0, 8.0]])
    functional.embedding(engine.tensor([1, 1]), weight, max_norm=5)
    np.testing.assert_allclose(weight.tolist(), [[3, 4], [3, 4]], rtol=1e-6)


def test_a_dtype_that_is_only_stored_can_be_indexed_but_not_added_to():
    cache, rows = engine.arange(4.0).to(engine.float8_e4m3fn), engine.tensor([0, 1])
    cache[rows] = cache[[3, 2]]
    assert cache.float().tolist() == [3, 2, 2, 3]
    with pytest.raises(engine.OpError, match="only stores"):
        cache.index_put_((rows,), cache[rows], True)
