"""What `engine.compile` joins, and what it keeps of the unfused calls."""

import copy
import pickle
import sys
import threading
import weakref

import numpy as np
import pytest

from opscope import engine
from opscope.engine.backends import cuda
from opscope.engine.backends.jobs import PointwiseJob, ReductionJob, RowJob
from opscope.engine.core.modes import modes
from opscope.engine.fusion import running
from opscope.engine.fusion.waiting import Queue
from tests.support.fake_gpu import fake_gpu, needs_extra  # noqa: F401

F = engine.nn.functional
POINTWISE, REDUCTION, ROWS = PointwiseJob, ReductionJob, RowJob


def rms_norm(x, y, w):
    return x * (x.pow(2).mean(-1, keepdim=True) + 1e-6).rsqrt() * w


def add_and_norm(x, y, w):
    total = x + y
    return total, F.layer_norm(total, w.shape, w, w).bfloat16()


def adam(x, y, w):
    y.mul_(0.9).add_(w, alpha=0.1)
    return x.addcdiv_(y, y.abs().sqrt() + 1e-8, value=-0.01), y


def gate(x, y, w):
    gates, values = (x * w).chunk(2, -1)
    return F.silu(gates) * values


# Each with its kernels, and how many results those store.
CHAINS = {
    "pointwise": (lambda x, y, w: ((x * w).half() + 1).relu().float() - y, [(POINTWISE, 1)]),
    "through views": (lambda x, y, w: (x + y).t()[1::2].unsqueeze(0) * 2, [(POINTWISE, 1)]),
    "halves of a result": (gate, [(POINTWISE, 1)]),
    "writes in place": (adam, [(POINTWISE, 2)]),
    "into a reduction": (lambda x, y, w: (x - w).abs().amax(0), [(REDUCTION, 1)]),
    "into a position": (lambda x, y, w: (x - w).abs().argmin(1), [(REDUCTION, 1)]),
    "a norm": (rms_norm, [(ROWS, 1)]),
    "two results": (add_and_norm, [(ROWS, 2)]),
    "a softmax": (lambda x, y, w: (x * 0.125 + y).softmax(-1) * w, [(ROWS, 1)]),
    "sums of rows": (lambda x, y, w: (x * y).sum(1) / (x * x).sum(1).sqrt(), [(ROWS, 1)]),
    "sums of columns": (lambda x, y, w: x - (x * y).mean(0), [(REDUCTION, 1), (POINTWISE, 1)]),
    "a costly broadcast": (lambda x, y, w: x * (w + 1).exp(), [(POINTWISE, 1), (POINTWISE, 1)]),
    "around a product": (lambda x, y, w: F.silu(x @ y.t()) * (y @ x.t()), [(POINTWISE, 1)]),
}


def operands(rows, columns, device="cpu"):
    draw = np.random.default_rng(0).standard_normal
    shapes = (rows, columns), (rows, columns), (columns,)
    return [engine.tensor(draw(shape, np.float32).tolist(), device=device) for shape in shapes]


def launches(function, *arguments):
    with Queue(ran := []):
        result = function(*arguments)
    return result, [fused.kernel.job for fused in ran]


def assert_near(found, expected):
    for ours, theirs in zip(*(x if isinstance(x, tuple) else (x,) for x in (found, expected)), strict=True):
        assert ours.meta is theirs.meta
        rtol = 2**-7 if ours.dtype is engine.bfloat16 else 1e-5
        np.testing.assert_allclose(ours.tolist(), theirs.tolist(), rtol=rtol, atol=1e-6)


@pytest.mark.parametrize("name", CHAINS)
def test_a_chain_becomes_these_kernels(name):
    function, kernels = CHAINS[name]
    with engine.plan_only():
        _, jobs = launches(function, engine.empty(512, 512), engine.empty(512, 512), engine.empty(512))
    assert [(type(job), len(job.nest.outputs)) for job in jobs] == kernels


@pytest.mark.parametrize("name", CHAINS)
@pytest.mark.parametrize(("device", "rows", "columns"), [("cpu", 24, 1100), ("cuda-sim", 5, 24)])
def test_a_chain_gives_the_unfused_results(name, device, rows, columns):
    function = CHAINS[name][0]
    expected = function(*operands(rows, columns, device))
    for _ in range(3):
        assert_near(engine.compile(function)(*operands(rows, columns, device)), expected)


@needs_extra
@pytest.mark.parametrize("name", ["two results", "a softmax"])
@pytest.mark.usefixtures("fake_gpu")
def test_rows_compile_for_a_gpu_and_run_as_ptx(name):
    function = CHAINS[name][0]
    found, (job,) = launches(function, *operands(3, 32, "cuda"))
    assert "ld.global.v4" in cuda.code(job, "ptx").replace(".nc", "")
    on_host = tuple(x.cpu() for x in found) if isinstance(found, tuple) else found.cpu()
    assert_near(on_host, function(*operands(3, 32)))


