"""Each call of a region, made on the engine too."""

import pytest

import opscope
from opscope.engine.dispatch.registry import OPS
from opscope.workbench.trace.file import read_trace
from opscope.workbench.trace.report import TraceReport
from tests.support.tracing import traced

torch = pytest.importorskip("torch", reason="tracing needs PyTorch")


def opinions(work, *arguments):
    return traced(work, *arguments, against="engine").to_json()["engine"]


def listed(found, key, field="reason"):
    return [(site["op"], site[field]) for site in found[key]]


@pytest.fixture
def x():
    return torch.linspace(-2, 3, 24).view(4, 6)


def test_views_writes_lists_numbers_and_refusals_agree(x):
    def work():
        y = x[1:, ::2].t().exp()
        y.add_(y, alpha=2).sum().item()
        torch.add(y, 1, out=torch.ones_like(y))
        torch._foreach_mul_([y, x[0]], [2.0, 0.5])
        with pytest.raises(RuntimeError):
            x + y

    found = opinions(work)
    assert found["agreed"] == found["calls"] > 10


def test_what_is_missing_or_cannot_be_compared_is_told_apart(x):
    def work():
        torch.fft.rfft(x), torch.rand(3), torch.empty(3), torch.ones(2, device="meta"), x.to_sparse().neg()

    found = opinions(work)
    assert [op for op, _ in listed(found, "unsupported")] == ["_fft_r2c", "_to_sparse", "neg"]
    reasons = dict(listed(found, "not_compared"))
    assert "random" in reasons["rand"] and "uninitialised" in reasons["empty"] and "meta" in reasons["ones"]
    assert (found["agreed"], found["mismatches"]) == (0, [])


@pytest.mark.parametrize(
    ("fault", "aspect"),
    [
        (lambda result, input: result * 1.00002, "values"),
        (lambda result, input: (input.mul_(2), result)[1], "values"),
        (lambda result, input: result[1:], "shape"),
        (lambda result, input: result.double(), "dtype"),
        (lambda result, input: result.t().contiguous().t(), "strides"),
        (lambda result, input: input.copy_(result), "aliasing"),
        (lambda result, input: result.view(5), "refusal"),
        (lambda result, input: 1 / 0, "refusal"),
    ],
)
def test_each_kind_of_difference_is_found_and_leaves_the_script_alone(fault, aspect, x, monkeypatch):
    run, before = OPS["exp"].run, x.clone()
    monkeypatch.setitem(vars(OPS["exp"]), "run", lambda input: fault(run(input), input))
    assert listed(opinions(x.exp), "mismatches", "aspect") == [("exp", aspect)]
    assert torch.equal(x, before)


def test_each_repeat_is_judged_and_the_file_keeps_the_answers(x, tmp_path):
    with opscope.trace(tmp_path / "a.trace", against="engine") as trace:
        for rows in (x * 0, x, x + 1):
            rows[:, 1:].add_(rows[:, :-1])
    [site] = trace.to_json()["engine"]["mismatches"]
    assert (site["op"], site["file"], site["count"]) == ("add_", __file__, 2)
    assert "reference agrees with the engine" in site["reason"] and "overlaps" in site["reason"]
    assert "✗ add_ × 2" in repr(trace)
    assert TraceReport(read_trace(tmp_path / "a.trace")).to_json()["engine"] == trace.to_json()["engine"]


def test_it_is_off_unless_asked_for_and_takes_no_other_backend(x):
    assert "engine" not in traced(x.exp).to_json()
    with pytest.raises(opscope.engine.OpError, match="`engine` only"):
        opscope.trace(against="numpy")


def test_a_kernel_of_pytorchs_may_round_its_terms_to_half():
    torch.manual_seed(0)
    q, k, v = (torch.randn(2, 2, 6, 8, dtype=torch.bfloat16, requires_grad=True) for _ in range(3))
    attended = torch.nn.functional.scaled_dot_product_attention(q, k, v, is_causal=True)
    found = opinions(attended.backward, torch.randn_like(attended) * 1e-4)
    assert found["mismatches"] == found["unsupported"] == [] and found["agreed"]


def test_scratch_memory_is_left_out_and_the_rest_of_its_call_is_compared():
    torch.manual_seed(0)
    lstm, x = torch.nn.LSTM(3, 2, bidirectional=True), torch.randn(4, 3, 3)
    targets = torch.tensor([[1, 2], [3, 3], [2, -100]])

    def work():  # no path of two steps spells the second target
        scores = lstm(x)[0].log_softmax(2)
        torch.nn.functional.ctc_loss(scores, targets, (4, 2, 3), (2, 2, 1), zero_infinity=True).backward()

    found = opinions(work)
    assert found["mismatches"] == found["unsupported"] == []
    assert "only the others were compared" in dict(listed(found, "not_compared"))["_ctc_loss"]


def test_the_new_elements_of_a_resized_tensor_are_not_compared(x):
    found = opinions(lambda: (x.clone().resize_(1000), x.clone().resize_(2)))
    assert found["mismatches"] == []
    assert listed(found, "not_compared", "count") == [("resize_", 1)]
