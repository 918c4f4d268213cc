"""`replay --torch-device`, on a back end that is written in Python and has faults planted in it."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.command_line import opscope

pytest.importorskip("torch", minversion="2.10", reason="a back end in Python needs PyTorch 2.10")

TOY = Path(__file__).parents[3] / "docs/examples/toy_device.py"
MORE_OPS = f"""
import os, runpy, torch
aten = torch.ops.aten
def refuse(x): raise RuntimeError("out of registers")
runpy.run_path({str(TOY)!r})["KERNELS"].update({{
    aten.exp: lambda x: x.double().exp().float() * (1 + 2**-23),
    aten.sin: lambda x: x.half().sin().float(),
    aten.abs: lambda x: x.abs().contiguous(),
    aten.sqrt: lambda x: x.sqrt().double(),
    aten.cos: refuse,
    aten.tan: lambda x: os._exit(9),
    aten.sub: lambda x, y: x,
    aten.tanh_: lambda x: x.as_strided((x.numel() * 2 - 1,), (1,)).tanh_()[::2],
    aten.normal_: None,
}})
"""
CASES = {
    "same layouts": ("a = randn(4, 4); a * a", "passed", None),
    "strided, in place": ("a = randn(4, 8)[1:, ::2]; b = randn(4); a.add_(b)", "passed", None),
    "a product": ("a = randn(9, 70); a @ a.t()", "passed", None),
    "another rounding": ("a = randn(64); a.exp()", "passed", None),
    "both refuse": ("a = randn(3); b = randn(4); a + b", "passed", None),
    "a factory": ("zeros(3, 2)", "passed", None),
    "random": ("randn(5)", "passed", "`values` not checked"),
    "set-up is the CPU's": ("a = randn(4).erf(); a.relu()", "passed", None),
    "misread strides": ("a = randn(4, 4); a * a.t()", "failed", "12 of 16 elements of the result differ"),
    "too coarse": ("a = randn(64); a.sin()", "failed", "elements of the result differ"),
    "writes its input": ("a = randn(4); -a", "failed", "changes 4 elements of the storage of operand 1"),
    "writes the gaps": ("a = randn(8)[::2]; a.tanh_()", "failed", "changes 3 elements of the storage"),
    "strides": ("a = randn(2, 3).t(); a.abs()", "failed", "(2, 1) on toy, (1, 3) on the CPU"),
    "dtype": ("a = rand(3); a.sqrt()", "failed", "torch.float64 on toy, torch.float32 on the CPU"),
    "refuses": ("a = randn(3); a.cos()", "failed", "toy refuses what the CPU accepts: out of registers"),
    "accepts": ("a = randn(3); b = randn(4); a - b", "failed", "toy accepts what the CPU refuses"),
    "lacks": ("a = randn(3); a.erf()", "skipped", "toy lacks aten::erf"),
    "backward": ("a = randn((), requires_grad=True); a.backward()", "skipped", "autograd is not followed"),
    "crashes": ("a = randn(3); a.tan()", "error", "exit status 9"),
}
MARKED = """
[[case]]
name = "the engine's known failure"
run = "a = randn(3); a + 1"
xfail = "the engine differs"

[[case]]
name = "the device's known failure"
run = "a = randn(3); -a"
xfail.torch-device = "neg works in place"
"""


@pytest.fixture(scope="module")
def replayed(tmp_path_factory):
    folder = tmp_path_factory.mktemp("toy")
    (folder / "plugin.py").write_text(MORE_OPS)
    cases = (f'[[case]]\nname = "{name}"\nrun = "{run}"\n' for name, (run, *_) in CASES.items())
    (folder / "s.toml").write_text("\n".join(["format = 1", MARKED, *cases]))
    command = ["replay", "s.toml", "--torch-device", "toy", "--plugin", "plugin.py", "--json"]
    done = subprocess.run([sys.executable, "-m", "opscope", *command], cwd=folder, capture_output=True)
    assert done.returncode == 1, done.stderr
    return {case["name"]: case for case in json.loads(done.stdout)["cases"]}


@pytest.mark.parametrize("name", CASES)
def test_a_case_on_the_device(replayed, name):
    _, status, words = CASES[name]
    case = replayed[name]
    said = case["failures"][0]["message"] if case["failures"] else case["reason"]
    assert case["status"] == status, said
    assert words in said if words else said is None


def test_only_the_devices_own_marks_count(replayed):
    assert replayed["the engine's known failure"]["status"] == "passed"
    assert replayed["the device's known failure"]["status"] == "xfailed"


@pytest.mark.parametrize("device", ["nonesuch", "meta", "cuda:99", ""])
def test_an_absent_device_is_an_error(scenario, device):
    done = opscope("replay", scenario('format = 1\n[[case]]\nrun = "ones(2) + 1"'), "--torch-device", device)
    assert done.status == 2
    assert f"PyTorch cannot copy to `{device}` and back" in done.err


def test_it_does_not_update_expectations(scenario):
    path = scenario('format = 1\n[[case]]\nrun = "ones(2) + 1"')
    done = opscope("replay", path, "--torch-device", "cpu", "--update")
    assert (done.status, "cannot go with" in done.err) == (2, True)
