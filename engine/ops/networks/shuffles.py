"""Trading channels for pixels, and interleaving groups of channels."""

from typing import Any

from opscope.engine.core import dtypes
from opscope.engine.core.device import CPU
from opscope.engine.core.errors import OpError
from opscope.engine.core.lazy import np
from opscope.engine.core.strides import Shape
from opscope.engine.core.tensor import Tensor
from opscope.engine.dispatch.op import Like, Sample
from opscope.engine.ops.elementwise import ops
from opscope.engine.ops.networks.layers import MOVES, ROW_MAJOR, empty, format_of, layer

_FIELDS: dict[str, Any] = {"dtypes": dtypes.ALL, **MOVES}


def _check(input: Tensor, factor: int, dims: tuple[int, ...], divisor: int) -> None:
    if input.ndim < 3:
        raise OpError("shape", f"`input` needs at least 3 dims, not the shape {input.shape}")
    if factor < 1:
        raise OpError("argument", f"a shuffle needs a positive number, not {factor}")
    for dim in dims:
        if input.shape[dim] % divisor:
            raise OpError("shape", f"dim {dim} of the shape {input.shape} is not a multiple of {divisor}")


def _rearranged(input: Tensor, parts: Tensor, shape: Shape) -> Tensor:
    """`parts` is a view of the input in which some of the result's dims are split."""
    result = empty(input, shape, format_of(input) if input.device is CPU else ROW_MAJOR)
    result.view(parts.shape).copy_(parts)
    return result


def _shuffle_reference(input: Any, upscale_factor: int) -> Any:
    r, (*batch, channels, height, width) = upscale_factor, input.shape
    result = np.zeros((*batch, channels // r**2, height * r, width * r), input.dtype)
    for row, column in np.ndindex(r, r):
        result[..., row::r, column::r] = input[..., row * r + column :: r**2, :, :]
    return result


@layer(
    "pixel_shuffle(Tensor self, int upscale_factor) -> Tensor",
    reference=_shuffle_reference,
    samples=(Sample(Like("m 8 2 3"), 2), Sample(Like("9 2 n"), 3)),
    derivatives={"input": lambda grad, upscale_factor: ops.pixel_unshuffle(grad, upscale_factor)},
    **_FIELDS,
)
def pixel_shuffle(input: Tensor, upscale_factor: int) -> Tensor:
    """Each r * r channels of a pixel, as a block of r by r pixels."""
    r = upscale_factor
    _check(input, r, (-3,), r * r)
    *batch, channels, height, width = input.shape
    parts = input.unflatten(-3, (channels // r**2, r, r)).movedim((-4, -3), (-3, -1))
    return _rearranged(input, parts, (*batch, channels // r**2, height * r, width * r))


def _unshuffle_reference(input: Any, downscale_factor: int) -> Any:
    r, (*batch, channels, height, width) = downscale_factor, input.shape
    blocks = np.stack([input[..., row::r, column::r] for row, column in np.ndindex(r, r)], -3)
    return blocks.reshape(*batch, channels * r**2, height // r, width // r)


@layer(
    "pixel_unshuffle(Tensor self, int downscale_factor) -> Tensor",
    reference=_unshuffle_reference,
    samples=(Sample(Like("b n 4 6"), 2), Sample(Like("n 3 6"), 3)),
    derivatives={"input": lambda grad, downscale_factor: ops.pixel_shuffle(grad, downscale_factor)},
    **_FIELDS,
)
def pixel_unshuffle(input: Tensor, downscale_factor: int) -> Tensor:
    """Each block of r by r pixels, as r * r channels of one."""
    r = downscale_factor
    _check(input, r, (-2, -1), r)
    *batch, channels, height, width = input.shape
    parts = input.view(*batch, channels, height // r, r, width // r, r).movedim((-3, -1), (-4, -3))
    return _rearranged(input, parts, (*batch, channels * r**2, height // r, width // r))


@layer(
    "channel_shuffle(Tensor self, SymInt groups) -> Tensor",
    reference=lambda input, groups: input[:, np.arange(input.shape[1]).reshape(groups, -1).T.ravel()],
    samples=(Sample(Like("m 6 n"), 2), Sample(Like("b 6 2 n"), 3)),
    derivatives={"input": lambda grad, groups: ops.channel_shuffle(grad, grad.shape[1] // groups)},
    **_FIELDS,
)
def channel_shuffle(input: Tensor, groups: int) -> Tensor:
    """The channels dealt out, one from each group in turn."""
    _check(input, groups, (1,), groups)
    return _rearranged(
        input, input.unflatten(1, (groups, input.shape[1] // groups)).transpose(1, 2), input.shape
    )
