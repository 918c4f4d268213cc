"""The iterators that ATen builds, and the planner against them."""

from dataclasses import replace

import pytest

import opscope
from opscope.engine.core.device import CUDA
from opscope.workbench.trace import watching
from opscope.workbench.trace.planning import on_device, predicted, replanned
from opscope.workbench.trace.spy import Unavailable
from tests.support.tracing import needs_spy, traced

torch = pytest.importorskip("torch", reason="tracing needs PyTorch")
F = torch.nn.functional
pytestmark = needs_spy

X = torch.randn(6, 5, 4).permute(2, 0, 1)
INDEX = torch.tensor([3, 0])


def plans_of(call):
    plans = call.to_json()["iterators"]
    return [(x["shape"], [(op["role"], op["dtype"], op["strides"]) for op in x["operands"]]) for x in plans]


def test_an_index_has_its_restrided_operands():
    (call,) = traced(lambda: X[INDEX]).calls
    assert plans_of(call) == [
        ([30, 2], [("write", "float32", [4, 120]), ("read", "float32", [16, 0]), ("read", "int64", [0, 8])])
    ]
    assert call.to_json()["iterators"][0]["labels"] == [
        "result",
        "self (restrided)",
        "indices[0] (restrided)",
    ]


@pytest.mark.parametrize(
    ("step", "insides"),
    [
        (lambda: X.softmax(1), [["contiguous", "clone", "copy_"]]),
        (lambda: X.var(1), [[]]),
        (lambda: X.sum(1), [[], ["fill_"]]),
        (lambda: X * 2, [["to", "_to_copy", "copy_"], []]),
        (lambda: X.mT, []),
    ],
)
def test_each_iterator_says_which_inner_op_built_it(step, insides):
    (call,) = traced(step).calls
    assert [x["inside"] for x in call.to_json()["iterators"]] == insides


def every_kind_of_iterator():
    mask, wide = X > 0, torch.zeros(4, 6, 5, dtype=torch.int64)
    x = X.clone().requires_grad_()
    for result in (
        x.gather(0, wide), x.scatter_add(1, wide, x), x.index_fill(0, INDEX, 1), x.index_select(0, INDEX),
        x.masked_fill(mask, 1), x.masked_select(mask), x.cumsum(1), x.max(2).values, x.sort(0).values,
        x.flip(1), x.where(mask, 0.5), x.half() + x.double(), x.norm(dim=0), x.unfold(1, 2, 1), x.take(INDEX),
        F.batch_norm(x, None, None, training=True), F.interpolate(x, scale_factor=2, mode="linear"),
    ):  # fmt: skip
        result.sum().backward()
    torch.add(X, 1, out=torch.empty(4, 6, 5, dtype=torch.float64))
    X.int() / 2, X.int() * 1j, X.to(torch.float8_e5m2).to(torch.uint16) == 1, X[:0].exp(), X.clone().mul_(X)


@pytest.mark.parametrize("default", [torch.float32, torch.float64, torch.bfloat16])
def test_the_planner_equals_every_observed_iterator(default):
    torch.set_default_dtype(default)
    try:
        planner = traced(every_kind_of_iterator).to_json()["planner"]
    finally:
        torch.set_default_dtype(torch.float32)
    assert (planner["source"], planner["mismatches"]) == ("observed", [])
    assert planner["compared"] > 100


@pytest.mark.parametrize(
    "change",
    [
        lambda seen: replace(seen, shape=(120,)),
        lambda seen: replace(seen, common_dtype="float64"),
        lambda seen: replace(seen, static_shape=(9, 9, 9)),
        *(
            lambda seen, fields=fields: replace(
                seen, operands=(replace(seen.operands[0], **fields), *seen.operands[1:])
            )
            for fields in ({"role": "read-write"}, {"dtype": "int32"}, {"stride_bytes": (8, 8)})
        ),
    ],
)
def test_any_difference_is_said_loudly(change):
    other = X.contiguous()
    trace = traced(lambda: X + other)
    call = trace.calls[0].traced
    assert not replanned(call.iterators[0]).difference
    call.iterators = (change(call.iterators[0]),)
    assert "THE PLANNER DIFFERS FROM ATEN on 1 of 1" in str(trace)
    assert "equals" not in str(trace)
    assert trace.to_json()["planner"]["mismatches"][0]["op"] == "add"


