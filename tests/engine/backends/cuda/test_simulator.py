"""The simulator finds planted faults, and agrees with numba's own."""

import re
from dataclasses import replace

import numpy as np
import pytest

from opscope.engine.backends import cuda
from opscope.engine.backends.cuda import launching, simulator
from opscope.engine.backends.cuda.planning import program_for
from opscope.engine.backends.cuda.program import ENTRY
from opscope.engine.backends.cuda.simulator import builtins
from opscope.engine.backends.cuda.simulator.memory import GlobalMemory
from opscope.engine.core.device import CUDA_SIM
from opscope.engine.core.errors import OpError
from tests.support import cuda_cases as cases
from tests.support.fake_gpu import needs_extra


def run_edited(name, pattern, replacement):
    case = cases.CASES[name]()
    step = next(iter(program_for(case.job).steps()))
    source, edits = re.subn(pattern, replacement, step.kernel.source, count=1)
    assert edits
    step = replace(step, kernel=step.kernel._replace(source=source))
    addresses = [array.ctypes.data for array in case.operands]
    simulator.bind(step, launching.spans(case.job))(addresses, case.scalars)


BARRIER, LOOP_BARRIER = (rf"(?m)^( {{{depth}}})(cuda.syncthreads\(\))" for depth in (4, 8))
INPUT_THEN_OUTPUT = r"(?s)(load_float32_x4\((\w+).*?store_float32_x4\()\w+"


@pytest.mark.parametrize(
    ("name", "old", "new", "complaint"),
    [
        ("contiguous-float32", r"load_float32\(", r"\g<0>4 + ", "load of float32 is outside"),
        ("contiguous-float32", r"load_float32_x4\(", r"\g<0>4 + ", "misaligned"),
        ("contiguous-float32", INPUT_THEN_OUTPUT, r"\1\2", "store of float32 is outside"),
        ("transposed-float32", BARRIER, "", "read before it is written"),
        ("transposed-float32", BARRIER, r"\1if cuda.threadIdx.x: \2", "read before|same barrier"),
        ("transposed-float32", r"\[.*\] =", "[0] =", "races with thread"),
        ("sum-inner", LOOP_BARRIER, "", "races"),
        ("sum-inner", BARRIER, r"\1if cuda.threadIdx.x: \2", "read before|same barrier"),
        ("sum-inner", BARRIER, r"\1if cuda.threadIdx.x == 3: return\n\1\2", "same barrier"),
    ],
)
def test_a_planted_fault_is_reported(name, old, new, complaint):
    with pytest.raises(OpError, match=rf"block \d+, thread \d+: .*({complaint})"):
        run_edited(name, old, new)


def test_a_size_that_would_take_minutes_is_refused():
    x = np.broadcast_to(np.float32(1), (10**4, 10**4))
    job = replace(cases.CASES["bias"]().job, nest=cases.nest_of([x], [x, x]))
    with pytest.raises(OpError, match="100,000,000 steps would take too long") as caught:
        cuda.prepare(job, CUDA_SIM)
    assert caught.value.kind == "limit"


@needs_extra
@pytest.mark.parametrize(
    "case",
    [
        cases.contiguous("float32", 21),
        cases.reduction(cases.data((2, 13), "int32"), (1,), None),
        cases.line(cases.data((2, 7), "int32"), "cumsum", None),
        cases.product(*(cases.data((1, 2, 2), "int32", seed) for seed in range(3))),
    ],
)
def test_the_source_also_runs_in_the_simulator_of_numba(case):
    from numba import cuda as numba_cuda
    from numba.cuda.simulator.kernel import FakeCUDAKernel

    (step,) = program_for(case.job).steps()
    addresses = [array.ctypes.data for array in case.operands]
    names = builtins.namespace(step.kernel, GlobalMemory(addresses, launching.spans(case.job)))
    exec(step.kernel.source, names := names | {"cuda": numba_cuda})
    numpy_errors = np.errstate(all="ignore")(names[ENTRY])  # each thread has its own

    def entry(*arguments):
        names["cuda"] = numba_cuda.simulator.kernel._get_kernel_context()
        numpy_errors(*arguments)

    FakeCUDAKernel(entry, device=False)[step.blocks, step.threads](
        *builtins.arguments(step, addresses, case.scalars)
    )
    np.testing.assert_array_equal(case.operands[0], case.expected[0])
