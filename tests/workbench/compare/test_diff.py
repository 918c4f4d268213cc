import json
import sys

import numpy as np
import pytest

from opscope import engine
from opscope.engine.backends import settings
from opscope.engine.dispatch import registry
from opscope.engine.iterator import coalescing
from opscope.workbench.accuracy.policies import Tolerance
from opscope.workbench.compare.diff import diff_program
from opscope.workbench.compare.values import compare_values
from opscope.workbench.language import parse
from opscope.workbench.render.diff import diff_lines
from opscope.workbench.scenario import load_scenario, replay_case
from tests.support.command_line import opscope
from tests.support.registry import restored_registry

GRID = "x = arange(24.0).view(4, 6) + 1\n"


@pytest.fixture(autouse=True)
def wrong_ops():
    def double(x):
        y = x * 2
        y[1:3, 1::2] = 0
        return y

    def spill(x):
        x.as_strided((x.numel(),), (1,)).fill_(7.0)
        return x.fill_(7.0).clone()

    with restored_registry():
        engine.register("t::twice(Tensor x) -> Tensor", double, reference=lambda x: 2 * x)
        engine.register("t::seven(Tensor x) -> Tensor", spill, reference=lambda x: np.full(x.shape, 7.0))
        yield


@pytest.fixture
def torch():
    return pytest.importorskip("torch", reason="compares with torch")


def compared(text, against="reference", **options):
    return diff_program(parse(text), [against], **options).comparisons[0]


def aspects(comparison):
    return [mismatch.aspect for call in comparison.divergences for mismatch in call.mismatches]


@pytest.mark.parametrize("against", ["reference", "numpy"])
def test_a_wrong_op_is_caught_at_its_call_and_its_elements(against):
    comparison = compared(GRID + "y = twice(x)\n(y + 1) * y", against)
    [call] = comparison.divergences
    [found] = call.values
    assert (call.span.text, call.span.line, found.mismatched, found.region) == (
        "twice(x)",
        2,
        6,
        "[1:3, 1::2]",
    )
    assert (found.max_abs, found.max_rel, found.histogram[0]) == (36, 1, 18)
    assert found.worst[0][:3] == ((2, 5), 0, 36)
    assert found.worst[0].inputs == {"x": 18}
    assert np.argwhere(found.error_map).tolist() == [[r, c] for r in (1, 2) for c in (1, 3, 5)]


def test_replay_catches_it_too(tmp_path):
    path = tmp_path / "wrong.toml"
    path.write_text(f'[[case]]\nrun = """{GRID}twice(x)"""\nagainst = ["reference"]\n')
    [problem] = replay_case(load_scenario(path).cases[0]).problems
    assert "6 of 24 elements of the result differ, all within [1:3, 1::2]" in problem.message
    assert problem.detail[0] == "at [2, 5]: 0 here, 36 on reference, from x = 18"


def test_writes_into_gaps_and_inputs_are_seen():
    [call] = compared("x = zeros(8)[::2]; seven(x)", "numpy").divergences
    assert any("at offset 1, 3" in message for _, message in call.mismatches)


def test_a_missing_torch_is_an_error_in_diff_and_a_skip_in_replay(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "torch", None)
    done = opscope("diff", "ones(2)", "--against", "torch", "--json")
    assert (done.status, done.json["error"]["kind"], "pip install torch" in done.err) == (
        2,
        "unsupported",
        True,
    )
    (tmp_path / "a.toml").write_text('[[case]]\nrun = "ones(2)"\nagainst = ["torch"]\n')
    assert replay_case(load_scenario(tmp_path / "a.toml").cases[0]).status == "skipped"


