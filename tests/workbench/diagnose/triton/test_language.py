"""Correct kernels give right results, and are accused of nothing. The interpreter takes over its process."""

import ast
import json
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import pytest

pytestmark = pytest.mark.skipif(not (find_spec("triton") and find_spec("torch")), reason="needs Triton")

ROOT = Path(__file__).parents[4]
KERNELS = ast.parse((ROOT / "tests/support/triton_kernels.py").read_text())
NAMES = [
    node.name
    for node in KERNELS.body
    if any(ast.unparse(x).startswith(("pair(", "one_block(")) for x in getattr(node, "decorator_list", ()))
]
RUN_ALL = """
import json
from opscope.workbench.diagnose.triton import hooks
hooks.interpret_once_imported()
import torch
from tests.support.triton_kernels import PAIRS

torch.manual_seed(0)
troubles = {}
for name, pair in PAIRS.items():
    inputs = [torch.randn(shape, dtype=pair.dtype) for shape in pair.shapes]
    try:
        expected = pair.reference(*(x.double() for x in inputs))
        torch.testing.assert_close(pair.kernel(*inputs).double(), expected, rtol=pair.error, atol=pair.error)
        troubles[name] = []
    except Exception as error:
        troubles[name] = [repr(error)]
    seen = hooks.end_call()
    troubles[name] += [fault.sentence for fault in seen.faults] + ["no launch"] * (not seen.kernels)
print(json.dumps(troubles))
"""


@pytest.fixture(scope="module")
def troubles():
    done = subprocess.run([sys.executable, "-c", RUN_ALL], cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


@pytest.mark.parametrize("name", NAMES)
def test_a_correct_kernel(troubles, name):
    assert troubles[name] == []
