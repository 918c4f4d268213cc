"""Group norm, which has statistics for each group of channels of each image."""

from math import prod
from typing import Any

from opscope.engine.core.device import CPU
from opscope.engine.core.errors import OpError
from opscope.engine.core.strides import MemoryFormat
from opscope.engine.core.tensor import Tensor
from opscope.engine.dispatch.op import Like, Sample
from opscope.engine.fusion import compile as fused
from opscope.engine.ops.elementwise import ops
from opscope.engine.ops.networks.layers import (
    ROW_MAJOR,
    check_mask,
    check_operand,
    empty,
    format_of,
    gradients,
    layer,
    only,
    stored,
    wanted,
    wide,
)
from opscope.engine.ops.networks.standardising import Standardised, moments, parameter_dtype

_SIZES = "SymInt N, SymInt C, SymInt HxW, int group"
_IMAGES, _SHIFT, _SCALE = Like("2 4 2 3"), Like("4"), Like("4", None, 0.5, 3)
_WITHIN_GROUP = (2, 3)  # of batch, group, channel and pixel


def _grouped_shape(input: Any, N: int, C: int, HxW: int, group: int) -> tuple[int, int, int, int]:
    if input.ndim < 2 or (*input.shape[:2], prod(input.shape[2:])) != (N, C, HxW):
        raise OpError("shape", f"the shape {input.shape} is not {N} images of {C} channels and {HxW} pixels")
    if group < 1 or C % group:
        raise OpError("shape", f"the {C} channels of `input` do not make {group} groups")
    return N, group, C // group, HxW


def _by_channel(parameter: Any, shape: tuple[int, ...]) -> Any:
    return None if parameter is None else wide(parameter).reshape(1, *shape[1:3], 1)


def _memory_format(input: Tensor) -> MemoryFormat:
    return format_of(input) if input.device is CPU else ROW_MAJOR


