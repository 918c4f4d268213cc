"""Convolutions of any geometry, in every way that the work is cut up."""

import numpy as np
import pytest
from hypothesis import given, reject, settings
from hypothesis import strategies as st

from opscope import engine
from opscope.engine.core.arrays import read_array
from opscope.engine.core.modes import assigned
from opscope.engine.dispatch.trace import tracing
from opscope.engine.ops.networks import correlation, direct
from opscope.workbench.compare.reference import reference_mode

FORMATS = {1: engine.contiguous_format, 2: engine.channels_last, 3: engine.channels_last_3d}


@st.composite
def convolutions(draw):
    rank, groups, transposed = draw(st.integers(1, 3)), draw(st.integers(1, 3)), draw(st.booleans())

    def each_dim(low, high):
        return draw(st.tuples(*[st.integers(low, high)] * rank))

    taken, given = draw(st.integers(1, 2)), draw(st.integers(1, 2))
    channels = (groups * taken, given) if transposed else (groups * given, taken)
    shapes = (draw(st.integers(1, 3)), groups * taken, *each_dim(1, 9 - 2 * rank)), channels + each_dim(1, 3)
    stride = each_dim(1, 3)
    extra = tuple(draw(st.integers(0, step - 1)) * transposed for step in stride)
    return shapes, (stride, each_dim(0, 2), each_dim(1, 2), transposed, extra, groups)


def whole_numbers(shape, generator, channels_last):
    """Their sums are exact, in any order."""
    tensor = engine.from_numpy(generator.integers(-4, 5, shape).astype(np.float32))
    return tensor.contiguous(memory_format=FORMATS[len(shape) - 2]) if channels_last else tensor


def forward_and_backward(input, weight, options):
    bias = engine.arange(float(weight.shape[1] * options[-1] if options[3] else weight.shape[0]))
    result = engine.convolution(input, weight, bias, *options)
    grad = whole_numbers(result.shape, np.random.default_rng(1), channels_last=False)
    return result, *engine.convolution_backward(grad, input, weight, None, *options, [True] * 3)


@settings(max_examples=80)
@given(convolutions(), st.booleans(), st.sampled_from([1, 60, 10**6]), st.sampled_from([1, 512]))
def test_any_geometry_in_any_chunks(convolution, channels_last, chunk_elements, wide_image):
    (shapes, options), generator = convolution, np.random.default_rng(0)
    input, weight = (whole_numbers(shape, generator, channels_last) for shape in shapes)
    try:
        with reference_mode():
            expected = forward_and_backward(input, weight, options)
    except engine.OpError:
        reject()
    with (
        assigned(correlation, "CHUNK_ELEMENTS", chunk_elements),
        assigned(correlation, "WIDE_IMAGE", wide_image),
    ):
        actual = forward_and_backward(input, weight, options)
    for ours, theirs in zip(actual, expected, strict=True):
        np.testing.assert_array_equal(read_array(ours), read_array(theirs))


@pytest.mark.parametrize("channels_last", [False, True])
@pytest.mark.parametrize(
    ("shapes", "options"),
    [
        (((2, 33, 15, 16), (20, 33, 3, 3)), ((1, 1), (1, 2), (1, 2), False, (0, 0), 1)),
        (((3, 8, 9, 7), (40, 4, 2, 3)), ((2, 1), (0, 1), (1, 1), False, (0, 0), 2)),
        (((2, 20, 9, 10), (20, 1, 3, 3)), ((1, 1), (1, 0), (1, 1), False, (0, 0), 20)),
        (((2, 20, 31), (20, 1, 9)), ((3,), (0,), (2,), False, (0,), 20)),
        (((1, 20, 3, 4, 5), (20, 20, 2, 2, 2)), ((1, 1, 1), (0, 1, 0), (1, 1, 1), True, (0, 0, 0), 1)),
    ],
)
def test_windows_that_are_read_in_place(shapes, options, channels_last):
    input, weight = (whole_numbers(shape, np.random.default_rng(0), channels_last) for shape in shapes)
    with reference_mode():
        expected = forward_and_backward(input, weight, options)
    with assigned(direct, "LEAST_PANEL_WORK", 1), tracing() as trace:
        actual = forward_and_backward(input, weight, options)
    assert sum("read in place" in step.detail for call in trace.calls for step in call.steps) >= 2
    for ours, theirs in zip(actual, expected, strict=True):
        np.testing.assert_array_equal(read_array(ours), read_array(theirs))


@settings(max_examples=60)
@given(convolutions(), st.booleans(), st.booleans())
def test_shapes_refusals_and_formats_are_pytorchs(convolution, last_input, last_weight):
    torch = pytest.importorskip("torch", reason="PyTorch is the oracle")
    (shapes, options), generator = convolution, np.random.default_rng(0)
    input, weight = map(whole_numbers, shapes, [generator] * 2, (last_input, last_weight))
    if 1 in shapes[0][1:] + shapes[1] or options[-1] > 1:  # the format of such a result may be in doubt
        input, weight = (x.clone(memory_format=engine.contiguous_format) for x in (input, weight))
    try:
        ours = engine.convolution(input, weight, None, *options)
    except engine.OpError:
        ours = None
    try:
        theirs = torch.convolution(torch.from_dlpack(input), torch.from_dlpack(weight), None, *options)
    except RuntimeError:
        assert ours is None
        return
    if theirs.numel():
        assert ours.tolist() == theirs.tolist() and ours.is_contiguous() == theirs.is_contiguous()


def test_packed_windows_are_bounded(monkeypatch):
    monkeypatch.setattr(correlation, "CHUNK_ELEMENTS", 1000)
    with tracing() as trace:
        engine.conv2d(engine.ones(2, 2, 30, 30), engine.ones(4, 2, 3, 3))
    packed = [step.job.k * step.job.n for step in trace.calls[-1].steps if step.title == "convolution"]
    assert sum(packed) == 2 * 18 * 28 * 28 and max(packed) <= 1000


def test_a_huge_convolution_is_planned_in_a_few_steps():
    with engine.plan_only(), tracing() as trace:
        image, weight = engine.empty(4096, 8, 2000, 2000), engine.empty(8, 8, 99, 99)
        engine.conv_transpose2d(engine.conv2d(image, weight), weight)
    assert max(len(call.steps) for call in trace.calls) < 20
