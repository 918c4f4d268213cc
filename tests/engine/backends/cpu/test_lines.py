import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from opscope.engine.backends import cpu
from opscope.engine.backends.jobs import LineJob
from opscope.engine.core.device import CPU
from opscope.engine.core.dtypes import complex128, float16, float32, float64, int8, int64
from opscope.engine.scalar.expression import argument, flatten
from tests.support.array_jobs import dtype_of, launch, nest_of, poisoned, sample, widened
from tests.support.threads import thread_count

# A shape, the dim of the lines, and the kernel that they should get.
LAYOUTS = {
    "small": ((4, 6, 5), 1, "along lines"),
    "inner": ((23, 1101), 1, "along lines"),
    "outer": ((21, 1101), 0, "across lines"),
    "middle": ((3, 50, 70), 1, "across lines"),
    "short": ((1101, 3), 1, "short lines"),
}
layouts = pytest.mark.parametrize("layout", LAYOUTS)
softmaxes = pytest.mark.parametrize("kind", ["softmax", "log_softmax"])


def job_of(kind, out, x, dim, accumulator):
    load = flatten("load", [argument(0, dtype_of(x)).to(accumulator)])
    store = flatten("store", [argument(0, accumulator).to(dtype_of(out))])
    return LineJob(
        nest_of([np.moveaxis(out, dim, 0)], [np.moveaxis(x, dim, 0)]), kind, accumulator, load, store
    )


def run(kind, x, dim, accumulator, out=None):
    out = poisoned(x.shape, dtype_of(x)) if out is None else out
    launch(job_of(kind, out, x, dim, accumulator), out, x)
    return out


def expected_softmax(kind, x, dim):
    with np.errstate(all="ignore"):
        shifted = widened(x) - widened(x).max(dim, keepdims=True)
        logs = shifted - np.log(np.exp(shifted).sum(dim, keepdims=True))
    return np.exp(logs) if kind == "softmax" else logs


@layouts
@pytest.mark.parametrize(
    ("dtype", "accumulator", "result"),
    [(float32, float64, float32), (int8, int64, int64), (complex128,) * 3],
    ids=["float32", "int8", "complex128"],
)
def test_cumsum(layout, dtype, accumulator, result):
    shape, dim, _ = LAYOUTS[layout]
    x = sample(shape, dtype)
    out = run("cumsum", x, dim, accumulator, poisoned(shape, result))
    assert_array_equal(out, widened(x).cumsum(dim).astype(result.numpy))


@layouts
@softmaxes
@pytest.mark.parametrize(("dtype", "tolerance"), [(float32, 1e-6), (float16, 1e-3)], ids=str)
def test_softmax_with_special_values(layout, kind, dtype, tolerance):
    shape, dim, _ = LAYOUTS[layout]
    x = sample(shape, dtype)
    lines = np.moveaxis(x, dim, -1)
    for number, special in enumerate([np.nan, -np.nan, np.inf, -np.inf]):
        lines[..., number, 1] = special
    lines[..., -1, :] = -np.inf
    lines[..., -2, :] -= 1000
    floor = 3e-7 if kind == "log_softmax" else tolerance / 1000  # a sum near 1 is rounded before its log
    assert_allclose(run(kind, x, dim, float32), expected_softmax(kind, x, dim), tolerance, floor)


@softmaxes
@pytest.mark.parametrize("dim", [0, 1])
def test_strided_float64_softmax(kind, dim):
    x = sample((60, 700), float64)[::2, ::7]
    assert_allclose(run(kind, x, dim, float64), expected_softmax(kind, x, dim), 1e-14)


def test_a_long_softmax_does_not_drift():
    x = np.zeros(1_000_000, np.float32)
    x[0] = 1
    assert_allclose(run("softmax", x, 0, float32), expected_softmax("softmax", x, 0), 1e-6)


@layouts
@pytest.mark.parametrize(("kind", "accumulator"), [("cumsum", float64), ("softmax", float32)], ids=str)
def test_in_place_on_more_threads_gives_the_same_bits(layout, kind, accumulator):
    shape, dim, _ = LAYOUTS[layout]
    x = sample(shape, float32)
    with thread_count(1):
        apart = run(kind, x, dim, accumulator)
    with thread_count(3):
        assert_array_equal(run(kind, x, dim, accumulator, out=x), apart)


@layouts
def test_the_schedule(layout):
    shape, dim, kernel = LAYOUTS[layout]
    x = sample(shape, float32)
    job = job_of("softmax", x, x, dim, float32)
    schedule = cpu.schedule(job, CPU)
    assert schedule.kernel == kernel
    assert schedule.worker_of(tuple(size - 1 for size in job.nest.shape)) == schedule.workers - 1
