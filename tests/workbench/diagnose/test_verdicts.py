"""A check passes only on what it compared, and blames a kernel only for what is its own."""

from importlib.util import find_spec
from pathlib import Path

import pytest

from opscope.engine.dispatch.registry import OPS, SPELLINGS
from opscope.workbench.diagnose.checking import check_kernel
from opscope.workbench.diagnose.description import describe_op
from opscope.workbench.diagnose.process import KernelProcess
from opscope.workbench.diagnose.report import Request
from tests.support.command_line import opscope

KERNELS = Path(__file__).parents[2] / "support" / "verdict_kernels.py"
QUICK = {"dtypes": ("float32",), "layouts": ("contiguous",), "budget": 600}
needs_torch = pytest.mark.skipif(not find_spec("torch"), reason="the kernel needs torch")


@pytest.fixture(scope="module")
def process():
    with KernelProcess(preload_torch=False) as shared:
        yield shared


@pytest.fixture
def check(process):
    def run(kernel, like=None, reference=None, **options):
        reference = reference and f"{KERNELS}:{reference}"
        request = Request(f"{KERNELS}:{kernel}", like, "numpy", reference, **QUICK | options)
        return check_kernel(request, process=process)

    return run


def said(report):
    return " ".join(note.text for note in report.notes)


def causes(report):
    return [finding.cause for finding in report.findings]


def test_a_check_that_is_cut_off_is_inconclusive():
    arguments = ("check", f"{KERNELS}:neg", "--like", "neg", "--dtypes", "float32,int32")
    whole, cut = opscope(*arguments, "--json"), opscope(*arguments, "--budget", "0", "--json")
    assert (whole.status, whole.json["verdict"], whole.json["notes"]) == (0, "passed", [])
    assert whole.json["coverage"]["dtypes"].keys() == {"float32", "int32"}
    assert (cut.status, cut.json["verdict"]) == (4, "inconclusive")
    assert cut.json["probes"] + sum(cut.json["skipped"].values()) == whole.json["probes"]
    text = opscope(*arguments, "--budget", "0").out
    assert "✓" not in text and "No probe in int32 was run" in text


def test_a_slow_kernel_meets_every_dtype_early(check):
    report = check("slow_and_wrong_for_integers", "neg", dtypes=("float32", "int64"), layouts=(), budget=0.5)
    assert report.verdict == "failed" and "int64" in report.findings[0].program


def test_weights_are_tried_as_vectors(check):
    assert check("rms_norm_of_everything", reference="rms_norm", budget=0.5).verdict == "failed"
    right = check("rms_norm_by_einsum", reference="rms_norm")
    assert right.verdict == "passed" and "one weight for each column" in said(right)


@pytest.mark.parametrize(
    ("reference", "options", "words"),
    [
        ("neg_of_vectors", {}, "Dim -2 of `x` was in no call"),
        ("neg_of_few", {}, "Dim -1 of `x` never had a size above"),
        ("neg_of_floats", {"dtypes": ("float32", "int32")}, "--dtypes names int32"),
    ],
)
def test_a_reference_that_takes_too_little_settles_nothing(check, reference, options, words):
    report = check("neg", reference=reference, **options)
    assert report.verdict == "inconclusive" and words in said(report)
    assert report.coverage["probes"]["rejected"] > 0


def test_values_that_cannot_be_compared(check):
    assert check("nans", reference="nans").verdict == "inconclusive"
    assert check("zeros", "randn_like").verdict == "inconclusive"
    undefined = check("zeros", "empty_like")
    assert undefined.verdict == "passed" and "no values" in said(undefined)


def test_a_layout_that_no_call_can_have(check):
    assert check("neg", "neg", layouts=("broadcast",)).verdict == "inconclusive"
    partly = check("neg", "neg", layouts=("broadcast", "stepped"))
    assert partly.verdict == "passed" and "broadcast" in said(partly)


def test_a_case_whose_values_cannot_be_compared_is_skipped(tmp_path):
    (tmp_path / "k.toml").write_text(
        f'format = 1\n[[case]]\nname = "a"\nrun = "rand_like(ones(3))"\nkernel = "{KERNELS}:zeros"\n'
        'like = "rand_like"\narrays = "numpy"\n'
    )
    (case,) = opscope("replay", str(tmp_path / "k.toml"), "--run-kernels", "--json").json["cases"]
    assert case["status"] == "skipped" and "not compared" in case["reason"]


@pytest.mark.parametrize("like", ["layer_norm", "bmm", "eye"])
def test_dims_that_a_sample_fixes_are_varied(check, like):
    (finding,) = check(f"{like}_of_32", like).findings
    assert "33" in finding.program


def test_no_sample_keeps_a_fixed_dim():
    samples = (
        x
        for name, op in OPS.items()
        if op.samples
        for x in describe_op(name if name in SPELLINGS else f"{name}_").samples
    )
    words = {sample.word_at(axis) for sample in samples for axis in sample.axes}
    assert {word for word in words if word.isdigit()} == {"0", "1"}


def test_large_results_may_cancel_at_their_own_scale(check):
    assert check("large_silu_by_tanh", reference="large_silu").verdict == "passed"


def test_a_kernel_that_waits_is_spared_large_sizes(check):
    report = check("sleeping_for_each_element", "neg", timeout=2)
    assert report.verdict == "passed" and "too slow for their size" in said(report)


