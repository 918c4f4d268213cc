"""Small faults are caught at every scale, and the unchanged op raises no alarm."""

from itertools import cycle
from pathlib import Path

import pytest

from opscope.workbench.diagnose import checking
from opscope.workbench.diagnose.process import KernelProcess
from opscope.workbench.diagnose.report import Request
from tests.support.faults import FAULTS, OPS, SCALES

HALF_SCALE = 1e-2
IN_FULL = set(zip(cycle(OPS), (*SCALES, HALF_SCALE)))  # all probes for each op and scale, not for each pair

# This scale is that of the results. A check chooses the inputs, and their scales, itself.
MODULE = """
import sys
sys.path.append({root!r})
import numpy as np
from tests.support.faults import FAULTS, OPS

def scaled(op):
    def kernel(a, b):
        assert a.ndim == 2 and a.shape == b.shape and a.size < 1500
        assert {name!r} != "matmul" or len(a) == len(a.T)
        return op(a, b) * a.dtype.type({scale})
    return kernel

right, relative = OPS[{name!r}]
reference = unchanged = scaled(right)
for fault, plant in FAULTS.items():
    globals()[fault.replace(" ", "_")] = scaled(plant(right, relative))
"""

FORMULAS = """
import numpy as np
from scipy.special import erf, erfc

def kernel(x):
    assert x.ndim == 2 and x.size < 200
    return ({kernel}).astype(x.dtype)

def reference(x):
    assert x.size < 200
    return ({reference}).astype(x.dtype)
"""


@pytest.fixture(scope="module")
def process():
    with KernelProcess(preload_torch=False) as shared:
        yield shared


@pytest.fixture
def causes(process, tmp_path, monkeypatch):
    """Of the findings on a kernel in `source`, which is held against `like`, or else against `reference`."""
    monkeypatch.setattr(checking, "_SHRINKING_SECONDS", 0)

    def run(source, kernel, like=None, dtype="float32", budget=600):
        path = tmp_path / "planted.py"
        path.write_text(source)
        functions = (f"{path}:{kernel}", like, "numpy", None if like else f"{path}:reference")
        request = Request(*functions, dtypes=(dtype,), layouts=("contiguous",), budget=budget)
        return [finding.cause for finding in checking.check_kernel(request, process=process).findings]

    return run


@pytest.mark.parametrize(("scale", "dtype"), [*((x, "float32") for x in SCALES), (HALF_SCALE, "float16")])
@pytest.mark.parametrize("name", OPS)
def test_planted_faults(name, scale, dtype, causes):
    source = MODULE.format(root=str(Path(__file__).parents[3]), name=name, scale=scale)
    assert causes(source, "unchanged", dtype=dtype, budget=600 if (name, scale) in IN_FULL else 0) == []
    missed = [x for x in FAULTS if not causes(source, x.replace(" ", "_"), dtype=dtype, budget=0)]
    assert missed == []  # by the first probe


def formulas(kernel, reference="x"):
    return FORMULAS.format(kernel=kernel, reference=reference)


@pytest.mark.parametrize(
    ("like", "dtype", "kernel"),
    [
        ("tanh", "float32", "np.where(abs(x) < 1e-4, 0, np.tanh(x))"),
        ("sin", "float32", "np.where(abs(x) < 1e-8, -x, np.sin(x))"),
        ("expm1", "float32", "np.exp(x) - 1"),
        ("expm1", "float16", "np.exp(x) - 1"),
        ("log1p", "float64", "np.log(1 + x)"),
        ("exp", "float16", "np.where(x < -6, 0, np.exp(x))"),
        ("exp", "float32", "np.where(x < -40, 0, np.exp(x))"),
        ("sigmoid", "float32", "np.where(x < -12, 0, 1 / (1 + np.exp(-x)))"),
        ("erfc", "float32", "np.where(x > 3.2, 1e-5, erfc(x))"),
    ],
)
def test_faults_where_results_are_small(like, dtype, kernel, causes):
    assert causes(formulas(kernel), "kernel", like, dtype) == ["special-values"]


@pytest.mark.parametrize(
    ("reference", "kernel", "cause"),
    [
        ("np.expm1(x)", "np.exp(x) - 1", "special-values"),
        ("1 / (1 + np.exp(-x))", "np.where(x < -12, 0, 1 / (1 + np.exp(-x)))", "special-values"),
        ("np.exp(4 * x)", "np.where(x < -2, 0, np.exp(4 * x))", "unexplained"),  # and no coarse arithmetic
    ],
)
def test_such_faults_against_a_reference(reference, kernel, cause, causes):
    assert causes(formulas(kernel, reference), "kernel") == [cause]


@pytest.mark.parametrize("dtype", ["float32", "float16"])
@pytest.mark.parametrize(
    ("like", "reference", "kernel"),
    [
        ("exp", "x", "np.exp(x)"),
        ("sigmoid", "x", "(1 + np.tanh(x / 2)) / 2"),
        ("erfc", "x", "1 - erf(x)"),
        (None, "x / 2 * erfc(-x * 0.5**0.5)", "x / 2 * (1 + erf(x * 0.5**0.5))"),
        (None, "np.cosh(x) ** -2", "1 - np.tanh(x) ** 2"),
        (None, "np.exp(x) - 1", "np.exp(x) - 1"),
    ],
)
def test_sound_formulas_pass_in_their_tails(like, reference, kernel, dtype, causes):
    assert causes(formulas(kernel, reference), "kernel", like, dtype) == []
