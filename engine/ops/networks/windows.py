"""Sliding windows as strided views, which convolution, pooling and folding all read and add to.

A view of windows has its image's leading dims, then a dim of positions for each spatial dim, and then a dim
of taps for each.
"""

from collections.abc import Iterator, Sequence
from itertools import islice, product
from typing import Any, NamedTuple

from opscope.engine.core.dtypes import Number
from opscope.engine.core.errors import OpError
from opscope.engine.core.strides import MemoryFormat, Shape
from opscope.engine.core.tensor import Tensor, view_of
from opscope.engine.dispatch.launch import computes
from opscope.engine.ops.networks.layers import empty, per_dim


class Axis(NamedTuple):
    """How windows slide along one spatial dim."""

    size: int
    kernel: int
    stride: int
    padding: int
    dilation: int
    positions: int = 0

    @property
    def span(self) -> int:
        return self.dilation * (self.kernel - 1) + 1

    @property
    def canvas_size(self) -> int:
        """The image with as much padding as the windows reach."""
        return max(self.padding + self.size, (self.positions - 1) * self.stride + self.span)

    @property
    def overlaps(self) -> bool:
        return self.positions > 1 and self.span > self.stride


Axes = Sequence[Axis]
Sizes = int | Sequence[int]


def axes_of(sizes: Shape, kernel_size: Sizes, stride: Sizes, padding: Sizes, dilation: Sizes) -> list[Axis]:
    """With no positions yet."""
    rank = len(sizes)
    kernel_size, stride = per_dim(kernel_size, rank, "kernel_size"), per_dim(stride, rank, "stride")
    padding, dilation = per_dim(padding, rank, "padding", 0), per_dim(dilation, rank, "dilation")
    return list(map(Axis, sizes, kernel_size, stride, padding, dilation))


