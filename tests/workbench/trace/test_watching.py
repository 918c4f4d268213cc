"""What is kept of each call, and which calls are repeats."""

import gc
import sys
import threading
import tracemalloc
import weakref

import pytest

import opscope
from opscope.workbench.trace import watching
from tests.support.tracing import calls_of, traced

torch = pytest.importorskip("torch", reason="tracing needs PyTorch")


def test_an_op_that_the_engine_lacks_is_kept_with_its_operands():
    x, index = torch.ones(6, 5).t()[1:], torch.tensor([0, 2])
    (call,) = traced(lambda: [x[index] for _ in range(3)]).to_json()["calls"]
    assert (call["op"], call["name"], call["count"], call["phase"]) == ("index", "index.Tensor", 3, "forward")
    assert [(x["name"], x["dtype"], x["shape"], x["strides"], x["offset"]) for x in call["operands"]] == [
        ("self", "float32", [4, 6], [1, 5], 1),
        ("indices[0]", "int64", [2], [1], 0),
    ]
    assert 0 < call["least_seconds"] <= call["seconds"] / 3


def test_operands_and_results_that_alias_share_a_storage_number():
    x, y = torch.ones(4, 4), torch.ones(2, 4)
    top, bottom = x[:2], x[2:]
    trace = traced(lambda: [top.add_(other).t() for other in (bottom, y)])
    storages = [[x.storage for x in call.operands.values()] for call in calls_of(trace, "add_")]
    assert storages == [[0, 0], [0, 1]]
    assert calls_of(trace, "t")[0].to_json()["results"][0]["storage"] == 0


def test_operands_are_as_they_were_before_the_call():
    out, x = torch.empty(0), torch.ones(3)
    (call,) = traced(lambda: torch.neg(x, out=out)).calls
    assert (call.operands["out"].shape, call.traced.call.results[0].shape) == ((0,), (3,))


