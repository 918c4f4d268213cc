"""Kernels with known faults get exactly those findings, and correct kernels get none."""

import ast
import runpy
import sys
from functools import cache
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pytest

from opscope.engine.core.arrays import read_array
from opscope.workbench.diagnose import checking, layouts
from opscope.workbench.diagnose.process import KernelProcess
from opscope.workbench.diagnose.report import ADVICE, Request
from opscope.workbench.language import parse, run_program

ROOT = Path(__file__).parents[3]
EXAMPLES = {arrays: ROOT / "docs" / "examples" / f"faulty_{arrays}.py" for arrays in ("numpy", "torch")}
MORE = ROOT / "tests" / "support" / "numpy_kernels.py"
TORCH_OPS = ROOT / "tests" / "support" / "torch_ops.py"
FLOAT32 = {"dtypes": ("float32",)}
# On some CPUs the BLAS under PyTorch's mv overflows its 32-bit offsets, and check rightly says so.
NOT_HUGE = {"layouts": tuple(name for name in layouts.NAMES if name != "huge")}
UNSAFE_IN_THIS_PROCESS = ("crash", "timeout")
# These take Triton, an example or a wider contract to show.
TESTED_ELSEWHERE = ("race", "missing-mask", "wrong-gradient", "overlap", "conjugate-bit")


def kernels_in(path):
    functions = (x for x in ast.parse(path.read_text()).body if isinstance(x, ast.FunctionDef))
    return {x.name: ast.get_docstring(x).split(": ") for x in functions if not x.name.startswith("_")}


@pytest.fixture(scope="module")
def check():
    with KernelProcess(preload_torch=False) as plain, KernelProcess(preload_torch=True) as with_torch:

        @cache
        def run(kernel, like, arrays, **options):
            if arrays == "torch" and not find_spec("torch"):
                pytest.skip("the kernel needs torch")
            request = Request(kernel, like, arrays, **{"timeout": 60, "budget": 600, **options})
            return checking.check_kernel(request, process=with_torch if arrays == "torch" else plain)

        yield run


def options_for(name, expected):
    """Only faults of types, and correct kernels, are worth the time of every dtype."""
    if expected in ("none", "promotion", "narrow-accumulator") or "float64" in name:
        return {}
    if "addmv" in name:
        return FLOAT32 | NOT_HUGE
    return FLOAT32 | ({"timeout": 0.5} if expected == "timeout" else {})


CASES = [
    pytest.param(path, arrays, name, *facts, id=f"{arrays}-{name}")
    for path, arrays in ((EXAMPLES["numpy"], "numpy"), (MORE, "numpy"), (EXAMPLES["torch"], "torch"))
    for name, facts in kernels_in(path).items()
]


@pytest.mark.parametrize("path", EXAMPLES.values(), ids=EXAMPLES)
def test_the_examples_cover_every_cause(path):
    causes = [facts[1].split()[0] for facts in kernels_in(path).values()]
    assert sorted([*causes, *TESTED_ELSEWHERE]) == sorted(ADVICE)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")  # of the faulty kernels, in their repros
@pytest.mark.parametrize(("path", "arrays", "name", "like", "expected"), CASES)
def test_findings(check, path, arrays, name, like, expected, monkeypatch):
    report = check(f"{path}:{name}", like, arrays, **options_for(name, expected))
    wanted = [] if expected == "none" else expected.split(" + ")
    assert len(report.findings) == len(wanted), [finding.title for finding in report.findings]
    assert wanted or report.probes >= 20
    for finding, title in zip(report.findings, wanted, strict=True):
        assert title in (finding.title, finding.cause)
        assert run_program(parse(finding.program), plan_only=True).error is None
        if finding.cause not in UNSAFE_IN_THIS_PROCESS:
            monkeypatch.setattr(sys, "argv", ["repro.py"])
            monkeypatch.setattr(sys, "path", list(sys.path))
            with pytest.raises(Exception if finding.cause == "raises" else AssertionError):
                exec(finding.repro, {})


def test_a_repro_passes_once_the_kernel_is_fixed(check, tmp_path, monkeypatch):
    (finding,) = check(f"{EXAMPLES['numpy']}:neg_flat_out", "neg.out", "numpy", **FLOAT32).findings
    (tmp_path / "fixed.py").write_text("def neg_flat_out(x, *, out):\n    out[...] = -x\n")
    (tmp_path / "repro.py").write_text(finding.repro)
    monkeypatch.setattr(sys, "argv", ["repro.py", str(tmp_path / "fixed.py")])
    monkeypatch.setattr(sys, "path", list(sys.path))
    left = runpy.run_path(str(tmp_path / "repro.py"))
    assert (left["out"] == -left["self"]).all()


def test_a_finding_is_shrunk_and_marks_the_wrong_cells(check):
    (finding,) = check(f"{EXAMPLES['numpy']}:zero_in_fours_", "zero_", "numpy", **FLOAT32).findings
    assert run_program(parse(finding.program), plan_only=True).value.shape == (1,)
    (finding,) = check(f"{MORE}:one_block_only", "abs.out", "numpy", **FLOAT32).findings
    assert run_program(parse(finding.program), plan_only=True).value.shape == (2049,)
    assert finding.cells == {"out": (2048,)}


@pytest.mark.parametrize(("name", "like"), [("one_block_only", "abs.out"), ("nan_dropping_max", "amax")])
def test_a_program_makes_the_values_that_the_kernel_was_given(check, name, like, monkeypatch):
    (finding,) = check(f"{MORE}:{name}", like, "numpy", **FLOAT32).findings
    monkeypatch.setattr(sys, "argv", ["repro.py"])
    monkeypatch.setattr(sys, "path", list(sys.path))
    given = {}
    exec(finding.repro.partition("result = ")[0], given)
    np.testing.assert_array_equal(
        read_array(run_program(parse(finding.program)).variables["self"]), given["self"]
    )


def test_refusals_are_listed_apart(check):
    report = check(f"{MORE}:picky_neg", "neg", "numpy")
    refused = {label for entry in report.unsupported for label in entry.inputs}
    assert report.dtypes == ("float64",)
    assert {"`self` stepped", "float16"} <= refused


def test_options_narrow_the_probes(check):
    kernel = f"{EXAMPLES['numpy']}:exp_from_base"
    assert not check(kernel, "exp", "numpy", layouts=("transposed", "stepped"), dtypes=("half",)).findings
    assert check(kernel, "exp", "numpy", layouts=("offset",), dtypes=("half",)).findings


@pytest.mark.parametrize("like", ["addcdiv_", "log_softmax", "mv.out", "copy_", "reshape", "exp.out", "gelu"])
def test_pytorch_passes(check, like):
    report = check(
        f"{TORCH_OPS}:{like.removesuffix('.out')}", like, "torch", **(NOT_HUGE if like == "mv.out" else {})
    )
    assert report.findings == []
    assert report.probes > 50


def test_tensors_on_another_device_are_copied_there_and_back(check):
    kernel = f"{EXAMPLES['torch']}:sigmoid_and_one_more"
    report = check(kernel, "sigmoid.out", "torch", device="cpu:0", dtypes=("float32",))
    assert [finding.title for finding in report.findings] == ["out-of-bounds in out"]


def test_a_fault_of_pytorchs_own_is_found(check):
    report = check(f"{TORCH_OPS}:matmul", "matmul.out", "torch", dtypes=("float32",), layouts=("stepped",))
    assert [finding.title for finding in report.findings] == ["output-strides in out"]
