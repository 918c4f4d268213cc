"""Random shapes and strides through the simulator, which checks every access and every barrier."""

import mmap

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from opscope.engine.backends import cuda
from opscope.engine.core.device import CUDA, CUDA_SIM
from tests.support import cuda_cases as cases
from tests.support.array_strategies import products, shapes, views

SHAPES = shapes([17, 3, 32, 1, 2, 4, 8, 33, 70, 300], most_elements=3000)


@settings(max_examples=60)
@given(SHAPES, st.sampled_from(["int8", "float16", "float32", "int64", "complex64"]), st.data())
def test_pointwise(shape, dtype, data):
    a, b = data.draw(views(shape, dtype)), data.draw(views(shape, dtype, broadcasts=True))
    cases.multiply_add(a, b, None, cases.data(shape, dtype)).check(CUDA_SIM)


@settings(max_examples=60)
@given(SHAPES, st.sampled_from(["sum", "max", "argmin"]), st.sampled_from(["i1", "i4", "i8"]), st.data())
def test_reductions(shape, combine, dtype, data):
    count = {"min_size": 1, "max_size": 1} if combine == "argmin" else {}
    axes = data.draw(st.sets(st.sampled_from(range(len(shape))), **count))
    cases.reduction(data.draw(views(shape, dtype)), tuple(sorted(axes)), None, combine).check(CUDA_SIM)


@settings(max_examples=40)
@given(SHAPES, st.sampled_from(["cumsum", "softmax", "log_softmax"]), st.booleans(), st.data())
def test_lines(shape, kind, overwrite, data):
    x = data.draw(views(shape, "int32" if kind == "cumsum" else "float32"))
    cases.line(x, kind, None, overwrite=overwrite).check(CUDA_SIM)


@settings(max_examples=30)
@given(products("int32", 0))
def test_tiled_products(case):
    case.check(CUDA_SIM)


def test_cublas_transposes_leading_dimensions_and_copies(fake_gpu):
    calls = set()

    @settings(max_examples=150)
    @given(products("float32", 1e-4))
    def check(case):
        case.check(CUDA)
        facts = dict(cuda.schedule(case.job, CUDA).facts)
        copied = facts["copies"].split(":")[0].split(", ")
        calls.update([facts["call"].split(", ")[1], facts["order"][:5], *copied])

    check()
    assert calls == {"NN", "NT", "TN", "TT", "out =", "out.T", "none", "out", "a", "b"}


def test_a_float32_sum_is_as_accurate_as_a_pairwise_one():
    x = np.full(200_000, 0.1, "float32")
    cases.reduction(x, (0,), None, tolerance=4e-7).check(CUDA_SIM)


def test_softmax_special_values():
    x = np.array(
        [[0, -np.inf, 1], [np.inf, 0, 1], [-np.inf] * 3, [np.nan, 0, 1], [1e38, -1e38, 0]], "float32"
    )
    with np.errstate(invalid="ignore"):
        for kind in ("softmax", "log_softmax"):
            cases.line(x, kind, None).check(CUDA_SIM)


def test_offsets_beyond_32_bits():
    """Only the pages that are touched take any memory."""
    try:
        block = mmap.mmap(-1, 5 * 2**30, flags=mmap.MAP_PRIVATE | getattr(mmap, "MAP_NORESERVE", 0x4000))
    except OSError:
        pytest.skip("cannot reserve 5 GiB of address space")
    x = np.frombuffer(block, "int32").reshape(5, -1)[:, :8]
    x[...] = cases.data((5, 8), "int32")
    for case in (
        cases.multiply_add(x, x[::-1], None),
        cases.reduction(x, (0,), None),
        cases.line(x.T, "cumsum", None),
    ):
        cuda.prepare(case.job, CUDA_SIM)(*(array.ctypes.data for array in case.operands), *case.scalars)
        np.testing.assert_array_equal(case.operands[0], case.expected[0])