@pytest.mark.parametrize(
    ("step", "counts"),
    [
        (lambda x, k: x * (k + 4.5), [4]),
        (lambda x, k: x[k + 1 : k + 3], [4]),
        (lambda x, k: torch.sub(*x.unbind()[: k + 2 : k + 1]), [4, 4]),
        (lambda x, k: x[:k], [1, 1, 1, 1]),
        (lambda x, k: x * [1, True, 1.0, 1][k], [2, 1, 1]),
        (lambda x, k: x.view([(2, 4), (4, 2)][k % 2]), [2, 2]),
        (lambda x, k: x.to([torch.int8, torch.half][k // 3]), [3, 1]),
        (lambda x, k: x.nonzero() if x.numpy().put(k // 2, 0) is None else None, [2, 2]),
    ],
)
def test_repeats_are_told_from_new_calls(step, counts):
    x = torch.ones(8)
    trace = traced(lambda: [step(x, k) for k in range(4)])
    assert [call.count for call in trace.calls if call.op != "detach"] == counts


def test_a_repeat_with_another_scalar_says_so():
    x = torch.ones(2)
    trace = traced(lambda: [(x * 7, x + 7 * k, x / float("nan")) for k in (1, 2)])
    assert [call.traced.varies for call in trace.calls] == [False, True, False]


def test_memory_does_not_grow_with_repeats():
    w = torch.ones(4, requires_grad=True)

    def grown(steps):
        for k in range(steps):
            torch.autograd.grad((w * (k + 5.5)).sum(), w)
        gc.collect()
        getattr(sys, "_clear_internal_caches", sys._clear_type_cache)()  # names that torch looked up
        ours = tracemalloc.take_snapshot().filter_traces([tracemalloc.Filter(True, "*/workbench/trace/*")])
        return sum(block.size for block in ours.traces)

    with opscope.trace():
        tracemalloc.start()
        try:
            first, last = [grown(steps) for steps in (100, 1000)]
        finally:
            tracemalloc.stop()
    assert first > 0
    assert last - first < 40_000  # a tuple for each call would take ten times that


def test_past_the_limit_calls_are_still_counted(monkeypatch):
    monkeypatch.setattr(watching, "MOST_DISTINCT_CALLS", 3)
    trace = traced(lambda: [torch.zeros(size) for size in range(10)])
    assert [(call.count, bool(call.traced.call.results)) for call in trace.calls] == [
        *[(1, True)] * 3,
        (7, False),
    ]
    assert "7 were kept without operands" in str(trace)


def test_no_tensor_is_kept_alive_even_by_an_error():
    gc.disable()
    try:
        with opscope.trace() as trace:
            x = torch.ones(3)
            alive = weakref.ref(x.untyped_storage())
            try:
                x + torch.ones(2)
            except RuntimeError:
                del x
            assert alive() is None
    finally:
        gc.enable()
    assert calls_of(trace, "add")[0].to_json()["error"].startswith("RuntimeError: The size of tensor a (3)")


@pytest.mark.parametrize("mode", [torch.enable_grad, torch.inference_mode])
def test_results_are_those_of_a_plain_run(mode):
    def run():
        torch.manual_seed(0)
        layer = torch.nn.Sequential(
            torch.nn.Linear(8, 8), torch.nn.SiLU(), torch.nn.Mish(), torch.nn.Dropout()
        )
        with mode():
            result = layer(torch.randn(3, 8))
        return [result, *(torch.autograd.grad(result.sum(), layer.parameters()) if result.grad_fn else ())]

    with opscope.trace() as trace:
        watched = run()
    assert all(map(torch.equal, watched, run()))
    assert calls_of(trace, "addmm")
    assert bool(calls_of(trace, "silu_backward")) == (mode is torch.enable_grad)


@pytest.mark.filterwarnings("ignore")
def test_unusual_tensors_are_named_for_what_they_are():
    x = torch.ones(2, 2)
    tensors = {
        "sparse_coo": x.to_sparse(),
        "nested": torch.nested.nested_tensor([x, x[:1]]),
        "mkldnn": x.to_mkldnn(),
        "conjugated": x.cfloat().conj(),
    }
    for kind, tensor in tensors.items():
        trace = traced(tensor.detach)
        assert trace.calls[0].operands["self"].kind == kind
    trace = traced(torch.vmap(torch.func.grad(torch.sum)), x.to("meta"))
    assert calls_of(trace, "sum")[0].operands["self"].device == "meta"


def test_threads_that_start_in_the_region_are_seen_and_later_ones_are_not():
    def in_thread(function):
        thread = threading.Thread(target=function)
        thread.start()
        thread.join()

    x, start = torch.ones(2), threading.Thread.start
    trace = traced(in_thread, x.neg_)
    in_thread(x.sin)
    assert [call.op for call in trace.calls] == ["neg_"]
    assert threading.Thread.start is start


def test_a_higher_order_op_is_one_call_with_its_time():
    x = torch.ones(2)
    trace = traced(torch.ops.higher_order.cond, x.sum() > 0, torch.sin, torch.cos, (x,))
    (call,) = calls_of(trace, "cond")
    assert (call.operands["arg3[0]"].shape, call.seconds > 0) == ((2,), True)


Z = torch.randn(4, 4, dtype=torch.complex64, generator=torch.Generator().manual_seed(0))


@pytest.mark.parametrize("mode", [torch.enable_grad, torch.inference_mode])
@pytest.mark.parametrize("op", [torch.linalg.pinv, torch.fft.hfft, lambda z: torch.linalg.vecdot(z, z)])
def test_a_conjugate_that_an_op_takes_within_itself_counts(op, mode):
    with mode(), opscope.trace(numerics=True) as trace:
        watched = op(Z)
    assert torch.equal(watched, op(Z))
    assert trace.to_json()["numerics"]["inaccurate"] == []


@pytest.mark.parametrize(
    ("op", "dtype"),
    [
        (lambda x: torch.einsum("ij,jk", x, x), torch.bfloat16),
        (lambda x: x.matrix_power(3), torch.bfloat16),
        (lambda x: torch.cdist(x.repeat(8, 1), x), torch.float32),
    ],
)
def test_autocast_reaches_the_inner_calls_of_an_op_in_inference_mode(op, dtype):
    x = Z.real.contiguous()
    with torch.inference_mode(), torch.autocast("cpu"):
        with opscope.trace():
            watched = op(x)
        assert watched.dtype is dtype and torch.equal(watched, op(x))


def test_versions_are_those_of_a_plain_run():
    x, y = torch.ones(3), torch.ones(3)
    with opscope.trace():
        torch._foreach_add_([x], 1)
        with torch.inference_mode():
            y.add_(1).square_()
    assert (x._version, y._version) == (1, 2)


INSPECTIONS = [{"numerics": True}, {"values": True}, {"against": "engine"}]


@pytest.mark.parametrize("options", INSPECTIONS)
def test_looking_at_values_keeps_no_tensor_alive(options, tmp_path):
    gc.disable()
    try:
        with opscope.trace(tmp_path / "run.trace", **options):
            x = torch.ones(3).neg().sqrt()
            alive = weakref.ref(x)
            del x
            assert alive() is None
    finally:
        gc.enable()


@pytest.mark.parametrize("options", INSPECTIONS)
def test_tensors_with_less_memory_than_elements_do_not_stop_the_script(options, tmp_path):
    freed, x = torch.ones(4), torch.ones(1)
    freed.untyped_storage().resize_(0)
    with opscope.trace(tmp_path / "run.trace", **options):
        results = (
            torch.ones_like(freed.view(2, 2)),
            x.expand(2**40)[:2],
            torch._efficientzerotensor(1)[:1] + x,
        )
    assert [result.sum() for result in results] == [4, 2, 1]