def test_each_step_rounds_as_it_would_in_memory():
    x = engine.tensor([1.0, 3.0], dtype=engine.float16)
    assert engine.compile(lambda: (x + 4096) - 4096)().tolist() == [0, 4]
    assert engine.compile(lambda: (x.to(engine.int8) * 100) // 2)().tolist() == [50, 22]


def test_a_long_sum_of_a_row_stays_accurate():
    x = engine.full((8, 60_000), 0.1)
    centred, (job,) = launches(lambda: x - x.mean(1, keepdim=True))
    assert type(job) is RowJob and centred.abs().max().item() < 3e-8


def test_the_python_runs_on_every_call():
    scale = [1]

    @engine.compile
    def scaled(x):
        """Its words."""
        return x * scale[0] + 1 if (x * 2).sum() > 0 else -x

    assert scaled(engine.ones(2)).tolist() == [2, 2] and scaled.__doc__ == "Its words."
    scale[0] = 5
    assert scaled(engine.ones(2)).tolist() == [6, 6] and scaled(-engine.ones(3)).tolist() == [1, 1, 1]


def test_gradients_flow_through_it():
    def gradients(function):
        x, y, w = (tensor.requires_grad_() for tensor in operands(5, 24, "cuda-sim"))
        return engine.autograd.grad((function(x, y, w) * y).sum(), (x, w))

    assert_near(gradients(engine.compile(rms_norm)), gradients(rms_norm))
    assert_near(engine.compile(gradients)(rms_norm), gradients(rms_norm))


def test_an_error_comes_at_its_call_and_after_earlier_writes():
    x = engine.ones(3, dtype=engine.int64)
    with pytest.raises(engine.OpError, match="zero"):
        engine.compile(lambda: x // (x.mul_(2) - 2))()
    with pytest.raises(engine.OpError, match="size"):
        engine.compile(lambda: x.add_(1) + engine.ones(4))()
    assert x.tolist() == [3, 3, 3]
    with pytest.raises(engine.OpError, match="takes a function, not int"):
        engine.compile(3)


def test_a_result_of_a_launch_that_failed_cannot_be_read(monkeypatch):
    kept, x = [], engine.ones(3)
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(running, "launch_all", lambda *_: 1 / 0)
        engine.compile(lambda: kept.append(x * 2))()
    for read in (kept[0].tolist, kept[0].neg, engine.compile(kept[0].neg)):
        with pytest.raises(engine.OpError, match="no values"):
            read()


def test_memory_that_numpy_shares_is_read_before_a_write_and_written_at_once():
    array = np.arange(4.0)
    x, alias = engine.from_numpy(array), engine.from_numpy(array[::1][1:])

    def step():
        before = x * 1
        alias.add_(10)
        return before, array.tolist()

    before, seen = engine.compile(step)()
    assert before.tolist() == [0, 1, 2, 3] and seen == [0, 11, 12, 13]


def test_another_thread_sees_finished_values():
    def step(x):
        seen = []
        reader = threading.Thread(target=lambda y: seen.append((y + 1).tolist()), args=[x * 2])
        reader.start()
        reader.join()
        return seen

    assert engine.compile(step)(engine.ones(2)) == [[3, 3]]


def in_two_threads(step):
    done, interval = [], sys.getswitchinterval()
    threads = [threading.Thread(target=lambda k=k: done.append(step(k)), daemon=True) for k in (0, 1)]
    sys.setswitchinterval(1e-5)
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join(60)
    sys.setswitchinterval(interval)
    return done


def test_two_threads_may_read_what_the_other_has_waiting(monkeypatch):
    both, results, add = threading.Barrier(2, timeout=30), {}, Queue._number

    def in_step(queue, storage, offset):
        if results.pop(("is reading", queue), False):
            both.wait()
        return add(queue, storage, offset)

    def step(k):
        results[k] = engine.ones(2) * 2
        both.wait()
        results["is reading", modes.queue] = True
        return (results[1 - k] + 1).tolist()

    monkeypatch.setattr(Queue, "_number", in_step)
    assert in_two_threads(engine.compile(step)) == [[3, 3], [3, 3]]


def test_two_threads_may_write_to_one_storage():
    counts = engine.zeros(2, 4), engine.zeros(2, 4)
    step = engine.compile(lambda k: (counts[k][k].add_(1), counts[1 - k][k].add_(1)))
    assert len(in_two_threads(lambda k: [step(k) for _ in range(5000)])) == 2
    assert [x.tolist() for x in counts] == [[[5000] * 4] * 2] * 2


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
def test_a_waiting_result_can_be_copied(duplicate):
    assert engine.compile(lambda x: duplicate(x * 2) + 1)(engine.ones(2)).tolist() == [3, 3]


def test_a_call_that_is_too_long_is_refused_at_once():
    x = engine.ones(1)

    def step():
        with pytest.raises(engine.OpError, match="works through"):
            x.expand(1 << 30, 1 << 30).sum()
        return x + 1

    assert engine.compile(step)().tolist() == [2]


def test_a_long_loop_is_cut_into_kernels_and_frees_its_operands():
    def total(x):
        held = []
        for k in range(200):
            piece = engine.tensor([float(k)], device="cuda-sim")
            held.append(weakref.ref(piece.storage))
            x = x + piece
        return x, sum(storage() is not None for storage in held)

    (result, alive), jobs = launches(total, engine.zeros(2, device="cuda-sim"))
    assert result.tolist() == [19900] * 2 and alive < 40
    assert len(jobs) < 30 and max(len(job.nest.operands) for job in jobs) <= 16


def test_a_temporary_needs_no_memory():
    x = engine.ones(1).expand(1 << 20, 1 << 19)
    with engine.plan_only():
        assert len(launches(lambda: (x * 2 + 1).sum())[1]) == 1
    assert engine.compile(lambda: (x * 2 + 1)[5, :2] * 1)().tolist() == [3, 3]
