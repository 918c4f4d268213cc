"""Small faults are caught at every scale, and the unchanged op raises no alarm."""

from pathlib import Path

import pytest

from opscope.workbench.diagnose.checking import check_kernel
from opscope.workbench.diagnose.process import KernelProcess
from opscope.workbench.diagnose.report import Request
from tests.support.faults import FAULTS, OPS, SCALES

# The scale is inside the functions, since a check chooses their inputs.
MODULE = """
import sys
sys.path.append({root!r})
import numpy as np
from tests.support.faults import FAULTS, OPS

def scaled(op):
    def kernel(a, b):
        assert a.ndim == 2 and a.shape == b.shape and a.size < 5000
        assert {name!r} != "matmul" or len(a) == len(a.T)
        return op(a, b) * a.dtype.type({scale})
    return kernel

right, relative = OPS[{name!r}]
reference = unchanged = scaled(right)
for fault, plant in FAULTS.items():
    globals()[fault.replace(" ", "_")] = scaled(plant(right, relative))
"""


@pytest.fixture(scope="module")
def process():
    with KernelProcess(preload_torch=False) as shared:
        yield shared


@pytest.mark.parametrize("scale", SCALES)
@pytest.mark.parametrize("name", OPS)
def test_planted_faults(name, scale, process, tmp_path):
    path = tmp_path / "planted.py"
    path.write_text(MODULE.format(root=str(Path(__file__).parents[3]), name=name, scale=scale))

    def findings(kernel, budget):
        functions = (f"{path}:{kernel.replace(' ', '_')}", None, "numpy", f"{path}:reference")
        request = Request(*functions, dtypes=("float32",), layouts=("contiguous",), budget=budget)
        return check_kernel(request, process=process).findings

    assert findings("unchanged", budget=600) == []
    assert [fault for fault in FAULTS if not findings(fault, budget=0)] == []  # by the first probe
