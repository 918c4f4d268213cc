"""The loops that matter most are vector loops on AVX2 and on AVX-512, whichever this machine has."""

import json
import platform
import re

import pytest

from tests.support.pointwise_jobs import output_of, start_python

AVX2 = "+avx,+avx2,+fma,+f16c"
AVX512 = f"{AVX2},+avx512f,+avx512dq,+avx512bw,+avx512vl,+avx512bf16"
HALF = "x = empty(512, 512, dtype=bfloat16); x @ x"
WIDE = "x = empty(9999, dtype=int64); div(x, x, rounding_mode='trunc')"
# Each program, and an instruction that it must run on whole vectors.
ANYWHERE = {
    "x = empty(99998); x[::2] * x[1::2]": "vmulps",
    "empty(99, 999).flip(1)": r"vperm\w+",
    "gelu(empty(9999))": r"vfmadd\d+ps",
    "sin(empty(9999))": r"vfn?madd\d+ps",
    "empty(99, 200) @ empty(200)": r"vfmadd\d+ps",
    "x = empty(9999, dtype=int32); x // x": "vdivpd",
    "x = empty(64, 64, 64); x @ x": r"vfmadd\d+ps",
}
LISTINGS = """
import json
from opscope.workbench.explain.kernels import listings_of
from opscope.workbench.language import parse, run_program

calls = [run_program(parse(text), "cpu", plan_only=True).calls[-1] for text in {programs}]
print(json.dumps([listings_of(call, "asm")[-1][-1] for call in calls]))
"""


@pytest.mark.skipif(platform.machine() != "x86_64", reason="LLVM is set up for this machine's architecture")
@pytest.mark.parametrize(
    ("name", "features", "register", "wanted"),
    [
        ("znver3", AVX2, "ymm", ANYWHERE),
        ("znver4", AVX512, "zmm", ANYWHERE | {HALF: "vdpbf16ps", WIDE: "vdivpd"}),
        ("icelake-server", AVX512, "zmm", ANYWHERE | {WIDE: "vdivpd"}),
    ],
    ids=["AVX2", "AVX-512 on AMD", "AVX-512 on Intel"],
)
def test_loops_use_the_widest_vectors(name, features, register, wanted):
    code = LISTINGS.format(programs=list(wanted))
    listings = json.loads(output_of(start_python(code, NUMBA_CPU_NAME=name, NUMBA_CPU_FEATURES=features)))
    for (program, instruction), listing in zip(wanted.items(), listings, strict=True):
        assert re.search(rf"{instruction}\s.*%{register}", listing), program
        assert "gather" not in listing, program
        if "sin" in program:  # the float64 that huge angles need is behind a branch
            blocks = re.split(r"^\.LBB.*|^\s+j\w+\s.*", listing, flags=re.M)
            usual = [block for block in blocks if re.search(rf"{instruction}\s.*%{register}", block)]
            assert not any(re.search(r"madd\d+pd", block) for block in usual)
        if "@" in program:  # the sums stay in registers
            assert not re.search(r"%[yz]mm\d+, -?\d*\(%rsp\)", listing), program


@pytest.mark.skipif(platform.machine() != "x86_64", reason="other baselines have FMA")
def test_a_processor_without_fma_still_reduces_angles_exactly():
    code = """
import numpy as np
from opscope import engine
x = np.float32(np.arange(1, 90_000) * np.pi)
print(abs(engine.from_numpy(x).sin().numpy() / np.sin(x.astype(float)) - 1).max())
"""
    assert float(output_of(start_python(code, NUMBA_CPU_NAME="generic"))) < 2**-22
