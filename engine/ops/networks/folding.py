"""Windows as the columns of a matrix, and back: `F.unfold` and `F.fold`."""

from math import prod
from typing import Any

from opscope.engine.core import dtypes
from opscope.engine.core.errors import OpError
from opscope.engine.core.lazy import np
from opscope.engine.core.strides import Shape
from opscope.engine.core.tensor import Tensor
from opscope.engine.dispatch.op import Like, Sample
from opscope.engine.ops.elementwise import INEXACT, ops
from opscope.engine.ops.networks.layers import MOVES, ROW_MAJOR, check_images, layer, per_dim, stored, wide
from opscope.engine.ops.networks.windows import (
    ReferenceWindows,
    axes_of,
    positions_of,
    slid,
    summed_windows,
    windows_of,
)

_OPTIONS = "int[2] kernel_size, int[2] dilation=1, int[2] padding=0, int[2] stride=1"
_DTYPES = (dtypes.bool_, *INEXACT)


def _swap_taps_and_positions(windows: Tensor) -> Tensor:
    return windows.movedim((-2, -1), (-4, -3))


def _im2col_reference(input: Any, kernel_size: Shape, dilation: Shape, padding: Shape, stride: Shape) -> Any:
    windows = ReferenceWindows(input.shape[-2:], kernel_size, stride, padding, dilation)
    columns = np.zeros((*input.shape[:-2], *windows.kernel, *windows.positions), input.dtype)
    for tap, positions, pixels in windows:
        columns[*tap, *positions[1:]] = input[pixels]
    return columns.reshape(*input.shape[:-3], input.shape[-3] * prod(windows.kernel), prod(windows.positions))


@layer(
    f"im2col(Tensor self, {_OPTIONS}) -> Tensor",
    reference=_im2col_reference,
    samples=(Sample(Like("m 2 4 5"), 2), Sample(Like("2 3 n"), (2, 3), (2, 1), 1, (1, 2))),
    derivatives={
        "input": lambda grad, input_meta, kernel_size, dilation, padding, stride: ops.col2im(
            grad, input_meta.shape[-2:], kernel_size, dilation, padding, stride
        )
    },
    dtypes=_DTYPES,
    functional_name="unfold",
    **MOVES,
)
def im2col(input: Tensor, kernel_size: Shape, dilation: Shape, padding: Shape, stride: Shape) -> Tensor:
    """Each sliding window of an image as a column. It is `F.unfold`."""
    check_images(input, 2)
    windows = windows_of(
        input, slid(axes_of(input.shape[-2:], kernel_size, stride, padding, dilation)), ROW_MAJOR
    )
    columns = stored(_swap_taps_and_positions(windows), input)
    return columns.view(*input.shape[:-3], prod(columns.shape[-5:-2]), prod(columns.shape[-2:]))


def _col2im_reference(
    input: Any, output_size: Shape, kernel_size: Shape, dilation: Shape, padding: Shape, stride: Shape
) -> Any:
    sizes = per_dim(output_size, 2, "", 0)
    windows = ReferenceWindows(sizes, kernel_size, stride, padding, dilation)
    lead = (*input.shape[:-2], input.shape[-2] // prod(windows.kernel))
    columns, image = (
        input.reshape(*lead, *windows.kernel, *windows.positions),
        np.zeros(lead + sizes, input.dtype),
    )
    for tap, positions, pixels in windows:
        image[pixels] += columns[*tap, *positions[1:]]
    return image


@layer(
    f"col2im(Tensor self, SymInt[2] output_size, {_OPTIONS}) -> Tensor",
    reference=_col2im_reference,
    samples=(Sample(Like("m 8 12"), (4, 5), 2), Sample(Like("12 9"), (3, 5), (2, 3), (2, 1), 1, (1, 2))),
    derivatives={
        "input": lambda grad, kernel_size, dilation, padding, stride: ops.im2col(
            grad, kernel_size, dilation, padding, stride
        )
    },
    dtypes=_DTYPES,
    functional_name="fold",
)
def col2im(
    input: Tensor, output_size: Shape, kernel_size: Shape, dilation: Shape, padding: Shape, stride: Shape
) -> Tensor:
    """The image to which each column adds one sliding window. It is `F.fold`."""
    check_images(input, 1)
    axes = slid(axes_of(per_dim(output_size, 2, "output_size"), kernel_size, stride, padding, dilation))
    kernel, positions = tuple(axis.kernel for axis in axes), positions_of(axes)
    channels, left_over = divmod(input.shape[-2], prod(kernel))
    if left_over or input.shape[-1] != prod(positions):
        raise OpError(
            "shape",
            f"these windows make {prod(positions)} columns, whose length is a multiple of {prod(kernel)}, "
            f"but `input` has shape {input.shape}",
        )
    columns = wide(input).reshape(*input.shape[:-2], channels, *kernel, *positions)
    return stored(summed_windows(_swap_taps_and_positions(columns), axes, ROW_MAJOR), input)
