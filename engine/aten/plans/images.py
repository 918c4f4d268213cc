"""Convolution, pooling, padding and their kin. Each kernel wants its tensors packed in one memory format."""

from typing import Any

from opscope.engine.aten.declare import Unknown, as_engine, plan
from opscope.engine.aten.steps import contiguous, kernel, own_loop, requires_grad
from opscope.engine.core import dtypes
from opscope.engine.core.strides import MemoryFormat, suggested_format
from opscope.engine.core.tensor import Tensor
from opscope.engine.ops.elementwise import ops

_FEWEST_FOR_ONEDNN = 20480  # elements, for a batch of one with a small kernel
_SMALL_IMAGE = 128  # the height plus the width


def format_of(tensor: Tensor) -> MemoryFormat:
    return suggested_format(tensor.shape, tensor.meta.strides)


def packed(layout: MemoryFormat, *tensors: Tensor | None) -> list[Tensor]:
    return [x.contiguous(memory_format=layout) for x in tensors if x is not None]


def _each_rank(*names: str, ranks: str = "23") -> list[str]:
    return [name.format(rank) for name in names for rank in ranks]


@plan(
    "max_pool2d",
    "max_pool2d_with_indices",
    "avg_pool2d",
    "_adaptive_avg_pool2d",
    "adaptive_max_pool2d",
    "adaptive_max_pool2d_with_indices",
    *_each_rank("reflection_pad{}d", "replication_pad{}d", ranks="12"),
    "pixel_shuffle",
    "pixel_unshuffle",
    "channel_shuffle",
)
def _in_its_own_format(input: Tensor) -> None:
    kernel(*packed(format_of(input) if input.ndim == 4 else MemoryFormat.CONTIGUOUS, input))


@plan("max_pool3d", "max_pool3d_with_indices", "reflection_pad3d", "replication_pad3d")
def _volume(name: str, input: Tensor) -> None:
    layout = format_of(input) if input.ndim == 5 else MemoryFormat.CONTIGUOUS
    is_one_volume = input.ndim == 4 and "pool" in name
    is_ready = is_one_volume and input.unsqueeze(0).meta.has_format(MemoryFormat.CHANNELS_LAST_3D)
    kernel(*[input] if is_ready else packed(layout, input))


@plan(*_each_rank("upsample_nearest{}d", "_upsample_nearest_exact{}d"), "upsample_bilinear2d")
def _upsample(name: str, input: Tensor, result: Tensor) -> None:
    """The kernel for channels_last also takes small results, whatever their format."""
    layout = MemoryFormat.CHANNELS_LAST if input.ndim == 4 else MemoryFormat.CHANNELS_LAST_3D
    is_small = input.ndim == 4 and sum(result.shape[2:]) <= _SMALL_IMAGE
    if input.dtype is dtypes.uint8 or not (
        is_small or (input.meta.has_format(layout) and input.shape[1] > 3)
    ):
        raise Unknown("unless the input is channels_last or the result is small")
    if result.shape == input.shape and "bilinear" in name:
        result.copy_(input)
        return
    *_, target = tensors = packed(layout, input, result)
    kernel(*tensors)
    result.copy_(target)


@plan(*_each_rank("adaptive_avg_pool{}d"))
def _adaptive_avg_pool(name: str, input: Tensor, result: Tensor) -> Tensor | None:
    pooled = tuple(range(-int(name[-2]), 0))
    if all(result.shape[dim] == 1 for dim in pooled):
        return input.mean(pooled, True)
    return getattr(ops, f"_{name}")(input, result.shape[pooled[0] :])


@plan("max_pool1d_with_indices", "avg_pool1d", "adaptive_max_pool1d", "adaptive_max_pool1d_with_indices")
def _as_an_image(input: Tensor) -> None:
    _in_its_own_format(input.unsqueeze(-2))


@plan("max_pool1d")
def _max_pool1d(input: Tensor, return_indices: bool) -> None:
    _as_an_image(input) if return_indices or requires_grad(input) else kernel(input.contiguous())


@plan("adaptive_avg_pool1d")
def _adaptive_avg_pool1d(input: Tensor, result: Tensor) -> Tensor:
    return ops.adaptive_avg_pool2d(input.unsqueeze(-2), (1, result.shape[-1]))


@plan("max_pool2d_with_indices_backward", "avg_pool2d_backward", "_adaptive_avg_pool2d_backward")
def _pool_backward(grad_output: Tensor, result: Tensor, indices: Tensor | None = None) -> None:
    layout, result = format_of(grad_output), result.zero_()
    if layout is MemoryFormat.CONTIGUOUS:
        *sources, target = packed(layout, grad_output, indices, result)
    else:
        target, *sources = packed(layout, result, grad_output, indices)
    kernel(target, *sources)
    result.copy_(target)


@plan("constant_pad_nd", gpu=True)
def _constant_pad(input: Tensor, pad: tuple[int, ...], result: Tensor) -> None:
    inside = result
    for dim, (before, after) in enumerate(zip(pad[::2], pad[1::2], strict=True), 1):
        input = input.slice(-dim, max(-before, 0), input.shape[-dim] + min(after, 0))
        inside = inside.narrow(-dim, max(before, 0), input.shape[-dim])
    if max(pad, default=0) > 0:
        result.fill_(0)
    inside.copy_(input)


own_loop("im2col", "col2im", after_contiguous=("input",))
own_loop("avg_pool3d", after_contiguous=("input",))
own_loop("_adaptive_avg_pool3d", "adaptive_max_pool3d", "adaptive_max_pool3d_with_indices")
as_engine("interpolate")


@plan("pad")
def _pad(input: Tensor, pad: tuple[int, ...], mode: str) -> Tensor:
    if mode == "circular":
        raise Unknown("in circular mode")
    if mode == "constant":
        return ops.constant_pad_nd(input, pad)
    return getattr(ops, f"{'reflection' if mode == 'reflect' else 'replication'}_pad{len(pad) // 2}d")(
        input, pad
    )


@plan("convolution", "conv2d")
def _convolution(
    input: Tensor, weight: Tensor, bias: Tensor | None, padding: Any, groups: int, transposed: bool = False
) -> None:
    """For other calls than these, ATen chooses among kernels by the machine and its threads."""
    is_large = groups > 1 or input.shape[0] > 1 or input.meta.numel > _FEWEST_FOR_ONEDNN
    depends_on_threads = set(weight.shape[2:]) == {1} and input.shape[0] < 16
    is_plain = (
        input.dtype is dtypes.float32 and input.ndim == 4 and not (transposed or isinstance(padding, str))
    )
    if not (is_plain and is_large) or depends_on_threads:
        raise Unknown("unless oneDNN surely takes it, as it does most batches of float32 images")
    formats = {format_of(input), format_of(weight)} - {MemoryFormat.CONTIGUOUS}
    tensors = packed(formats.pop() if formats else MemoryFormat.CONTIGUOUS, input, weight)
    kernel(*tensors, *contiguous(bias), detail="oneDNN convolves, with no iterator")