def slid(axes: Axes, *, ceil_mode: bool = False) -> list[Axis]:
    """With every position that fits. By `ceil_mode` the last may hang over, if it starts in the image."""
    placed = []
    for axis in axes:
        room = axis.size + 2 * axis.padding - axis.span
        last = min(room + axis.stride - 1, axis.size + axis.padding - 1) if ceil_mode else room
        if last < 0:
            raise OpError(
                "shape",
                f"a window that spans {axis.span} does not fit in a dim of size {axis.size} "
                f"with padding {axis.padding}",
            )
        # A window may be far larger than the image, as in EfficientNet. Taps past the padding never count.
        kernel = axis.kernel + min(room, 0) // axis.dilation
        placed.append(axis._replace(kernel=kernel, positions=last // axis.stride + 1))
    return placed


def positions_of(axes: Axes) -> Shape:
    return tuple(axis.positions for axis in axes)


def tap_dims(axes: Axes) -> tuple[int, ...]:
    return tuple(range(-len(axes), 0))


def canvas(like: Tensor, lead: Shape, axes: Axes, memory_format: MemoryFormat) -> Tensor:
    """Uninitialised room for images and their padding."""
    return empty(like, (*lead, *(axis.canvas_size for axis in axes)), memory_format)


def interior(padded: Tensor, axes: Axes) -> Tensor:
    return sliced(padded, [slice(axis.padding, axis.padding + axis.size) for axis in axes])


def windows_on(padded: Tensor, axes: Axes) -> Tensor:
    rank, strides = len(axes), padded.meta.strides
    steps = list(zip(axes, strides[-rank:], strict=True))
    return view_of(
        padded,
        (*padded.shape[:-rank], *positions_of(axes), *(axis.kernel for axis in axes)),
        (
            *strides[:-rank],
            *(a.stride * step for a, step in steps),
            *(a.dilation * step for a, step in steps),
        ),
    )


def windows_of(image: Tensor, axes: Axes, memory_format: MemoryFormat, padding: Number = 0) -> Tensor:
    """A view of the image itself if no window leaves it, and otherwise of a padded copy."""
    if all(axis.canvas_size == axis.size for axis in axes):
        return windows_on(image, axes)
    padded = canvas(image, image.shape[: -len(axes)], axes, memory_format).fill_(padding)
    interior(padded, axes).copy_(image)
    return windows_on(padded, axes)


def sliced(tensor: Tensor, slices: Sequence[slice]) -> Tensor:
    """`tensor[..., *slices]`, at less cost."""
    shape, strides, offset = list(tensor.shape), list(tensor.meta.strides), tensor.offset
    for dim, part in enumerate(slices, -len(slices)):
        kept = range(shape[dim])[part]
        offset += kept.start * strides[dim]
        shape[dim], strides[dim] = len(kept), strides[dim] * kept.step
    return view_of(tensor, tuple(shape), tuple(strides), offset)


def with_taps(values: Tensor, axes: Axes) -> Tensor:
    """A value for each position, viewed as one for each of its taps."""
    taps = tuple(axis.kernel for axis in axes)
    return view_of(values, values.shape + taps, values.meta.strides + (0,) * len(taps))


def add_to_windows(windows: Tensor, axes: Axes, *factors: Tensor) -> None:
    """Add one tensor of their shape, or the product of two, in parts whose elements share no address."""
    rank, add = len(axes), "add_" if len(factors) == 1 else "addcmul_"
    most = None if computes(windows) else 1  # a plan needs only the first, and there may be very many
    parts = (islice(_apart(a, n), most) for a, n in zip(axes, windows.shape[-2 * rank : -rank], strict=True))
    for part in product(*parts):
        slices = [positions for positions, _ in part] + [taps for _, taps in part]
        getattr(sliced(windows, slices), add)(*(sliced(factor, slices) for factor in factors))


def _apart(axis: Axis, positions: int) -> Iterator[tuple[slice, slice]]:
    """A few taps of every window, or every tap of distant windows: whichever takes fewer parts."""
    taps, distance = -(-axis.stride // axis.dilation), -(-axis.span // axis.stride)
    if -(-axis.kernel // taps) <= min(distance, positions):
        return ((slice(None), slice(first, first + taps)) for first in range(0, axis.kernel, taps))
    return ((slice(first, None, distance), slice(None)) for first in range(min(distance, positions)))


def summed_windows(values: Tensor, axes: Axes, memory_format: MemoryFormat) -> Tensor:
    """The images to which every window has added its values."""
    total = canvas(values, values.shape[: -2 * len(axes)], axes, memory_format).zero_()
    add_to_windows(windows_on(total, axes), axes, values)
    return interior(total, axes)


class ReferenceWindows:
    """For references: where each tap meets the image, by coordinates and with no padded copy."""

    def __init__(self, sizes: Shape, *options: Any, ceil_mode: bool = False, positions: Shape = ()) -> None:
        """`options` are the kernel's size, the stride, the padding and the dilation."""
        self.dims = list(zip(sizes, *(per_dim(x, len(sizes), "", 0) for x in options), strict=True))
        self.kernel = tuple(dim[1] for dim in self.dims)
        self.positions = positions or tuple(
            sum(
                start + d * (k - 1) < size + p + (s - 1) * ceil_mode and (start < size or not ceil_mode)
                for start in range(-p, size + p, s)
            )
            for size, k, s, p, d in self.dims
        )

    def __iter__(self) -> Iterator[tuple[Any, Any, Any]]:
        """Each tap, the positions at which it is inside the image, and the pixels that it is on there."""
        for meetings in product(*map(self._along, self.dims, self.positions)):
            tap, positions, pixels = zip(*meetings, strict=True)
            yield (..., *tap), (..., *positions), (..., *pixels)

    @staticmethod
    def _along(dim: tuple[int, ...], count: int) -> Iterator[tuple[int, slice, slice]]:
        size, kernel, stride, padding, dilation = dim
        for tap in range(kernel):
            pixels = [at * stride - padding + tap * dilation for at in range(count)]
            if inside := [at for at, pixel in enumerate(pixels) if 0 <= pixel < size]:
                first, last = inside[0], inside[-1]
                yield tap, slice(first, last + 1), slice(pixels[first], pixels[last] + 1, stride)
