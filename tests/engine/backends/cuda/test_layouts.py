"""Random shapes and strides through the simulator, which checks every access and every barrier."""

import mmap

import numpy as np
import pytest

from opscope.engine.backends import cuda
from opscope.engine.core.device import CUDA, CUDA_SIM
from tests.support import cuda_cases as cases
from tests.support.cuda_cases import random_product, scattered


def random_shape(rng, ndim=None):
    while True:
        shape = tuple(map(int, rng.choice([1, 2, 3, 4, 8, 17, 32, 33, 70, 300], ndim or rng.integers(1, 5))))
        if np.prod(shape) < 3000:
            return shape


@pytest.mark.parametrize("seed", range(60))
def test_pointwise(seed):
    rng = np.random.default_rng(seed)
    shape, dtype = random_shape(rng), rng.choice(["int8", "float16", "float32", "int64", "complex64"])
    other = tuple(size if rng.random() < 0.7 else 1 for size in shape)
    a, b, out = scattered(rng, shape, dtype), scattered(rng, other, dtype), cases.data(shape, dtype)
    cases.multiply_add(a, b, None, out).check(CUDA_SIM)


@pytest.mark.parametrize("seed", range(60))
def test_reductions(seed):
    rng = np.random.default_rng(seed)
    shape, combine = random_shape(rng), rng.choice(["sum", "max", "argmin"])
    axes = tuple(axis for axis in range(len(shape)) if rng.random() < 0.5)
    axes = (int(rng.integers(len(shape))),) if combine == "argmin" else axes
    x = scattered(rng, shape, rng.choice(["int8", "int32", "int64"]))
    cases.reduction(x, axes, None, str(combine)).check(CUDA_SIM)


@pytest.mark.parametrize("seed", range(40))
def test_lines(seed):
    rng = np.random.default_rng(seed)
    kind = str(rng.choice(["cumsum", "softmax", "log_softmax"]))
    x = scattered(rng, random_shape(rng), "int32" if kind == "cumsum" else "float32")
    cases.line(x, kind, None, overwrite=seed % 2).check(CUDA_SIM)


@pytest.mark.parametrize("seed", range(30))
def test_tiled_products(seed):
    random_product(seed, "int32", 0).check(CUDA_SIM)


def test_cublas_transposes_leading_dimensions_and_copies(fake_gpu):
    calls = set()
    for seed in range(60):
        case = random_product(seed, "float32", 1e-4)
        case.check(CUDA)
        facts = dict(cuda.schedule(case.job, CUDA).facts)
        calls |= {
            facts["call"].split(", ")[1],
            facts["order"][:5],
            facts["copies"].split(":")[0].split(",")[0],
        }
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
