import itertools

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from opscope.engine.backends import cpu
from opscope.engine.backends.cpu.machine import processor
from opscope.engine.backends.cpu.product import blas
from opscope.engine.backends.jobs import ProductJob
from opscope.engine.core.device import CPU
from opscope.engine.core.dtypes import bfloat16, complex64, complex128, float16, float32, float64, int8, int64
from tests.support.array_jobs import dtype_of, launch, poisoned, sample, widened
from tests.support.threads import thread_count

TOLERANCES = {
    float32: 1e-5,
    complex64: 1e-5,
    float64: 1e-13,
    complex128: 1e-13,
    float16: 6e-4,
    bfloat16: 4e-3,
}
SIZES = [(1, 5, 7, 3), (3, 6, 1, 4), (2, 1, 6, 5), (2, 1, 1, 9), (1, 4, 5, 1), (1, 1, 1, 1)]


def laid_out(values, layout):
    """The values in a batch of matrices with that layout; an expanded one repeats some."""
    batch, rows, columns = values.shape
    if layout == "expanded":
        return np.broadcast_to(values[:1, :1], values.shape)
    array = {
        "rows": lambda: np.empty_like(values),
        "columns": lambda: np.empty((batch, columns, rows + 2), values.dtype)[..., :rows].swapaxes(1, 2),
        "gaps": lambda: np.empty((batch, rows, 3 * columns), values.dtype)[..., ::3],
    }[layout]()
    array[...] = values
    return array