def test_small_results_are_held_to_their_own_scale(check):
    assert check("times_zero", reference="small", dtypes=("float16",), budget=0).verdict == "failed"


@pytest.mark.parametrize(
    ("kernel", "reference"),
    [
        ("row_means", "row_sums"),
        ("doubled_positives", "positives"),
        ("neg", "row_sums"),
        ("in_long_double", "neg"),
    ],
)
def test_odd_results_are_findings(check, kernel, reference):
    assert check(kernel, reference=reference, budget=0.2).verdict == "failed"


@pytest.mark.parametrize("kernel", ["fork_returning", "fork_waiting", "fork_exiting"])
def test_a_kernel_may_fork(check, kernel):
    assert check(kernel, "neg").verdict == "passed"


def test_a_stall_that_does_not_repeat_is_only_noted(tmp_path, monkeypatch):
    monkeypatch.setenv("STALL_MARK", str(tmp_path / "mark"))
    report = check_kernel(Request(f"{KERNELS}:stalling_once", "neg", "numpy", timeout=0.5, **QUICK))
    assert report.verdict == "passed" and "1 call timed out" in said(report)


def test_time_without_a_cpu_is_not_the_kernels(check):
    report = check("kept_off_the_cpu", "neg", timeout=0.5, budget=0)
    assert not report.findings and "timed out" not in said(report)


@needs_torch
def test_importing_torch_is_not_the_kernels_time(tmp_path):
    (tmp_path / "k.py").write_text("def k(x):\n    return torch.neg(x)\n")
    report = check_kernel(Request(f"{tmp_path}/k.py:k", "neg", timeout=0.3, **QUICK))
    assert causes(report) == ["raises"] and "NameError" in report.findings[0].evidence


TORCH_KERNELS = """
import numpy as np
import torch

def python_guard(x):
    torch._check(x.is_contiguous(), lambda: "no, thanks")
    return -x

def _failing_in(file):  # as PyTorch words a TORCH_CHECK
    raise OSError(f"no, thanks\\nException raised from f at {file}:4 (most recent call first):\\n")

def cpp_guard(x):
    return -x if x.is_contiguous() else _failing_in("csrc/mine.cpp")

def tripping_aten(x):
    return -x.view(-1).view(x.shape)

def padding_the_tail(x):
    if x.shape[-1] < 9:
        return -x
    return torch.empty_like(x).copy_(torch.nn.functional.pad(-x, (0, -x.shape[-1] % 8)))

def padding_the_tail_in_half(x):
    return padding_the_tail(x) if x.dtype == torch.float16 else -x

def lacking_half(x):
    return -x if x.dtype != torch.float16 else torch.linalg.inv(x[:1, :1])

def _dense(x):
    return x if x.shape[-1] < 9 else x.contiguous()

def with_a_helper(x):
    return _dense(x) * np.float32(-1)

def annotated(x: torch.Tensor):
    return x * np.float32(-1)

def picky(x):
    assert x.ndim and x.shape[-1] % 16 == 0
    return x.neg() * np.float32(1)

def neutral(x):
    return x * np.float32(-1)

def reference(x):
    return torch.neg(x)
"""


@pytest.fixture(scope="module")
def check_torch(tmp_path_factory):
    path = tmp_path_factory.mktemp("kernels") / "k.py"
    path.write_text(TORCH_KERNELS)
    with KernelProcess(preload_torch=True) as process:

        def run(kernel, reference=None, **options):
            request = Request(f"{path}:{kernel}", "neg", None, reference and f"{path}:{reference}", **QUICK)
            return check_kernel(request._replace(layouts=("transposed",), **options), process=process)

        yield run


@needs_torch
@pytest.mark.parametrize(
    ("kernel", "found"), [("python_guard", []), ("cpp_guard", []), ("tripping_aten", ["raises"])]
)
def test_a_guard_is_a_refusal(check_torch, kernel, found):
    report = check_torch(kernel)
    assert causes(report) == found
    assert found or report.unsupported[0].message.endswith("no, thanks")


@needs_torch
@pytest.mark.parametrize(
    ("kernel", "found"),
    [("padding_the_tail", ["raises"]), ("padding_the_tail_in_half", ["raises"]), ("lacking_half", [])],
)
def test_sizes_that_clash_inside_pytorch_are_no_refusal(check_torch, kernel, found):
    report = check_torch(kernel, dtypes=("float32", "float16"))
    assert causes(report) == found
    assert "must match" in report.findings[0].evidence if found else report.unsupported


def test_sizes_that_clash_inside_numpy_are_no_refusal(check):
    assert causes(check("stacking_blocks", "neg")) == ["raises"]


def test_the_headline_counts_refusals():
    arguments = ("check", f"{KERNELS}:neg_of_floats", "--like", "neg", "--dtypes", "float32,int32")
    done, fates = opscope(*arguments), opscope(*arguments, "--json").json["coverage"]["probes"]
    text = " ".join(done.out.split())
    assert done.status == 0 and "✓ No findings in what was tested" in text
    assert fates["refused"] and f"the kernel refused {fates['refused']} more" in text


@needs_torch
@pytest.mark.parametrize(
    ("kernel", "reference"),
    [("with_a_helper", None), ("annotated", None), ("picky", None), ("neutral", "reference")],
)
def test_a_torch_kernel_gets_tensors(check_torch, kernel, reference):
    report = check_torch(kernel, reference)
    assert (report.request.arrays, report.verdict) == ("torch", "passed")
