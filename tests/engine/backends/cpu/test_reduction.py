import itertools
import math
import tracemalloc
from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from opscope.engine.backends import cpu
from opscope.engine.backends.jobs import ArrayRef, ReductionJob
from opscope.engine.core import dtypes
from opscope.engine.core.device import CPU
from opscope.engine.core.dtypes import bool_, complex64, float16, float32, float64, int8, int64
from opscope.engine.scalar import maths
from opscope.engine.scalar.expression import argument, flatten, launch_scalar
from tests.support.array_jobs import dtype_of, launch, nest_of, poisoned, sample, widened
from tests.support.threads import thread_count

# A shape, the view that is taken of it, and the reduced dims.
LAYOUTS = {
    "small": ((3, 5, 7), np.s_[:], (0, 2)),
    "full, in parts": ((100_003,), np.s_[:], (0,)),
    "inner": ((37, 1101), np.s_[:], (1,)),
    "outer": ((45, 1101), np.s_[:], (0,)),
    "outer, in parts": ((1301, 77), np.s_[:], (0,)),
    "three reduced": ((2101, 3), np.s_[:], (1,)),
    "three kept": ((30_001, 3), np.s_[:], (0,)),
    "separate dims": ((61, 3, 35, 39), np.s_[:, :, :, 1:], (0, 2, 3)),
    "separate kept dims": ((3, 5, 600, 130), np.s_[:, 1:], (2,)),
    "strided": ((70, 1400), np.s_[::2, ::7], (1,)),
    "nothing reduced": ((40, 50), np.s_[:], ()),
}


def kept_shape(array, dims):
    return tuple(1 if d in dims else size for d, size in enumerate(array.shape))


def reduction_of(x, dims, combine, accumulator):
    """The job, and the arguments to launch it with."""
    state = [argument(0, accumulator)]
    loaded = [argument(0, dtype_of(x)).to(accumulator)]
    if combine.startswith("arg"):
        state, loaded = [*state, argument(1, int64)], [*loaded, argument(1, int64)]
    outputs = [poisoned(kept_shape(x, dims), value.dtype) for value in state]
    nest, arguments = nest_of(outputs, [x]), [*outputs, x]
    if combine.startswith("arg"):
        strides = [math.prod(x.shape[e] for e in dims if e > d) * (d in dims) for d in range(x.ndim)]
        nest = replace(nest, inputs=(*nest.inputs, ArrayRef(int64, tuple(strides), is_index=True)))
        arguments.append(0)
    reduced = tuple(d in dims for d in range(x.ndim))
    job = ReductionJob(nest, reduced, combine, accumulator, flatten("load", loaded), flatten("finish", state))
    return job, arguments


def reduce(x, dims, combine, accumulator=None):
    job, arguments = reduction_of(x, dims, combine, accumulator or dtype_of(x).opmath)
    launch(job, *arguments)
    return arguments[: len(job.nest.outputs)]


def in_layout(name, dtype):
    shape, view, dims = LAYOUTS[name]
    return sample(shape, dtype)[view], dims


def as_rows(x, dims):
    """One row of reduced elements for each output."""
    moved = np.moveaxis(x, dims, range(-len(dims), 0))
    return moved.reshape(math.prod(kept_shape(x, dims)), -1)


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("dtype", [float32, float16, complex64, int8], ids=str)
def test_sums(layout, dtype):
    x, dims = in_layout(layout, dtype)
    (total,) = reduce(x, dims, "sum", int64 if dtype.is_integer else None)
    error = abs(total - widened(x).sum(dims, keepdims=True))
    assert (error <= (2e-7 * abs(widened(x)).sum(dims, keepdims=True) if dtype.is_inexact else 0)).all()