def test_a_refused_iterator_can_be_stepped_through_but_counts_as_none():
    with opscope.trace() as trace, pytest.raises(RuntimeError):
        X + INDEX
    (call,) = trace.calls
    assert (call.iterators, call.attempts[0].stages[-1].name) == ([], "compute_shape")
    assert trace.to_json()["planner"]["compared"] == 0


def test_a_loop_inside_a_call_is_one_iterator_with_a_count():
    weights = [torch.ones(3) for _ in range(500)]
    (call,) = traced(lambda: torch._foreach_neg_(weights)).calls
    assert [iterator.count for iterator in call.iterators] == [500]


def test_iterators_past_the_limit_are_counted():
    weights = [torch.ones(size) for size in range(300)]
    (call,) = traced(lambda: torch._foreach_neg_(weights)).calls
    assert len(call.iterators) + call.to_json()["iterators_dropped"] == 300 > len(call.iterators)


def test_on_cuda_a_cast_needs_no_temporary():
    counts = X.int()
    (call,) = traced(lambda: counts + X).calls
    (planned,) = on_device(call.traced.iterators, CUDA)
    assert (len(call.iterators), planned.source) == (2, "predicted")
    assert [operand.dtype.name for operand in planned.plan.operands] == ["float32", "int32", "float32"]


@pytest.mark.parametrize(
    ("step", "code", "op"),
    [
        (lambda: X.softmax(1), "hidden-copy", "_softmax"),
        (lambda: X.reshape(-1), "hidden-copy", "clone"),
        (lambda: X.int().sum(1), "hidden-cast", "sum"),
        (lambda: X.half() + X, "hidden-cast", "add"),
        (lambda: torch.add(X, X, out=X.double()), "hidden-cast", "add"),
        (
            torch.autocast("cpu")(lambda: X.contiguous() @ torch.ones(5, 1).bfloat16()),
            "hidden-cast",
            "_to_copy",
        ),
    ],
)
def test_a_hidden_copy_is_a_finding_with_its_time(step, code, op):
    (finding,) = traced(step).findings
    assert (finding.code, finding.op, finding.file) == (code, op, __file__)
    assert 0 < finding.seconds_lost <= finding.call.seconds


def test_a_copy_that_was_asked_for_is_not_hidden():
    def step():
        X.contiguous(), X.clone(), X.double(), X.type_as(INDEX), X.repeat(2, 1, 1), X * 2, torch.cat([X, X])
        X.masked_fill(X > 0, 1), X.contiguous().softmax(1)

    assert [finding.op for finding in traced(step).findings] == []


def test_a_traced_call_is_predicted_as_it_is_observed():
    def step():
        X + X.contiguous(), X.exp(), X.amax(1), X.softmax(1), X.int().sum(0), X.masked_fill(X > 0, 1)
        torch.add(X, X, out=X.double()), X[..., 0] @ X[0, :, :2], torch._foreach_neg([X, X])

    def facts(iterators):
        keys = ("shape", "operands", "purpose", "count")
        return [[x.to_json()[key] for key in keys] for x in iterators if x.plan.numel > 1]

    calls = traced(step).calls
    for call in calls:
        assert facts(predicted(call.traced.call)) == facts(call.iterators), call
    assert {x.purpose for call in calls for x in call.iterators} == {"loop", "copy", "cast", "fill"}


def test_without_the_spy_plans_are_predicted_and_inner_calls_profiled(monkeypatch):
    def refuse(torch):
        raise Unavailable("no C++ compiler was found; install one")

    monkeypatch.setattr(watching, "load_spy", refuse)
    trace = traced(lambda: [(X.exp(), X[INDEX], X.softmax(1)) for _ in range(2)])
    exp, _, softmax = (call.to_json() for call in trace.calls)
    assert [(x["source"], x["shape"]) for x in exp["iterators"]] == [("predicted", [120])]
    assert [(x["source"], x["purpose"]) for x in softmax["iterators"]] == [("predicted", "copy")]
    assert ["contiguous", "clone", "copy_"] in softmax["inner_calls"]
    assert [(finding.op, finding.count) for finding in trace.findings] == [("_softmax", 2)]
    words = " ".join(str(trace).split())
    assert "predicted, not observed" in words and "install one" in words and "equals" not in words
    with torch.autograd.profiler.profile():
        assert traced(X.exp).calls[0].op == "exp"


@pytest.mark.parametrize("step", [lambda x: x.sort(), lambda x: x.repeat_interleave(2, 0)])
def test_an_ops_own_output_is_no_hidden_copy(step):
    assert traced(step, X.contiguous()).findings == []