SOUND = [
    "x = randn(64); y = (x.exp() + 1e6 - 1e6) * 1e6; (y - y.mean()).exp()",
    "(randn(9, 33) * 10).log_softmax(1) + (randn(9, 33) * 10).half().log_softmax(1)",
    "x = randn(4096) * 1e4; (x - x.mean()).sum()",
    "o = empty(6, 8); add(randn(3, 4), 1, out=o[::2, ::2]); o * 2",
    "a = randn(3, 4); b = a.t(); a.normal_(); b[1] = 2.5; a += 1; b + 1",
    'a = randn(2, 3, names=("N", "C")); cat([a, a], "N").sum("N").rename("W")',
    "x = arange(12.0).view(3, 4); x[:, 1:].add_(x[:, :-1]); x + 1",
    "tensor([nan, 3e10, -1.5]).to(int32) + ones(3, dtype=float16)",
    "w = randn(16, requires_grad=True); (w.softmax(0) * 1e6).sum().backward(); w.grad",
    'w = randn(4, requires_grad=True); (w.refine_names("N") * w).sum().backward()\n'
    "with no_grad(): w -= w.grad\nw.grad.zero_(); (w * w).sum().backward(); w.grad",
]


@pytest.mark.parametrize("against", ["reference", "numpy", "torch"])
@pytest.mark.parametrize("text", SOUND)
def test_no_false_alarm(text, against):
    if against == "torch":
        pytest.importorskip("torch", reason="compares with torch")
    comparison = compared(text, against)
    assert comparison.divergences == []
    assert comparison.calls
    assert against == "numpy" or not any("gradients are not" in note for note in comparison.notes)


def test_the_simulated_gpu_draws_the_data_of_a_plain_run():
    text = "x = rand(4, 6); y = rand(4, 6); twice(y)"
    inputs = compared(text, device="cuda-sim").divergences[0].values[0].worst[0]
    plain = opscope("run", "x = rand(4, 6); rand(4, 6)", "--device", "cuda-sim", "--json").json["results"][0]
    assert inputs.inputs["y"] == np.reshape(plain["values"], (4, 6))[inputs.position]


def test_numpy_s_own_rules_are_notes():
    comparison = compared("ones(2, dtype=int32) + ones(2, dtype=float16)", "numpy")
    assert comparison.agrees
    assert "float16 here, float64 on numpy" in comparison.notes[0]


def test_a_tolerance_can_be_set():
    assert not compared("randn(512).exp()", tolerance=Tolerance(ulp=0)).agrees
    assert compared(GRID + "twice(x)", tolerance=Tolerance(atol=36)).agrees
    assert compared(GRID + "twice(x)", tolerance=Tolerance(rtol=0.5, atol=15)).last.values[0].mismatched == 2


@pytest.mark.parametrize(
    ("theirs", "aspect"),
    [
        (lambda x: x.contiguous().neg(), "strides"),
        (lambda x: x.neg().double(), "dtype"),
        (lambda x: x.neg()[0], "shape"),
        (lambda x: x.neg_(), "aliasing"),
        (lambda x: x.view(5), "error"),
        (lambda x: x + 0, "values"),
    ],
)
def test_every_aspect_is_held_against_torch(torch, monkeypatch, theirs, aspect):
    monkeypatch.setattr(torch, "neg", theirs)
    comparison = compared("x = ones(2, 3).t(); neg(x) + x", "torch")
    assert aspects(comparison)[0] == aspect
    assert [call.span.text for call in comparison.divergences] == ["neg(x)"]


def test_a_wrong_plan_is_caught_by_the_real_iterator(torch, monkeypatch):
    pytest.importorskip("torch._tensor_iterator", reason="needs PyTorch 2.13")
    text = "ones(4, 5, 6) + ones(6)"
    assert (compared(text, "torch").agrees, compared(text, "torch").plans) == (True, 3)
    monkeypatch.setattr(coalescing, "objector", lambda inner, outer: 0)
    try:
        assert set(aspects(compared(text, "torch"))) == {"plan"}
    finally:
        settings.forget_launches()


def test_a_wrong_derivative_is_caught(torch, monkeypatch):
    derivatives = registry.OPS["exp"].derivatives
    monkeypatch.setitem(derivatives, "input", lambda grad, result: grad * result * 1.001)
    text = "w = randn(5, requires_grad=True); (w.exp() * 1e-6).sum().backward()"
    [call] = compared(text, "torch").divergences
    assert call.mismatches[0].message == "5 of 5 elements of `w.grad` differ"


@pytest.mark.parametrize("against", ["torch", "numpy", "reference"])
def test_a_write_reaches_a_conjugate_and_its_base_on_every_side(torch, against):
    text = "z = tensor([3+4j, 1j]); c = z.conj(); z.mul_(2); y = c * 2; c.add_(1j); z.mul_(c); c.imag + y"
    assert aspects(compared(text, against)) == []


