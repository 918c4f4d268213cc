import math

import numpy as np
import pytest

from opscope import engine
from opscope.workbench.compare.diff import diff_program
from opscope.workbench.language import parse
from opscope.workbench.scenario import load_scenario, replay_case
from tests.support.registry import restored_registry

UNARY = "(Tensor x) -> Tensor"
BACKWARD = "x = randn(3, 4, requires_grad=True); op(x * {scale}).sum().backward(); x.grad"


def compared(signature, kernel, reference, text="op(arange(6.0).view(2, 3))", against="reference", **options):
    with restored_registry():
        engine.register(f"t::op{signature}", kernel, reference=reference, **options)
        return diff_program(parse(text), [against]).comparisons[0]


@pytest.mark.parametrize("against", ["reference", "numpy"])
@pytest.mark.parametrize(
    ("signature", "kernel", "reference", "aspect"),
    [
        (UNARY, lambda x: x.sum(0, keepdim=True), lambda x: x.sum(0), "shape"),
        (UNARY, lambda x: x.sum(0), lambda x: x.sum(1), "shape"),
        (UNARY, lambda x: x * 2, lambda x: (x * 2, x), "shape"),
        (UNARY, lambda x: (x * 2).half(), lambda x: x * 2, "dtype"),
        (UNARY, lambda x: (x * 2).double(), lambda x: x * 2, "dtype"),
        (UNARY, lambda x: (x / 2).long(), lambda x: x / 2, "dtype"),
        (UNARY, lambda x: (x > 1).float(), lambda x: x > 1, "dtype"),
        (UNARY, lambda x: x, lambda x: x * 2, "values"),
        (UNARY, lambda x: x - 1, np.floor, "values"),
        (UNARY, lambda x: x.mul_(2), lambda x: x * 2, "storage"),
        ("(Tensor x) -> float", lambda x: x.sum().item() + 1, np.sum, "values"),
        ("(Tensor x) -> int", lambda x: x.numel() + 1, np.size, "values"),
        ("(Tensor x) -> bool", lambda x: True, np.all, "values"),
        ("(Tensor x) -> str", lambda x: "a", lambda x: "b", "values"),
        ("(Tensor x) -> int[]", lambda x: [3, 2], np.shape, "values"),
        ("(Tensor x) -> (Tensor, int)", lambda x: (x + 1, 0), lambda x: (x + 1, 1), "values"),
        ("(Tensor(a!) x) -> ()", lambda x: [x.mul_(3)].clear(), lambda x: x * 2, "values"),
        ("(Tensor(a!) x) -> ()", lambda x: [x.fill_(3)].clear(), lambda x: x.fill(2), "values"),
    ],
)
def test_a_wrong_result_is_caught(signature, kernel, reference, aspect, against):
    [call] = compared(signature, kernel, reference, against=against).divergences
    assert call.mismatches[0].aspect == aspect


def softmax(x):
    powers = np.exp(x - x.max(1, keepdims=True))
    return powers / powers.sum(1, keepdims=True)


@pytest.mark.parametrize("dtype", ["float32", "float64", "bfloat16"])
@pytest.mark.parametrize(
    ("signature", "kernel", "reference"),
    [
        (UNARY, lambda x: x * 0.1 + 0.05, lambda x: x * 0.1 + 0.05),
        (UNARY, lambda x: (x @ x.t()).softmax(1), lambda x: softmax(x @ x.T)),
        (UNARY, engine.ones_like, lambda x: np.ones(x.shape)),
        (UNARY, lambda x: x.argmax(1), lambda x: x.argmax(1)),
        (UNARY, lambda x: x.double(), lambda x: x.astype(np.float64)),
        ("(Tensor x) -> float", lambda x: x.sum().item(), np.sum),
        ("(Tensor x) -> int[]", lambda x: list(x.shape), lambda x: np.array(x.shape)),
        ("(Tensor(a!) x) -> Tensor(a!)", lambda x: x.mul_(2), lambda x: x * 2),
    ],
)
def test_a_right_op_passes(signature, kernel, reference, dtype):
    comparison = compared(signature, kernel, reference, f"op(randn(20, 300, dtype={dtype}))")
    assert (comparison.divergences, comparison.verdict) == ([], "passed")


