"""Convolutions on the CPU whose product reads the windows where they lie, so that none is packed.

Vectors run across the channels of the features, which are therefore made with their channels last.
"""

from collections.abc import Sequence
from math import prod

from opscope.engine.backends.jobs import LEAST_PANEL_WORK, Dims, WindowsJob
from opscope.engine.core.device import CPU
from opscope.engine.core.strides import Shape
from opscope.engine.core.tensor import Tensor
from opscope.engine.dispatch.launch import launch
from opscope.engine.dispatch.trace import Step, record
from opscope.engine.iterator.coalescing import Loop, coalesce
from opscope.engine.ops.networks.layers import ROW_MAJOR, empty
from opscope.engine.ops.networks.windows import Axes, interior, positions_of, windows_on

_FEWEST_COLUMNS = 4  # fewer would leave most of each vector idle


def suits(like: Tensor, weight_shape: Shape, axes: Axes, groups: int) -> bool:
    """Whether the convolution of a batch with the length, dtype and device of `like` is best done here."""
    work = len(like) * prod(positions_of(axes)) * prod(weight_shape)
    columns = groups if is_depthwise(weight_shape, groups) else weight_shape[0] // groups
    is_plain_product = like.is_contiguous() and all(
        (axis.kernel, axis.stride, axis.padding) == (1, 1, 0) for axis in axes
    )
    is_float = like.device is CPU and like.dtype.is_floating_point
    return is_float and work >= LEAST_PANEL_WORK and columns >= _FEWEST_COLUMNS and not is_plain_product


def features(image: Tensor, weight: Tensor, bias: Tensor | None, axes: Axes, groups: int) -> Tensor:
    positions, channels = positions_of(axes), len(weight)
    result = _channels_last(image, (len(image), channels, *positions))
    per_column = is_depthwise(weight.shape, groups)
    windows, batch = _windows(image, axes, per_column), 1 if per_column else groups
    weight = weight if weight.movedim(1, -1).is_contiguous() else weight.contiguous()
    rows, terms = _dims(windows, weight)
    n, k = channels // batch, prod(weight.shape[1:])
    strides = (n, channels, 1), (weight.shape[1] * windows.meta.strides[1], 0, 0), (n * k, 1, k)
    m, has_bias = len(image) * prod(positions), bias is not None
    job = WindowsJob(image.dtype, batch, m, n, k, *strides, has_bias, rows, terms, per_column)
    _run(job, result, windows, weight, *([] if bias is None else [bias.contiguous()]))
    return result


def weight(image: Tensor, source: Tensor, result: Tensor, axes: Axes, groups: int) -> Tensor:
    """Fill `result`, which is dense, with the weight's gradient. Positions and taps change places."""
    per_column, channels = is_depthwise(result.shape, groups), len(result)
    windows, batch = _windows(image, axes, per_column), 1 if per_column else groups
    source = source.movedim(1, -1).contiguous()
    terms, rows = _dims(windows, result)
    n, m = channels // batch, prod(result.shape[1:])
    strides = (n * m, 1, m), (result.shape[1] * windows.meta.strides[1], 0, 0), (n, channels, 1)
    k = prod(source.shape[:-1])
    job = WindowsJob(image.dtype, batch, m, n, k, *strides, False, rows, terms, per_column)
    _run(job, result, windows, source)
    return result


def _run(job: WindowsJob, out: Tensor, *inputs: Tensor) -> None:
    detail = f"the windows are read in place, as ({job.m:,} × {job.k:,}) @ ({job.k:,} × {job.n:,})"
    record(Step("convolution", detail, job=job, device=CPU, is_main=True))
    launch(job, [out], inputs)


def is_depthwise(weight_shape: Shape, groups: int) -> bool:
    return weight_shape[:2] == (groups, 1)


def _channels_last(like: Tensor, shape: Shape) -> Tensor:
    return empty(like, (shape[0], *shape[2:], shape[1]), ROW_MAJOR).movedim(-1, 1)


def _windows(image: Tensor, axes: Axes, needs_channels_last: bool) -> Tensor:
    has_channels_last = image.meta.strides[1] == 1
    if all(axis.canvas_size == axis.size for axis in axes) and has_channels_last >= needs_channels_last:
        return windows_on(image, axes)
    shape = (*image.shape[:2], *(axis.canvas_size for axis in axes))
    padded = (
        _channels_last(image, shape)
        if has_channels_last or needs_channels_last
        else empty(image, shape, ROW_MAJOR)
    )
    for dim, axis in enumerate(axes):
        for margin in (range(axis.padding), range(axis.padding + axis.size, axis.canvas_size)):
            if margin:
                padded.narrow(2 + dim, margin.start, len(margin)).zero_()
    interior(padded, axes).copy_(image)
    return windows_on(padded, axes)


def _dims(windows: Tensor, weight: Tensor) -> tuple[Dims, Dims]:
    """Those that lead to a window, and those within it, in the order of the weight's memory."""
    rank = weight.ndim - 2
    pairs = list(zip(windows.shape, windows.meta.strides, strict=True))
    within = [(weight.shape[1], pairs[1][1]), *pairs[-rank:]]
    order = sorted(range(rank + 1), key=lambda dim: weight.meta.strides[1 + dim])
    return _merged([pairs[0], *pairs[2:-rank]][::-1]), _merged([within[dim] for dim in order])


def _merged(dims: Sequence[tuple[int, int]]) -> Dims:
    loops = coalesce([Loop(size, (stride,)) for size, stride in dims if size > 1])
    return tuple((loop.size, loop.stride_bytes[0]) for loop in loops) or ((1, 0),)
