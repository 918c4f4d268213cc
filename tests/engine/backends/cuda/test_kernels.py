"""Each family of kernels: simulated, then compiled for sm_90, run as PTX, and inspected."""

import re
from itertools import groupby

import pytest

from opscope.engine.backends import cuda
from opscope.engine.core.device import CUDA, CUDA_SIM
from tests.support.cuda_cases import CASES
from tests.support.fake_gpu import assert_lean, needs_extra

# Compiling costs up to a second, so these are only the paths that test_ops misses. tests/gpu runs them all.
COMPILED = [
    *(f"contiguous-{dtype}" for dtype in ("int8", "float16", "float32", "complex64")),
    *("misaligned", "strided", "mixed-sizes", "transposed-float32"),
    *("sum-all", "sum-64-bit", "cumsum-parts"),
    *("product-int16", "product-bfloat16", "product-complex128"),
]


@pytest.mark.parametrize("name", CASES)
def test_simulated(name):
    case = CASES[name]()
    assert cuda.schedule(case.job, CUDA).kernel == case.kernel
    case.check(CUDA_SIM)


@pytest.mark.parametrize("name", COMPILED)
def test_compiled_and_launched(name, fake_gpu):
    CASES[name]().check(CUDA)
    assert fake_gpu.named("cuLaunchKernel") or fake_gpu.named("gemm_strided_batched_ex")


@needs_extra
@pytest.mark.parametrize("name", [name for name in COMPILED if CASES[name]().kernel != "cuBLAS"])
def test_compiled_code(name):
    job = CASES[name]().job
    assert_lean(job)
    assert ".f64" not in cuda.code(job, "ptx")


def machine_code(name):
    sass = cuda.code(CASES[name]().job, "sass")
    assert int(re.match(r"// sm_90: .*?(\d+) registers", sass)[1]) <= 32  # the most that leaves an SM full
    return re.findall(r" ((?:LDG|STG|LDS|STS|BAR)[\w.]*)", sass)


@needs_extra
@pytest.mark.parametrize("name", ["contiguous-float32", "contiguous-int8"])
def test_contiguous_code_issues_all_of_its_128_bit_loads_before_a_128_bit_store(name):
    wide = [instruction[:3] for instruction in machine_code(name) if ".128" in instruction]
    assert [kind for kind, _ in groupby(wide)] == ["LDG", "STG"]


@needs_extra
def test_a_transposed_input_passes_through_shared_memory_with_one_barrier():
    kinds = [instruction[:3] for instruction in machine_code("transposed-float32")]
    before, after = kinds[: kinds.index("BAR")], kinds[kinds.index("BAR") + 1 :]
    assert {"LDG", "STS"} == set(before) and {"LDS", "STG"} <= set(after) <= {"LDG", "LDS", "STG"}