@pytest.mark.parametrize("layout", ["small", "full, in parts", "outer"])
def test_products(layout):
    x, dims = in_layout(layout, float64)
    x = 1 + x / 100
    assert_allclose(reduce(x, dims, "prod")[0], x.prod(dims, keepdims=True), rtol=1e-11)


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("combine", ["max", "argmin"])
def test_extremes_prefer_nan_and_then_the_first(layout, combine):
    x, dims = in_layout(layout, float32)
    x[...] = np.round(x)  # many ties
    for specials in ([-np.inf, np.inf], [np.nan, -np.nan]):
        x.flat[[x.size // 3, x.size // 2]] = specials
        rows, results = as_rows(x, dims), reduce(x, dims, combine)
        assert_array_equal(results[0].ravel(), rows.max(1) if combine == "max" else rows.min(1))
        if combine == "argmin":
            assert_array_equal(results[1].ravel(), rows.argmin(1))


@pytest.mark.parametrize("dtype", [bool_, dtypes.uint8, int64, float64], ids=str)
@pytest.mark.parametrize("combine", ["min", "argmax"])
def test_extremes_of_other_dtypes(dtype, combine):
    x = sample((9, 5001), dtype)
    x[0], x[1] = dtype.bounds  # the identity itself must be found
    assert_array_equal(reduce(x, (1,), combine)[-1].ravel(), getattr(x, combine)(1))


def test_the_two_zeros_tie_and_the_first_is_given():
    x = np.full(3000, -1, np.float32)
    x[[700, 900]] = -0.0, 0.0
    value, position = reduce(x, (0,), "argmax")
    assert position == 700 and np.signbit(value)


@pytest.mark.parametrize("dim", [0, 1])
def test_several_inputs_scalars_and_outputs(dim):
    x = sample((700, 301), float32)
    top = x.max(dim, keepdims=True)
    total, mean = poisoned(top.shape, float32), poisoned(top.shape, float64)
    load = flatten("load", [maths.exp(argument(0, float32) - argument(1, float32))])
    state = argument(0, float32)
    finish = flatten("finish", [state, state.to(float64) / launch_scalar(0, float64)])
    nest = nest_of([total, mean], [x, top])
    job = ReductionJob(nest, (dim == 0, dim == 1), "sum", float32, load, finish, (float64,))
    launch(job, total, mean, x, top, float(x.shape[dim]))
    terms = np.exp(widened(x) - top)
    assert_allclose(total, terms.sum(dim, keepdims=True), rtol=1e-6)
    assert_allclose(mean, terms.mean(dim, keepdims=True), rtol=1e-6)


@pytest.mark.parametrize("dims", [(1,), (0, 1)])
def test_a_sum_too_large_for_the_cache_is_as_accurate(dims):
    x = np.full((2901, 2903), 0.1, np.float32)
    assert_allclose(reduce(x, dims, "sum")[0], x.sum(dims, np.float64, keepdims=True), rtol=2e-7)


def test_a_large_float64_sum_drifts_little():
    x = np.full(9_000_001, 1e-4)
    assert_allclose(reduce(x, (0,), "sum")[0], x.size * 1e-4, rtol=7e-15)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_float32_sum_of_a_constant_does_not_drift(layout):
    x, dims = in_layout(layout, float32)
    x[...] = 0.1
    assert_allclose(reduce(x, dims, "sum")[0], widened(x).sum(dims, keepdims=True), rtol=4e-7)


@pytest.mark.parametrize("layout", ["full, in parts", "outer, in parts"])
def test_the_thread_count_changes_no_bit(layout):
    x, dims = in_layout(layout, float64)
    results = set()
    for count in (1, 2, 5):
        with thread_count(count):
            results.add(reduce(x, dims, "sum")[0].tobytes())
    assert len(results) == 1


def test_beyond_two_billion_elements_with_no_large_temporary():
    ones = np.broadcast_to(np.ones(1 << 16, np.int8), (2**15 + 1, 1 << 16))
    job, arguments = reduction_of(ones, (0, 1), "sum", int64)
    cpu.prepare(job, CPU)
    tracemalloc.start()
    launch(job, *arguments)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert arguments[0].item() == 2**31 + 2**16 and peak < 8 << 20


def test_a_position_beyond_two_billion():
    x = np.zeros(2**31 + 100, np.uint8)  # untouched pages take no memory
    x[2**31 + 5] = 1
    assert reduce(x, (0,), "argmax")[1] == 2**31 + 5


@pytest.mark.parametrize(
    ("layout", "kernel", "is_split"),
    [
        ("small", "small", False),
        ("inner", "inner", False),
        ("outer, in parts", "outer", True),
        ("three kept", "interleaved", True),
    ],
)
def test_the_schedule_names_the_loop_and_each_worker(layout, kernel, is_split):
    x, dims = in_layout(layout, float32)
    with thread_count(2):
        schedule = cpu.schedule(reduction_of(x, dims, "sum", float32)[0], CPU)
        corners = itertools.product(*((0, size - 1) for size in x.shape))
        assert set(map(schedule.worker_of, corners)) == set(range(schedule.workers))
    assert schedule.kernel == f"{kernel} reduction"
    assert ("split" in dict(schedule.facts)) == is_split


@pytest.mark.parametrize("layout", ["inner", "outer"])
@pytest.mark.parametrize("combine", ["sum", "max"])
def test_loads_are_vectorised(layout, combine):
    job, _ = reduction_of(*in_layout(layout, float32), combine, float32)
    accumulate = cpu.code(job, "llvm").split("ModuleID")[1]
    assert "load <" in accumulate
