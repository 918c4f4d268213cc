"""The result is the same for every layout, size and thread count, and nothing else is written."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from opscope.engine.backends import cpu
from opscope.engine.backends.cpu import pointwise, tiling
from opscope.engine.backends.jobs import ArrayRef, LoopNest, PointwiseJob
from opscope.engine.core import dtypes
from opscope.engine.core.device import CPU
from opscope.engine.scalar import maths
from opscope.engine.scalar.expression import argument, flatten
from tests.support.array_strategies import shapes, views
from tests.support.pointwise_jobs import add, job_of, run
from tests.support.threads import thread_count

BY_SIZE = ["u1", "i2", "f4", "i8", "c16"]
SHAPES = shapes([67, 3, 40, 1, 2, 4, 17, 300], most_elements=100_000)


def numbers(shape, dtype, seed=0):
    values = np.random.default_rng(seed).integers(0, 120, shape).astype(dtype)
    return values + 1j * values[::-1] if values.dtype.kind == "c" else values


def movers_of(outputs, inputs):
    chosen = pointwise._tiling(job_of(add, outputs, inputs)).movers
    return {mover.kind for mover in chosen if mover}


LAYOUTS = {
    "row": ((70, 131), lambda new: new(131), set()),
    "column": ((70, 131), lambda new: new(70, 1), set()),
    "step 2": ((70, 131), lambda new: new(70, 262)[:, ::2], set()),
    "step 3": ((70, 131), lambda new: new(70, 400)[:, :393:3], {"stepped"}),
    "flipped": ((70, 131), lambda new: new(70, 131)[:, ::-1], set()),
    "step 7": ((70, 131), lambda new: new(70, 917)[:, ::7], {"strided"}),
    "transposed": ((261, 531), lambda new: new(531, 261).T, {"transposed"}),
    "channels last": ((2, 3, 5001), lambda new: new(2, 5001, 3).transpose(0, 2, 1), {"split"}),
    "planar": ((5001, 3), lambda new: new(3, 5001).T, {"interleaved"}),
    "one for each short row": ((5001, 3), lambda new: new(5001, 1), {"interleaved"}),
    "one short row for all": ((5001, 3), lambda new: new(3), {"narrow"}),
    "small matrices": ((700, 3, 4), lambda new: new(700, 4, 3).transpose(0, 2, 1), {"pack"}),
    "padded short rows": ((5001, 3), lambda new: new(5001, 4)[:, :3], {"narrow"}),
}


@pytest.mark.parametrize("dtype", BY_SIZE)
@pytest.mark.parametrize("layout", LAYOUTS)
def test_each_layout_at_each_element_size(layout, dtype):
    shape, make, movers = LAYOUTS[layout]
    a, b = numbers(shape, dtype), make(lambda *shape: numbers(shape, dtype, 1))
    out = np.empty_like(a)
    assert movers_of([out], [a, b]) == ({"strided"} if (layout, dtype) == ("transposed", "c16") else movers)
    np.testing.assert_array_equal(run(add, [out], [a, b]), a + b)
    np.testing.assert_array_equal(run(lambda x: x, [out], [b]), np.broadcast_to(b, shape))


@settings(max_examples=300)
@given(SHAPES, st.booleans(), st.integers(1, 5), st.data())
def test_random_layouts_touch_only_their_own_elements(shape, in_place, threads, data):
    out = data.draw(views(shape, "f4", flips=False))
    a, b = (data.draw(views(shape, "f4", broadcasts=True)) for _ in range(2))
    a = out if in_place else a
    before, wanted, untouched = out.copy(), np.broadcast_to(a + b, shape).copy(), out.base.copy()
    with thread_count(threads):
        run(add, [out], [a, b])
    np.testing.assert_array_equal(out, wanted)
    out[...] = before
    np.testing.assert_array_equal(out.base, untouched)


def test_rounding_is_the_same_in_a_vector_a_tail_and_a_buffer():
    def body(x):
        return maths.tanh(x * 1.1 + 0.3) * maths.exp(x) + x

    x = np.random.default_rng(0).standard_normal(300 * 301).astype("f4")
    whole = run(body, [np.empty_like(x)], [x])
    singly = [run(body, [np.empty(1, "f4")], [x[k : k + 1]])[0] for k in range(200)]
    crossed = run(body, [np.empty((301, 300), "f4")], [x.reshape(300, 301).T])
    assert singly == list(whole[:200])
    np.testing.assert_array_equal(crossed.T.ravel(), whole)


def test_an_in_place_body_reads_before_it_writes():
    z = numbers(1000, "c8")
    wanted = z * z
    np.testing.assert_array_equal(run(lambda a, b: a * b, [z], [z, z]), wanted)
    a, b = numbers(1000, "i4"), numbers(1000, "i4", 1)
    swapped = [b.copy(), a.copy()]
    np.testing.assert_array_equal(run(lambda a, b: [b, a], [a, b], [a, b]), swapped)


@pytest.mark.parametrize("shape", [(100_003,), (3, 5000), (70, 3, 400)])
def test_an_index_operand_counts_from_its_address(shape):
    out = np.zeros((*shape[::-1], 2), "i8")
    steps = (1, 7, 1000)[: len(shape)]
    column = ArrayRef(dtypes.int64, out.strides[-2::-1])
    index = argument(0, dtypes.int64)
    nest = LoopNest(shape, (column, column), (ArrayRef(dtypes.int64, steps, is_index=True),))
    launch = cpu.prepare(PointwiseJob(nest, flatten("index", [index, -index])), CPU)
    launch(out.ctypes.data, out.ctypes.data + 8, 2**40)
    wanted = 2**40 + np.tensordot(steps, np.indices(shape), 1).T
    np.testing.assert_array_equal(out, np.stack([wanted, -wanted], -1))


@pytest.mark.parametrize("dtype", ["u1", "f4"])
def test_an_output_beyond_the_cache_is_streamed_from_any_alignment(dtype, monkeypatch):
    monkeypatch.setattr(tiling, "last_cache_bytes", lambda: 1000)
    a, b = numbers((9, 5003), dtype), numbers(5003, dtype, 1)
    base = np.zeros((9, 5010), dtype)
    out = base[:, 1:5004]
    assert pointwise._tiling(job_of(add, [out], [a, b])).streams
    run(add, [out], [a, b])
    np.testing.assert_array_equal(base, np.pad(a + b, ((0, 0), (1, 6))))


@pytest.mark.parametrize("layout", LAYOUTS)
def test_streaming_serves_every_layout(layout, monkeypatch):
    monkeypatch.setattr(tiling, "last_cache_bytes", lambda: 1000)
    shape, make, _ = LAYOUTS[layout]
    a, b = numbers(shape, "i8"), make(lambda *shape: numbers(shape, "i8", 1))
    out = np.empty_like(a)
    assert pointwise._tiling(job_of(add, [out], [a, b])).streams
    np.testing.assert_array_equal(run(add, [out], [a, b]), a + b)


@pytest.mark.parametrize("shape", [(200, 200), (8, 1000)])
def test_many_operands_fit_in_the_buffers(shape):
    inputs = [numbers(shape[::-1], "c16", seed).T for seed in range(40)]
    total = run(lambda *values: sum(values[1:], values[0]), [np.empty(shape, "c16")], inputs)
    np.testing.assert_array_equal(total, sum(inputs))
