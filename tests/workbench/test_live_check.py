"""`opscope.check`, on the kinds of function that people have."""

import ctypes
import json
import shutil
import subprocess
import threading
from pathlib import Path

import pytest

import opscope
from opscope.engine.core.errors import OpError

torch = pytest.importorskip("torch")
F = torch.nn.functional
FEW = {"layouts": "stepped,expanded", "sizes": "n <= 16", "timeout": 60}

# The stable headers compile in a second or two, where ATen's take many more.
EXTENSION = """
#include <torch/csrc/stable/library.h>
#include <torch/csrc/stable/tensor.h>

void twice_(torch::stable::Tensor x) {
  auto* data = static_cast<float*>(x.data_ptr());
  for (int64_t k = 0; k < x.numel(); ++k) data[k] *= 2;
}
STABLE_TORCH_LIBRARY(opscope_cpp, m) { m.def("twice_(Tensor(a!) x) -> ()"); }
STABLE_TORCH_LIBRARY_IMPL(opscope_cpp, CPU, m) { m.impl("twice_", TORCH_BOX(&twice_)); }
"""


def example(count=1):
    generator = torch.Generator().manual_seed(0)
    return tuple(torch.randn(4, 8, generator=generator) for _ in range(count))


def titles(report):
    return [finding.title for finding in report.findings]


def exp_with(backward):
    class Exp(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            ctx.save_for_backward(result := x.exp())
            return result

        @staticmethod
        def backward(ctx, grad):
            return backward(grad, *ctx.saved_tensors)

    return Exp


def test_a_cpp_extension(tmp_path):
    if not shutil.which("c++"):
        pytest.skip("there is no C++ compiler")
    home, library = Path(torch.__file__).parent, tmp_path / "twice.so"
    (tmp_path / "twice.cpp").write_text(EXTENSION)
    flags = ["-std=c++20", "-shared", "-fPIC", f"-I{home}/include", f"-L{home}/lib", "-ltorch_cpu"]
    subprocess.run(["c++", tmp_path / "twice.cpp", "-o", library, *flags], check=True)
    torch.ops.load_library(library)
    report = opscope.check(torch.ops.opscope_cpp.twice_, lambda x: x.mul_(2), example=example(), **FEW)
    assert titles(report) == ["output-strides in x"]
    assert str(report).startswith("torch.ops:<opscope_cpp.twice_> against ")


def test_a_custom_op_with_a_wrong_backward():
    @torch.library.custom_op("opscope_test::scaled", mutates_args=())
    def scaled(x: torch.Tensor, weight: torch.Tensor) -> torch.Tensor:
        return x * weight

    scaled.register_autograd(
        lambda ctx, grad: (grad * ctx.saved_tensors[1], grad * ctx.saved_tensors[1]),
        setup_context=lambda ctx, inputs, output: ctx.save_for_backward(*inputs),
    )
    scaled(*example(2))  # its first call imports much, which each copy of this process would do again
    opscope.check(scaled, torch.mul, example=example(2), **FEW).assert_ok()
    report = opscope.check(torch.ops.opscope_test.scaled, torch.mul, example=example(2), grad=True, probes=3)
    assert titles(report) == ["wrong-gradient in weight"]
    with pytest.raises(AssertionError, match=r"(?s)failed.*`weight.grad`.*Smallest case"):
        report.assert_ok()


@pytest.mark.parametrize(
    ("backward", "found"),
    [
        (lambda grad, y: grad * y, []),
        (lambda grad, y: None, ["wrong-gradient in x"]),
        (lambda grad, y: grad.as_strided(y.shape, y.stride()) * y, ["input-strides in grad_output"]),
        (
            lambda grad, y: (grad if grad.is_contiguous() else grad.clone()).mul_(y),
            ["writes-input in grad_output"],
        ),
        (lambda grad, y: y.data.mul_(grad), ["writes-input in saved"]),
    ],
)
def test_an_autograd_function(backward, found):
    report = opscope.check(exp_with(backward), torch.exp, example=example(), grad=True, **FEW)
    assert titles(report) == found
    assert found or (report.verdict, report.to_json()["coverage"]["layouts"]["expanded"]) == ("passed", 5)


def test_modules_share_their_parameters_and_have_their_gradients_checked():
    class Norm(torch.nn.Module):
        def __init__(self, scale):
            super().__init__()
            self.gain, self.scale = torch.nn.Parameter(torch.randn(8)), scale

        def forward(self, x):
            return F.rms_norm(x, (8,), eps=1e-6) * self.scale(self.gain)

    def check(scale):
        return opscope.check(Norm(scale), torch.nn.RMSNorm(8, 1e-6), example=example(), grad=True, **FEW)

    assert "Never varied: dim -1 of `x` (8)" in str(check(lambda gain: gain))
    assert titles(check(lambda gain: 2 * gain - gain.detach())) == ["wrong-gradient in kernel.gain"]


def test_a_crash_is_a_finding_and_the_report_has_every_form():
    report = opscope.check(
        lambda x: ctypes.string_at(0) if len(x) == 5 else -x, lambda x: -x, example=example(), **FEW
    )
    assert titles(report) == ["crash"] and "✗ crash" in str(report)
    assert json.loads(json.dumps(report.to_json()))["verdict"] == "failed"
    assert "&lt;lambda&gt;" in report._repr_html_()


def test_after_cuda_the_functions_are_pickled(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_initialized", lambda: True)
    given = (example()[0].numpy(),)
    assert titles(opscope.check(lambda x: x + 1, lambda x: x, example=given, probes=1)) == ["unexplained"]
    lock = threading.Lock()
    with pytest.raises(OpError, match=r"cannot pickle.*put them in a file"):
        opscope.check(lambda x: lock and x, lambda x: x, example=given)


def test_an_op_may_stand_for_the_reference():
    def add(a, b, *, alpha=1, out):
        return out.copy_(b).mul_(alpha).add_(a)

    options = {"like": "add.out", "dtypes": [torch.float32], "layouts": "contiguous", "sizes": "n <= 8"}
    assert titles(opscope.check(add, **options, also="overlapping")) == ["overlap in out"]


def test_what_is_not_callable_is_refused():
    with pytest.raises(OpError, match="the reference must be callable, unlike this Tensor"):
        opscope.check(torch.neg, torch.ones(2), example=example())