def _reference(input: Any, weight: Any, bias: Any, group: int, eps: float, **_: int) -> Any:
    groups = input.reshape(len(input), group, prod(input.shape[1:]) // group)
    mean, rstd = groups.mean(-1), (groups.var(-1) + eps) ** -0.5
    unit = ((groups - mean[..., None]) * rstd[..., None]).reshape(input.shape).swapaxes(1, -1)
    result = unit * (1 if weight is None else weight) + (0 if bias is None else bias)
    return result.swapaxes(1, -1), mean, rstd


def _gradient(
    position: int,
    grad: tuple[Tensor, ...],
    input: Tensor,
    weight: Tensor | None,
    result1: Tensor,
    result2: Tensor,
    N: int,
    C: int,
    HxW: int,
    group: int,
) -> Tensor:
    if any(x is not None for x in grad[1:]):
        raise OpError("autograd", "the statistics that group norm saves are without a derivative")
    saved = input, result1, result2, weight
    return ops.native_group_norm_backward(grad[0], *saved, N, C, HxW, group, only(position))[position]


@layer(
    f"native_group_norm(Tensor input, Tensor? weight, Tensor? bias, {_SIZES}, float eps)"
    " -> (Tensor, Tensor, Tensor)",
    reference=_reference,
    samples=(
        Sample(_IMAGES, _SCALE, _SHIFT, 2, 4, 6, 2, 1e-5),
        Sample(Like("3 4"), None, None, 3, 4, 1, 1, 0.5),
    ),
    derivatives=gradients(_gradient, "input", "weight", "bias"),
)
@fused
def native_group_norm(
    input: Tensor, weight: Tensor | None, bias: Tensor | None, eps: float, **sizes: int
) -> tuple[Tensor, Tensor, Tensor]:
    """group_norm, with the mean and the reciprocal standard deviation that its gradient needs."""
    shape, memory_format = _grouped_shape(input, **sizes), _memory_format(input)
    dtype, x = parameter_dtype(input, sizes["C"], weight=weight, bias=bias), wide(input).reshape(shape)
    (mean, variance), result = moments(x, _WITHIN_GROUP), empty(x, input.shape, memory_format)
    rstd = (variance + eps).rsqrt()
    Standardised(x, mean, rstd, _by_channel(weight, shape)).write(
        _by_channel(bias, shape), result.view(shape)
    )
    return (
        stored(result, input, memory_format),
        mean.view(shape[:2]).to(dtype),
        rstd.view(shape[:2]).to(dtype),
    )


def _backward_reference(
    grad_out: Any, input: Any, mean: Any, rstd: Any, weight: Any, output_mask: Any, **sizes: int
) -> Any:
    shape = _grouped_shape(input, **sizes)
    grad, mean, rstd = grad_out.reshape(shape), mean.reshape(*shape[:2], 1, 1), rstd.reshape(*shape[:2], 1, 1)
    unit = (input.reshape(shape) - mean) * rstd
    weighted = grad if weight is None else grad * weight.reshape(*shape[1:3], 1)
    removed = weighted.mean((2, 3), keepdims=True) + unit * (weighted * unit).mean((2, 3), keepdims=True)
    of_input = (rstd * (weighted - removed)).reshape(input.shape)
    return wanted((of_input, (grad * unit).sum((0, 3)).ravel(), grad.sum((0, 3)).ravel()), output_mask)


@layer(
    "native_group_norm_backward(Tensor grad_out, Tensor input, Tensor mean, Tensor rstd, Tensor? weight,"
    f" {_SIZES}, bool[3] output_mask) -> (Tensor, Tensor, Tensor)",
    reference=_backward_reference,
    samples=(
        Sample(
            _IMAGES,
            _IMAGES,
            Like("2 2", None, -1, 1),
            Like("2 2", None, 0.5, 1),
            _SCALE,
            2,
            4,
            6,
            2,
            (True,) * 3,
        ),
    ),
)
def native_group_norm_backward(
    grad_out: Tensor,
    input: Tensor,
    mean: Tensor,
    rstd: Tensor,
    weight: Tensor | None,
    output_mask: tuple[bool, ...],
    **sizes: int,
) -> tuple[Tensor | None, ...]:
    """The gradients of group_norm's input, weight and bias; None where output_mask is False."""
    shape, memory_format = _grouped_shape(input, **sizes), _memory_format(input)
    check_operand(grad_out, "grad_out", input.shape, input.dtype)
    check_mask(output_mask)
    parameter_dtype(input, sizes["C"], weight=weight)
    dtype = parameter_dtype(input, prod(shape[:2]), mean=mean, rstd=rstd)
    x, grad = (wide(tensor).reshape(shape) for tensor in (input, grad_out))
    mean, rstd = (wide(tensor).reshape(*shape[:2], 1, 1) for tensor in (mean, rstd))
    standardised, of_input = Standardised(x, mean, rstd, _by_channel(weight, shape)), None
    sums = standardised.parameter_gradients(grad, (3,))
    if output_mask[0]:
        of_input = empty(x, input.shape, memory_format)
        standardised.write_gradient(grad, _WITHIN_GROUP, sums, of_input.view(shape))
        of_input = stored(of_input, input, memory_format)
    totals = (total.sum(0).flatten().to(dtype) for total in sums)
    return of_input, *(total if asked else None for total, asked in zip(totals, output_mask[1:], strict=True))


@layer(
    "group_norm(Tensor input, int num_groups, Tensor? weight=None, Tensor? bias=None, float eps=1e-05)"
    " -> Tensor",
    "group_norm.aten(Tensor input, int num_groups, Tensor? weight, Tensor? bias, float eps,"
    " bool cudnn_enabled) -> Tensor",
    reference=lambda num_groups, **arguments: _reference(group=num_groups, **arguments)[0],
    samples=(Sample(Like("m 4 2 3"), 2, _SCALE, _SHIFT), Sample(Like("b 6 n"), 2)),
    composite=True,
)
def group_norm(
    input: Tensor, num_groups: int, weight: Tensor | None, bias: Tensor | None, eps: float, **aten: bool
) -> Tensor:
    """Each group of channels of each image with mean 0 and variance 1, times weight, plus bias."""
    if input.ndim < 2 or (input.numel() == num_groups and not aten):
        raise OpError(
            "shape", f"the shape {input.shape} has no several values for each of {num_groups} groups"
        )
    for name, parameter in (("weight", weight), ("bias", bias)):
        check_operand(parameter, name, input.shape[1:2])
    return ops.native_group_norm(
        input, weight, bias, *input.shape[:2], prod(input.shape[2:]), num_groups, eps
    )[0]
