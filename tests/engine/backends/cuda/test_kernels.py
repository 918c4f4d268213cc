"""Each family of kernels: simulated, then compiled for sm_90, run as PTX, and inspected."""

import re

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


@needs_extra
@pytest.mark.parametrize(
    ("name", "instructions"),
    [
        ("contiguous-float32", {"LDG.E.128": 4, "STG.E.128": 2}),
        ("contiguous-int8", {"LDG.E.128": 2, "STG.E.128": 1}),
        ("transposed-float32", {"LDG.E": 8, "STS": 4, "BAR.SYNC": 1, "LDS": 4, "STG.E": 4}),
    ],
)
def test_machine_code(name, instructions):
    sass = cuda.code(CASES[name]().job, "sass")
    assert {text: sass.count(f" {text}") for text in instructions} == instructions
    assert int(re.match(r"// sm_90: .*?(\d+) registers", sass)[1]) <= 32  # the most that leaves an SM full