def job_of(out, a, b, reads_out=False):
    strides = (tuple(stride // x.itemsize for stride in x.strides) for x in (out, a, b))
    return ProductJob(dtype_of(out), *out.shape, a.shape[2], *strides, reads_out)


def check(dtype, size, layouts, alpha, beta):
    batch, m, n, k = size
    start = sample((batch, m, n), dtype, 1) if beta else poisoned((batch, m, n), dtype)
    values = (start, sample((batch, m, k), dtype, 2), sample((batch, k, n), dtype, 3))
    out, a, b = map(laid_out, values, layouts)
    expected = alpha * (widened(a) @ widened(b)) + (beta * widened(start) if beta else 0)
    launch(job_of(out, a, b, bool(beta)), out, a, b, alpha, beta)
    if dtype.is_integer:
        assert_array_equal(out, expected.astype(dtype.numpy))
    else:
        floor = TOLERANCES[dtype.opmath] * k**0.5  # the half types may lose only their final rounding
        assert_allclose(widened(out), expected, TOLERANCES[dtype], floor, err_msg=f"{size} {layouts}")


@pytest.mark.parametrize("dtype", [*TOLERANCES, int8, int64], ids=str)
@pytest.mark.parametrize("beta", [0, -2])
def test_every_layout(dtype, beta):
    alpha = 3 - 1j if dtype.is_complex else 3
    writable = ("rows", "columns", "gaps")
    for size in SIZES:
        for layouts in itertools.product(writable, *[(*writable, "expanded")] * 2):
            check(dtype, size, layouts, alpha, beta)


@pytest.mark.parametrize("dtype", [float32, float16, int64], ids=str)
@pytest.mark.parametrize(
    "size", [(1, 70, 90, 301), (1, 1, 900, 701), (1, 1, 1, 70_001), (2000, 3, 4, 5), (9, 70, 65, 66)]
)
def test_sizes_that_reach_vectors_and_threads(dtype, size):
    for layout in ("rows", "columns"):
        check(dtype, size, ("rows", "rows", layout), 1, 0)


@pytest.mark.parametrize(
    "size", [(2, 131, 70, 40), (1, 70, 131, 40), (1, 901, 1, 300), (2, 1, 901, 300), (1, 9, 9, 5000)]
)
def test_slabs_on_three_threads(size):
    with thread_count(3):
        for layouts in itertools.product(("rows", "columns", "gaps"), *[("rows", "columns")] * 2):
            check(complex64, size, layouts, 2j, 0.5)
        assert ("inside BLAS" in facts_of(("rows",) * 3, size=size)["threads"]) == (size[1] == 9)


@pytest.mark.parametrize(
    ("dtype", "size"),
    [(bfloat16, (2, 131, 131, 515)), (float32, (3, 70, 70, 301)), (float64, (120, 17, 17, 9))],
)
def test_panels_with_ragged_edges(dtype, size):
    if not processor().has("avx512bf16" if dtype is bfloat16 else "fma"):
        pytest.skip("this processor leaves these products to BLAS")
    assert "registers" in facts_of(("rows",) * 3, dtype, size)["routine"]
    for layouts in [("rows",) * 3, ("columns", "rows", "rows"), ("rows", "columns", "columns")]:
        check(dtype, size, layouts, 1, 0)
    check(dtype, size, ("gaps", "expanded", "gaps"), 3, -2)


@pytest.mark.parametrize("dtype", [float32, float64], ids=str)
def test_one_mid_sized_matrix_goes_to_the_panels(dtype):
    if not processor().has("avx512f"):
        pytest.skip("this processor leaves these products to BLAS")
    size = (1, 131, 70, 301)
    assert "registers" in facts_of(("rows",) * 3, dtype, size)["routine"]
    assert "gemm" in facts_of(("rows", "columns", "rows"), dtype, (1, 131, 70, 1000))["routine"]
    for layouts in itertools.product(("rows", "columns", "gaps"), repeat=3):
        check(dtype, size, layouts, 3, -2)


@pytest.mark.parametrize(("dtype", "k"), [(float32, 255), (float32, 256), (float64, 301)], ids=str)
@pytest.mark.parametrize("beta", [0, -2])
def test_a_matrix_in_the_cache_times_a_vector(dtype, k, beta):
    for size, layouts in [
        ((1, 203, 1, k), ("gaps", "rows", "rows")),
        ((1, 1, 41, k), ("rows", "rows", "columns")),
    ]:
        assert "dot product" in facts_of(layouts, dtype, size)["routine"]
        check(dtype, size, layouts, 3, beta)


def test_the_missing_partner_of_an_odd_term_is_never_read():
    a, b = (np.full(shape, np.nan, bfloat16.numpy) for shape in ((1, 401, 6), (1, 6, 401)))
    a, b, out = a[:, :, :5], b[:, :5], poisoned((1, 401, 401), bfloat16)
    a[...], b[...] = 2, 3
    launch(job_of(out, a, b), out, a, b, 1, 0)
    assert_array_equal(widened(out), 30)


def facts_of(layouts, dtype=float32, size=(1, 5, 7, 3)):
    batch, m, n, k = size
    shapes = ((batch, m, n), (batch, m, k), (batch, k, n))
    schedule = cpu.schedule(job_of(*map(laid_out, (sample(shape, dtype) for shape in shapes), layouts)), CPU)
    return dict(schedule.facts)


def test_transposed_and_padded_matrices_are_not_copied():
    facts = facts_of(("rows", "columns", "rows"))
    assert facts["routine"] == "sgemm with m=7, n=5, k=3"
    assert facts["a.T"] == "no copy; BLAS reads it transposed, with a leading dimension of 7 elements"
    assert facts["b.T"] == "no copy; BLAS reads it untransposed, with a leading dimension of 7 elements"


def test_a_strided_vector_is_not_copied():
    facts = facts_of(("gaps", "rows", "gaps"), complex128, (1, 5, 1, 3))
    assert facts["routine"].startswith("zgemv")
    assert facts["b"] == facts["out"] == "no copy; a vector with increment 3"


def test_the_schedule_says_why_it_copies_or_avoids_blas():
    assert "copied, since BLAS needs one stride of 1" in facts_of(("rows", "gaps", "rows"))["a.T"]
    assert "widened to float32" in facts_of(("rows",) * 3, float16)["out.T"]
    assert "BLAS has no int8" in facts_of(("rows",) * 3, int8)["routine"]


def test_a_side_too_long_for_blas_gets_a_generated_kernel():
    job = ProductJob(float32, 1, 1, 1, 2**31, (0, 0, 0), (0, 0, 1), (0, 1, 0), False)
    assert cpu.schedule(job, CPU).kernel == "generated product"


def test_blas_follows_the_thread_count():
    for count in (1, 2):
        with thread_count(count):
            check(float32, SIZES[0], ("rows",) * 3, 1, 0)
            assert blas._libraries()
            assert all(library.num_threads == min(count, most) for library, most in blas._libraries())


@pytest.mark.parametrize("size", [(1, 8192, 8192, 256), (1, 8, 8, 10**6), (900, 600, 600, 600)])
def test_no_more_threads_enter_blas_than_it_was_built_for(size):
    _, m, n, k = size
    job = ProductJob(float32, *size, (m * n, n, 1), (m * k, k, 1), (k * n, n, 1), False)
    with thread_count(200):
        schedule = cpu.schedule(job, CPU)
    assert schedule.kernel.startswith("BLAS")
    assert 1 < schedule.workers <= 64