@pytest.mark.parametrize("against", ["reference", "numpy"])
@pytest.mark.parametrize(
    ("reference", "reason"), [(None, "no reference"), (lambda x: x.typo, "AttributeError")]
)
def test_without_a_working_reference_it_is_inconclusive(reference, reason, against):
    comparison = compared(UNARY, lambda x: x * 2, reference, against=against)
    assert comparison.verdict == "inconclusive"
    assert reason in comparison.not_compared[0]


def test_replay_skips_what_it_could_not_compare(tmp_path):
    path = tmp_path / "a.toml"
    path.write_text('[[case]]\nrun = "op(ones(2))"\nagainst = ["reference"]\n')
    with restored_registry():
        engine.register(f"t::op{UNARY}", lambda x: x * 2)
        assert replay_case(load_scenario(path).cases[0]).status == "skipped"


def test_a_pointwise_op_says_when_it_is_its_own_reference():
    comparison = compared(UNARY, lambda x: x / (1 + math.fabs(x)), None, pointwise=True)
    assert (comparison.verdict, "no reference of its own" in comparison.notes[0]) == ("inconclusive", True)


def spoiled(grad, x):
    slope = grad * 2 * x
    slope[1, 2] *= 1.01
    return slope


@pytest.mark.parametrize("scale", [1e-8, 1, 1e8])
@pytest.mark.parametrize(
    ("kernel", "derivatives", "verdict"),
    [
        (lambda x: x * x, {"x": lambda grad, x: grad * 2 * x}, "passed"),
        (lambda x: x * x, None, "passed"),
        (lambda x: x * x, {"x": lambda grad, x: grad * x}, "failed"),
        (lambda x: x * x, {"x": lambda x: 2 * x}, "failed"),
        (lambda x: x * x, {"x": spoiled}, "failed"),
        (lambda x: x * x.detach(), None, "failed"),
    ],
)
def test_a_derivative_is_held_to_the_slope_of_the_reference(kernel, derivatives, verdict, scale):
    text = BACKWARD.format(scale=scale)
    assert compared(UNARY, kernel, np.square, text, derivatives=derivatives).verdict == verdict


@pytest.mark.parametrize("scale", [0, 1e-8, 1, 1e3])
@pytest.mark.parametrize(
    ("kernel", "reference"),
    [
        (engine.relu, lambda x: np.maximum(x, 0)),
        (engine.floor, np.floor),
        (engine.sigmoid, lambda x: 1 / (1 + np.exp(-x))),
        (engine.sin, np.sin),
        (lambda x: x.softmax(1), softmax),
        (lambda x: x.amax(1), lambda x: x.max(1)),
        (lambda x: x.abs().sqrt(), lambda x: np.sqrt(abs(x))),
    ],
)
def test_kinks_and_plateaus_are_no_alarm(kernel, reference, scale):
    assert compared(UNARY, kernel, reference, BACKWARD.format(scale=scale)).divergences == []


def first_row_negated(x):
    sums = x.cumsum(1)
    sums[0] = -sums[0]
    return sums


@pytest.mark.parametrize(
    ("kernel", "reference", "operand"),
    [
        (lambda x: x.mean() * 0, np.mean, "randn(4096).half()"),
        (lambda x: x.mean() * 0, np.mean, "randn(4096).bfloat16()"),
        (lambda x: x.mean() * 0, np.mean, "randn(1000000)"),
        (lambda x: -x.sum(), np.sum, "randn(4096).bfloat16()"),
        (lambda x: x.softmax(1) * (x.softmax(1) > 3e-3), softmax, "(randn(4, 64) * 2).bfloat16()"),
        (first_row_negated, lambda x: x.cumsum(1), "randn(2, 4) * tensor([[1e-6], [1]])"),
    ],
)
def test_a_wrong_reduction_is_caught(kernel, reference, operand):
    assert compared(UNARY, kernel, reference, f"op({operand})").verdict == "failed"


def gelu(tanh):
    return lambda x: 0.5 * x * (1 + tanh(0.79788456 * (x + 0.044715 * x * x * x)))


