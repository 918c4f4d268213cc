"""Small faults are caught at every scale, and the unchanged op raises no alarm."""

import tomllib
from dataclasses import replace
from importlib.util import find_spec

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from opscope import engine
from opscope.workbench.compare.diff import diff_program
from opscope.workbench.language import parse
from opscope.workbench.scenario import Options, load_scenario, replay_case
from opscope.workbench.scenario.updating import update_files
from tests.support.command_line import opscope
from tests.support.faults import FAULTS, OPS, SCALES
from tests.support.registry import restored_registry

UPDATING = Options(updating=True)
# Each op, and a wrong one whose steps cancel, so that rounding them would explain almost any result.
CANCELLING = {
    "log1p": (lambda a, b: a.log1p(), lambda a, b: np.log1p(a), lambda a, b: (1 - a).log()),
    "expm1": (lambda a, b: a.expm1(), lambda a, b: np.expm1(a), lambda a, b: 1 - a.exp()),
}
TINY = {"float32": 1e-8, "float16": 1e-4, "bfloat16": 1e-3}  # lost beside 1
HALF_SCALES = {"float16": (1e-2, 1.0), "bfloat16": (1e-8, 1.0, 1e8)}


def program(scale, dtype="float32", shape=(8, 8)):
    a, b = (f"{name} = (randn{shape} * {scale}).to({dtype})" for name in "ab")
    return f"{a}; {b}; op(a, b)"


PLAIN = [(name, program(scale)) for name in OPS for scale in SCALES]
# Here one wrong element hides in the rounding if it happens to be near 0, so these keep to one seed.
COARSE = [
    *((name, program(x, dtype)) for name in OPS for dtype, scales in HALF_SCALES.items() for x in scales),
    *(("sum", program(1e-4, dtype, (2, 4096))) for dtype in TINY),
    ("sum", program(1e-4, "float32", (1, 2**17))),
]


def with_op(kernel, reference, action):
    with restored_registry():
        engine.register("t::op(Tensor a, Tensor b) -> Tensor", kernel, reference=reference)
        return action()


def assert_only_the_faults_fail(name, verdict):
    right, relative = OPS[name]
    assert with_op(right, right, verdict) == "passed"
    verdicts = {fault: with_op(plant(right, relative), right, verdict) for fault, plant in FAULTS.items()}
    assert verdicts == dict.fromkeys(FAULTS, "failed")


def pinned(kernel, text, path):
    """The case after an update, without its plan, which would give some faults away."""
    path.write_text(f'[[case]]\nrun = "{text}"\n')
    with_op(kernel, None, lambda: update_files([replay_case(*load_scenario(path).cases, UPDATING)]))
    [case] = load_scenario(path).cases
    return replace(case, expect={key: value for key, value in case.expect.items() if key != "plan"})


@pytest.mark.parametrize(("name", "text"), PLAIN)
@settings(max_examples=3)
@given(seed=st.integers(0, 999))
def test_diff(name, text, seed):
    assert_only_the_faults_fail(name, lambda: diff_program(parse(text), seed=seed).verdict)


@pytest.mark.parametrize(("name", "text"), COARSE)
def test_diff_of_halves_and_long_sums(name, text):
    assert_only_the_faults_fail(name, lambda: diff_program(parse(text)).verdict)


@pytest.mark.parametrize(("name", "text"), PLAIN + COARSE)
def test_replay_after_an_update(name, text, tmp_path):
    case = pinned(OPS[name][0], text, tmp_path / "a.toml")
    assert_only_the_faults_fail(name, lambda: replay_case(case).status)


@pytest.mark.parametrize("name", CANCELLING)
@pytest.mark.parametrize("dtype", TINY)
def test_a_cancellation_does_not_widen_its_own_bound(name, dtype, tmp_path):
    (right, reference, wrong), text = CANCELLING[name], program(TINY[dtype], dtype)
    case = pinned(right, text, tmp_path / "a.toml")
    for verdict in (lambda: diff_program(parse(text)).verdict, lambda: replay_case(case).status):
        assert [with_op(kernel, reference, verdict) for kernel in (right, wrong)] == ["passed", "failed"]


SCRIPT = f"""
import torch
torch.manual_seed(0)
for side, scale in enumerate({SCALES}, 8):
    a, b = (torch.from_numpy(torch.randn(side, side).numpy() * scale) for _ in range(2))
    a + b, a * b, a.sum(1), a @ b
    torch.nn.functional.gelu(a), a.softmax(1), a.bfloat16() + b.bfloat16()
a, b = (torch.from_numpy(torch.randn(2, 50).numpy()) for _ in range(2))
a.numpy()[0, 0] = 3000
a.half() + b.half()
a.numpy()[0, 0] = -float("inf")
a.mean(1)
torch.full((3,), -1.0).sqrt()
for dtype, tiny in {TINY}.items():
    torch.full((4,), tiny, dtype=getattr(torch, dtype)).expm1()
    torch.randn(2, 4096, dtype=getattr(torch, dtype)).sum(1)
"""
RELATIVES = {"add": "sub", "mul": "add", "sum": "mean", "mean": "sum", "mm": "mul"}


@pytest.fixture(scope="module")
def recorded(tmp_path_factory):
    if not find_spec("torch"):
        pytest.skip("recording needs PyTorch")
    folder = tmp_path_factory.mktemp("recorded")
    (folder / "script.py").write_text(SCRIPT)
    assert opscope("record", "--values", "-o", folder / "a.toml", folder / "script.py").status == 0
    return folder / "a.toml"


def test_a_recording_passes_and_says_where_it_is_all_nan(recorded):
    outcomes = {case.name: replay_case(case) for case in load_scenario(recorded).cases}
    assert {outcome.status for outcome in outcomes.values()} == {"passed"}
    assert [name for name, outcome in outcomes.items() if "NaN" in outcome.remark] == ["sqrt-1"]


@pytest.mark.filterwarnings("ignore:invalid value")  # -inf times 0
@pytest.mark.parametrize("fault", FAULTS)
def test_a_recording_catches(recorded, fault):
    """A swapped op is planted in the program, and the other faults in the recorded results."""
    text, count = recorded.read_text(), 0
    for table in tomllib.loads(text)["case"]:
        name = table["name"].partition("-")[0]
        if name not in RELATIVES:
            continue
        results = table["expect"]["values"]
        if fault == "swapped op":
            changed = text.replace(f".{name}(", f".{RELATIVES[name]}(")
        else:
            values = np.load(recorded.parent / results)
            wrong = FAULTS[fault](np.copy, None)(values)
            np.save(recorded.parent / "wrong.npy", wrong)
            changed = text.replace(results, "wrong.npy")
        recorded.with_name("b.toml").write_text(changed)
        [case] = [x for x in load_scenario(recorded.with_name("b.toml")).cases if x.name == table["name"]]
        assert [problem.key[-1] for problem in replay_case(case).problems] == ["values"], case.name
        count += 1
    assert count == 5 * len(SCALES) + 2 + len(TINY)


def test_a_recording_catches_a_cancellation(recorded):
    recorded.with_name("c.toml").write_text(recorded.read_text().replace("self.expm1()", "1 - self.exp()"))
    cases = [case for case in load_scenario(recorded.with_name("c.toml")).cases if "expm1" in case.name]
    assert [replay_case(case).status for case in cases] == ["failed"] * len(TINY)
