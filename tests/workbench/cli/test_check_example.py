import runpy
import shutil
import sys
import tomllib
from pathlib import Path

import pytest

from tests.support.command_line import opscope

KERNELS = Path(__file__).parents[2] / "support" / "example_kernels.py"
FEW = ("--layouts", "contiguous", "--sizes", "n <= 64")
MODEL = """
import torch

class Model(torch.nn.Module):
    def __init__(self, features):
        super().__init__()
        self.linear = torch.nn.Linear(features, 4)

    def forward(self, x):
        return self.linear(x.relu())

def get_inputs():
    return [torch.rand(4096, 96)]

def get_init_inputs():
    return [96]
"""
MODEL_NEW = """
import torch

class ModelNew(torch.nn.Module):
    def __init__(self, features):
        super().__init__()
        self.w, self.b = (torch.nn.Parameter(torch.empty(shape)) for shape in ((4, features), (4,)))

    def forward(self, x):
        return x.relu() @ self.w.T + {bias}
"""
BY_POINTER = """
import torch

def kernel(z):
    return 2 * (z.conj() if z.is_conj() else z)

def reference(z):
    return 2 * z

def example():
    return torch.randn(2, dtype=torch.complex64)
"""


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copy(KERNELS, tmp_path / "k.py")
    return tmp_path


def check_norm(kernel, *options, home="k.py"):
    names = (f"{home}:{kernel}", "--reference", f"{home}:norm", "--example", f"{home}:norm_example")
    return opscope("check", *names, *FEW, *options)


def test_a_saved_case_keeps_its_numbers_and_its_contract(folder):
    done = check_norm("norm_with_default_eps", "--save", "cases/k.toml", "--may-write", "x", home="k")
    assert done.status == 1 and "Covered" in done.out
    (case,) = tomllib.loads((folder / "cases/k.toml").read_text())["case"]
    assert (case["example"], case["may_write"]) == ("k:norm_example", ["x"]) and "eps = 1.0" in case["run"]
    assert "special-values in `eps`" in opscope("replay", "cases", "--run-kernels").out
    with (folder / "k.py").open("a") as file:
        file.write("norm_with_default_eps = norm_centring_in_place\n")
    assert opscope("replay", "cases", "--run-kernels").status == 0


def test_only_new_findings_fail(folder):
    (folder / "known.toml").write_text("# ours\n")
    accept = ("--accept", "known.toml")
    assert check_norm("norm_centring_in_place", *accept, "--update").status == 0
    assert (folder / "known.toml").read_text().startswith("# ours\n\n[[accepted]]\n")
    again = check_norm("norm_centring_in_place", *accept, "--json")
    assert (again.status, [x["cause"] for x in again.json["accepted"]]) == (0, ["writes-input"])
    with (folder / "k.py").open("a") as file:
        file.write("norm_centring_in_place = norm_without_weight\n")
    changed = check_norm("norm_centring_in_place", *accept, "--probes", "1")
    assert changed.status == 1 and "`writes-input` is accepted, but was not found" in changed.out


def test_a_kernelbench_pair_with_its_gradients(folder, monkeypatch):
    pytest.importorskip("torch")
    (folder / "model.py").write_text(MODEL)
    (folder / "new.py").write_text(MODEL_NEW.format(bias="self.b.detach()"))
    done = opscope("check", "new.py", "--reference", "model.py", "--grad", "--probes", "4", "--json")
    (finding,) = done.json["findings"]
    assert (finding["cause"], finding["operand"]) == ("wrong-gradient", "kernel.b")
    assert "smaller sizes" in " ".join(done.json["notes"])

    (folder / "repro.py").write_text(finding["repro"])
    monkeypatch.setattr(sys, "argv", ["repro.py"])
    monkeypatch.setattr(sys, "path", list(sys.path))
    with pytest.raises(AssertionError, match=r"kernel\.b\.grad"):
        runpy.run_path("repro.py")
    (folder / "new.py").write_text(MODEL_NEW.format(bias="self.b"))
    runpy.run_path("repro.py")


def test_a_saved_case_keeps_a_conjugate_bit_and_a_gradient(folder):
    pytest.importorskip("torch")
    (folder / "z.py").write_text(BY_POINTER)
    names = ("z.py:kernel", "--reference", "z.py:reference", "--example", "z.py:example")
    opscope("check", *names, "--grad", "--layouts", "conjugated", "--sizes", "n == 2", "--save", "z.toml")
    assert "conjugate-bit in `z`" in opscope("replay", "z.toml", "--run-kernels").out


@pytest.mark.parametrize(
    ("known", "options", "message"),
    [
        (None, ("--accept", "known.toml"), "cannot read known.toml"),
        ("[[accepted]]\ncause = 'crash'", ("--accept", "known.toml"), "missing required field `kernel`"),
        ("[[accepted]]\nkernel = 'k.py:k'\ncause = 'crsh'", ("--accept", "known.toml"), "mean `crash`"),
        (None, ("--update",), "--update needs --accept"),
        (None, ("--like", "neg"), "not with --like"),
        (None, ("--rtol", "-1"), "0 or more"),
        (None, ("--grad",), "need torch tensors"),
    ],
)
def test_bad_usage(folder, known, options, message):
    if known:
        (folder / "known.toml").write_text(known)
    done = check_norm("norm", *options)
    assert done.status == 2 and message in " ".join(done.err.split())