def test_a_fault_of_torchs_is_caught_in_small_values_but_its_cancellation_is_not(torch, monkeypatch):
    assert compared("F.gelu(tensor([-6.0, -5.0]))", "torch").agrees
    monkeypatch.setattr(torch, "mul", lambda a, b: -a * b)
    assert aspects(compared("x = full((2,), 1e-4); mul(x, x)", "torch")) == ["values"]


@pytest.mark.parametrize(
    ("text", "against", "reason"),
    [
        ("randn(3)", "reference", "nothing is compared"),
        ("empty(3, device='meta') + 1", "reference", "meta tensor"),
        ("x = ones(2, requires_grad=True); x.sum().backward()", "numpy", "gradients are not compared"),
    ],
)
def test_what_was_not_compared_gets_no_tick(text, against, reason):
    done = opscope("diff", text, "--against", against)
    assert (done.status, reason in done.out, "✓" in done.out, "identical" in done.out) == (
        4,
        True,
        False,
        False,
    )
    report = opscope("diff", text, "--against", against, "--json").json
    assert (report["verdict"], report["agrees"]) == ("inconclusive", False)
    assert reason in report["comparisons"][0]["not_compared"][0]


def test_a_result_that_is_all_nan_is_remarked_on():
    assert "NaN throughout" in opscope("diff", "full((2,), -1.0).sqrt()").out
    assert "NaN" not in opscope("diff", "tensor([-1.0, 1.0]).sqrt()").out


@pytest.mark.parametrize(
    ("mine", "theirs"), [([0.0, 0.0], [1e-8, 2e-8]), ([complex(np.nan, 1)], [complex(5, np.nan)])]
)
def test_two_files_differ_in_small_values_and_in_parts(tmp_path, mine, theirs):
    np.save(tmp_path / "mine.npy", mine)
    np.save(tmp_path / "theirs.npy", theirs)
    assert opscope("diff", tmp_path / "mine.npy", tmp_path / "theirs.npy").status == 1


def test_a_refusal_by_both_sides_agrees(torch):
    done = opscope("diff", "ones(2) + ones(3)", "--against", "reference,torch", "--json")
    assert (done.status, done.json["agrees"], done.json["error"]["kind"]) == (1, True, "shape")


def test_progress_can_cancel():
    def cancel(message):
        raise LookupError(message)

    with pytest.raises(LookupError, match="reference: `ones"):
        compared("ones(2) + 1", progress=cancel)


def test_large_integers_and_special_values():
    big = np.array([2**62, -(2**63)])
    assert compare_values("x", engine.int64, big + 1, big, 0).max_abs == 1
    actual, expected = np.array([np.nan, np.inf, 1.0, np.nan]), np.array([np.nan, np.inf, np.inf, 2.0])
    found = compare_values("x", engine.float32, actual, expected, 1e9)
    assert (found.mismatched, found.region, found.histogram[-1]) == (2, "[2:]", 2)
    json.dumps(found.to_json(), allow_nan=False)


def test_two_files(tmp_path):
    values = np.linspace(1, 2, 12, dtype=np.float32).reshape(3, 4)
    wrong = values.copy()
    wrong[2, 1] += 0.25
    for name, array in {
        "a": values,
        "near": np.nextafter(values, 3),
        "wrong": wrong,
        "flat": values.ravel(),
    }.items():
        np.save(tmp_path / f"{name}.npy", array)

    def diff(name, *options):
        return opscope("diff", tmp_path / f"{name}.npy", tmp_path / "a.npy", *options)

    assert [diff("near").status, diff("near", "--ulp", 0.5).status, diff("absent").status] == [0, 1, 2]
    assert "all within [2, 1]" in diff("wrong").out
    assert "the shapes differ" in diff("flat").out
    assert opscope("diff", tmp_path / "a.npy").status == 2


@pytest.mark.parametrize("width", [60, 120])
def test_the_report_fits(width):
    lines = diff_lines(diff_program(parse("twice(randn(40, 200))")), width)
    assert max(line.cell_len for line in lines) <= width
    assert any("dim 0 down, dim 1 across" in line.plain for line in lines)