@pytest.mark.parametrize(
    ("kernel", "reference", "operand", "verdict"),
    [
        (gelu(engine.tanh), gelu(np.tanh), "randn(2000)", "passed"),
        (gelu(engine.tanh), gelu(np.tanh), "tensor([1.0, -6.0])", "inconclusive"),
        (lambda x: x.sum() * 0, np.sum, "tensor([1e8, 1.0, -1e8])", "inconclusive"),
        (engine.sqrt, np.sqrt, "-ones(2)", "inconclusive"),
    ],
)
def test_a_result_that_is_lost_gets_no_pass(kernel, reference, operand, verdict):
    assert compared(UNARY, kernel, reference, f"op({operand})").verdict == verdict


@pytest.mark.parametrize(
    ("kernel", "reference", "operands", "verdict"),
    [
        (lambda x, y: (x + y).half(), np.add, "ones(3).half(), ones(3)", "failed"),
        (lambda x, y: (x + y).to(x.dtype), np.add, "ones(3, dtype=int8), ones(3).int()", "failed"),
        (engine.add, np.add, "ones(3).half(), tensor(1.0)", "passed"),
        (engine.add, np.add, "ones(3).half(), ones(3).int()", "passed"),
        (
            lambda x, y: x.float().sum(),
            lambda x, y: x.sum(dtype=float),
            "ones(3).half(), ones(1)[0].half()",
            "passed",
        ),
        (lambda x, y: (x > y).float(), lambda x, y: np.where(x > y, 1, 0), "randn(9), randn(9)", "passed"),
    ],
)
def test_only_numpys_own_dtypes_are_excused(kernel, reference, operands, verdict):
    assert compared("(Tensor x, Tensor y) -> Tensor", kernel, reference, f"op({operands})").verdict == verdict


@pytest.mark.parametrize(
    ("derivative", "values", "loss"),
    [
        (lambda grad, x: grad * 2 * x.as_strided(x.shape, (1,), 0), "randn(10)", "op(x[::2])"),
        (lambda grad, x: grad * 2 * x.as_strided(x.shape, (1,), 0), "randn(10)", "op(x[5:])"),
        (lambda grad, x: grad.as_strided(x.shape, (3, 1)) * 2 * x, "randn(3, 3)", "op(x).t() * randn(3, 3)"),
        (lambda grad, x: grad * x * (-2 if x.dtype is engine.float16 else 2), "randn(5).half()", "op(x)"),
        (lambda grad, x: grad * 2 / (1 / (x * x * x)) / (x * x), "full((3,), 100).half()", "op(x)"),
        (lambda grad, x: grad.clamp(-2, 2) * 2 * x, "randn(5)", "op(x) * 1024"),
    ],
)
def test_a_derivative_is_judged_on_what_the_program_gave_it(derivative, values, loss):
    text = f"x = {values}.requires_grad_(); ({loss}).sum().backward()"
    wrong, right = (
        compared(UNARY, lambda x: x * x, np.square, text, derivatives={"x": one})
        for one in (derivative, lambda grad, x: grad * 2 * x)
    )
    assert "not the slope" in wrong.divergences[0].mismatches[0].message
    assert right.verdict == "passed"


@pytest.mark.parametrize(
    ("kernel", "reference", "values"),
    [
        (lambda x: x.float().tanh().to(x.dtype), np.tanh, "randn(64) * 3"),
        (lambda x: x.float().sigmoid().to(x.dtype), lambda x: 1 / (1 + np.exp(-x)), "randn(64).half() * 3"),
        (lambda x: (x * 100).tanh(), lambda x: np.tanh(x * 100), "randn(64) / 30"),
        (engine.cos, np.cos, "arange(16.0) * 1000"),
        (engine.sin, np.sin, "randn(50) * 1e4"),
        (engine.sin, np.sin, "randn(50) * 1e8"),
        (engine.sin, lambda x: np.sin(np.float32(x)).astype(x.dtype), "randn(64) * 3"),
        (engine.log, np.log, "randn(50)"),
    ],
)
def test_a_right_derivative_passes(kernel, reference, values):
    text = f"x = ({values}).requires_grad_(); op(x).backward(ones_like(x))"
    assert compared(UNARY, kernel, reference, text).verdict == "passed"


def test_a_slope_that_cannot_be_had_is_not_compared():
    text = "x = (randn(50).double() * 1e14).requires_grad_(); op(x).sum().backward()"
    assert "no clear slope" in compared(UNARY, engine.sin, np.sin, text).not_compared[0]
