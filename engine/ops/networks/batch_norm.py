"""Batch norm, which has statistics for each channel, and instance norm, which is one for each image."""

from math import prod
from typing import Any

from opscope.engine.core.device import CPU
from opscope.engine.core.errors import OpError
from opscope.engine.core.lazy import np
from opscope.engine.core.strides import MemoryFormat
from opscope.engine.core.tensor import Tensor
from opscope.engine.dispatch.op import Like, Sample
from opscope.engine.ops.copies.writes import copy_into
from opscope.engine.ops.elementwise import ops
from opscope.engine.ops.networks.layers import (
    ROW_MAJOR,
    check_mask,
    check_operand,
    define_layer,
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

_IMAGES, _ROWS, _SHIFT, _SCALE = Like("b 3 2 n"), Like("4 3"), Like("3"), Like("3", None, 0.5, 3)
_AFFINE, _RUNNING = "Tensor? weight, Tensor? bias", "Tensor? running_mean, Tensor? running_var"
_SETTINGS, _THREE = "bool training, float momentum, float eps", "(Tensor, Tensor, Tensor)"


def _summed_dims(input: Any) -> tuple[int, ...]:
    return (0, *range(2, input.ndim))


def _count(input: Any) -> int:
    return prod(input.shape[dim] for dim in _summed_dims(input))


def _by_channel(parameter: Any, input: Tensor) -> Any:
    return None if parameter is None else wide(parameter).reshape(1, input.shape[1], *[1] * (input.ndim - 2))


def _check_channels(input: Tensor) -> None:
    if input.ndim < 2:
        raise OpError(
            "shape", f"`input` needs a batch dim and a dim of channels, not the shape {input.shape}"
        )


def _memory_format(input: Tensor, *others: Tensor | None) -> MemoryFormat:
    """Where a tensor is packed in two formats, row-major wins."""
    is_packed = all(x is None or x.is_contiguous() for x in (input, *others))
    return ROW_MAJOR if is_packed else format_of(input)


def _running(
    input: Tensor, mean: Tensor | None, variance: Tensor | None, eps: float
) -> tuple[Tensor, Tensor]:
    if mean is None or variance is None:
        raise OpError("argument", "outside training, batch norm needs running_mean and running_var")
    return _by_channel(mean, input), (_by_channel(variance, input) + eps).rsqrt()


def _native(
    input: Tensor,
    weight: Tensor | None,
    bias: Tensor | None,
    momentum: float,
    eps: float,
    running_mean: Tensor | None = None,
    running_var: Tensor | None = None,
    training: bool = False,
) -> tuple[Tensor, Tensor, Tensor]:
    _check_channels(input)
    parameters = {"weight": weight, "bias": bias, "running_mean": running_mean, "running_var": running_var}
    dtype, x = parameter_dtype(input, input.shape[1], **parameters), wide(input)
    if (running_mean is None) != (running_var is None):
        raise OpError("argument", "running_mean and running_var must be given together")
    if not training:
        mean, rstd = _running(input, running_mean, running_var, eps)
    elif not input.numel():
        raise OpError("shape", f"a batch of shape {input.shape} has no statistics")
    else:
        mean, variance = moments(x, _summed_dims(x))
        rstd = (variance + eps).rsqrt()
        if running_mean is not None and running_var is not None:
            for running, seen in (
                (running_mean, mean),
                (running_var, variance * _count(x) / (_count(x) - 1)),
            ):
                # As in ATen, no version moves: a layer may be called twice before its backward.
                copy_into(running, wide(running) * (1 - momentum) + seen.view(running.shape) * momentum)
    memory_format = _memory_format(input, *parameters.values())
    result = empty(x, x.shape, memory_format)
    Standardised(x, mean, rstd, _by_channel(weight, x)).write(_by_channel(bias, x), result)
    if input.device is not CPU:
        saved = mean.flatten().clone(), rstd.flatten()
    elif training:
        saved = mean.flatten().to(dtype), rstd.flatten().to(dtype)
    else:
        saved = x.new_empty(0, dtype=dtype), x.new_empty(0, dtype=dtype)
    return stored(result, input, memory_format), *saved


def _standardised(input: Any, weight: Any, bias: Any, mean: Any, variance: Any, eps: float) -> Any:
    """For references. The statistics lack the spatial dims."""
    values = (input.T - mean.T.reshape(len(mean.T), -1)) / np.sqrt(variance.T.reshape(len(mean.T), -1) + eps)
    values = values if weight is None else values * weight.reshape(-1, 1)
    return (values if bias is None else values + bias.reshape(-1, 1)).T


def _native_reference(
    input: Any, weight: Any, bias: Any, eps: float, training: bool = False, **rest: Any
) -> Any:
    if not training:
        result = _standardised(
            input, weight, bias, rest["running_mean"].ravel(), rest["running_var"].ravel(), eps
        )
        return result, np.zeros(()), np.zeros(())
    mean, variance = input.mean(_summed_dims(input)), input.var(_summed_dims(input))
    return _standardised(input, weight, bias, mean, variance, eps), mean, (variance + eps) ** -0.5


def _updates(input: Any, momentum: float, training: bool = False, **rest: Any) -> dict[str, Any]:
    """Instance norm averages the statistics of its images."""
    dims = _summed_dims(input)[rest.get("use_input_stats", False) :]
    if not (training or rest.get("use_input_stats")) or rest.get("running_mean") is None or not input.size:
        return {}
    seen = {"running_mean": input.mean(dims), "running_var": input.var(dims, ddof=1)}
    return {
        k: rest[k] * (1 - momentum) + x.reshape(-1, input.shape[1]).mean(0) * momentum
        for k, x in seen.items()
    }


def _gradient(
    position: int,
    grad: tuple[Tensor, ...],
    input: Tensor,
    weight: Tensor | None,
    result1: Tensor,
    result2: Tensor,
    eps: float,
    running_mean: Tensor | None = None,
    running_var: Tensor | None = None,
    training: bool = False,
) -> Tensor:
    if any(x is not None for x in grad[1:]):
        raise OpError("autograd", "the statistics that batch norm saves are without a derivative")
    saved = running_mean, running_var, result1, result2
    return ops.native_batch_norm_backward(grad[0], input, weight, *saved, training, eps, only(position))[
        position
    ]


_NATIVE: dict[str, Any] = {
    "derivatives": gradients(_gradient, "input", "weight", "bias"),
    "updates": _updates,
}
_EVALUATING = Sample(Like("m 3 n"), _SCALE, _SHIFT, _SHIFT, _SCALE, False, 0.1, 1e-5)
define_layer(
    "batch_norm, with the mean and the reciprocal standard deviation that its gradient needs.",
    f"native_batch_norm(Tensor input, {_AFFINE}, {_RUNNING}, {_SETTINGS}) -> {_THREE}",
    _native,
    _native_reference,
    Sample(_IMAGES, _SCALE, _SHIFT, None, None, True, 0.1, 1e-5),
    Sample(_ROWS, None, None, None, None, True, 0.1, 0.5),
    _EVALUATING,
    **_NATIVE,
)
define_layer(
    "native_batch_norm, under a schema that declares what it writes.",
    [
        f"_native_batch_norm_legit(Tensor input, {_AFFINE}, Tensor(a!) running_mean, Tensor(b!) running_var,"
        f" {_SETTINGS}) -> {_THREE}",
        f"_native_batch_norm_legit.no_stats(Tensor input, {_AFFINE}, {_SETTINGS}) -> {_THREE}",
    ],
    _native,
    _native_reference,
    Sample(_IMAGES, _SCALE, _SHIFT, True, 0.1, 1e-5),
    _EVALUATING,
    **_NATIVE,
)
define_layer(
    "native_batch_norm outside training.",
    f"_native_batch_norm_legit_no_training(Tensor input, {_AFFINE}, Tensor running_mean, Tensor running_var,"
    f" float momentum, float eps) -> {_THREE}",
    _native,
    _native_reference,
    Sample(_IMAGES, _SCALE, _SHIFT, _SHIFT, _SCALE, 0.1, 1e-5),
    **_NATIVE,
)


def _backward_reference(grad_out: Any, input: Any, weight: Any, train: bool, eps: float, **rest: Any) -> Any:
    mean, rstd = (
        (rest["save_mean"], rest["save_invstd"])
        if train
        else (rest["running_mean"], (rest["running_var"] + eps) ** -0.5)
    )
    grad, dims = np.moveaxis(grad_out, 1, -1), tuple(range(input.ndim - 1))
    unit = (np.moveaxis(input, 1, -1) - mean) * rstd
    slope = grad - grad.mean(dims) - unit * (grad * unit).mean(dims) if train else grad
    of_input = np.moveaxis(slope * rstd * (1 if weight is None else weight), -1, 1)
    return wanted((of_input, (grad * unit).sum(dims), grad.sum(dims)), rest["output_mask"])


@layer(
    f"native_batch_norm_backward(Tensor grad_out, Tensor input, Tensor? weight, {_RUNNING},"
    f" Tensor? save_mean, Tensor? save_invstd, bool train, float eps, bool[3] output_mask) -> {_THREE}",
    reference=_backward_reference,
    samples=(
        Sample(_IMAGES, _IMAGES, _SCALE, None, None, _SHIFT, _SCALE, True, 1e-5, (True,) * 3),
        Sample(_ROWS, _ROWS, None, _SHIFT, _SCALE, None, None, False, 0.1, only(0)),
    ),
)
def native_batch_norm_backward(
    grad_out: Tensor,
    input: Tensor,
    weight: Tensor | None,
    train: bool,
    eps: float,
    output_mask: tuple[bool, ...],
    **statistics: Any,
) -> tuple[Tensor | None, ...]:
    """The gradients of batch_norm's input, weight and bias; None where output_mask is False."""
    _check_channels(input)
    check_operand(grad_out, "grad_out", input.shape, input.dtype)
    check_mask(output_mask)
    used = {name: x for name, x in statistics.items() if name.startswith("save") == train}
    dtype = parameter_dtype(input, input.shape[1], weight=weight, **used)
    if train and any(x is None for x in used.values()):
        raise OpError("argument", "in training, the gradient needs save_mean and save_invstd")
    x, grad, dims, (first, second) = wide(input), wide(grad_out), _summed_dims(input), used.values()
    mean, rstd = (_by_channel(first, x), _by_channel(second, x)) if train else _running(x, first, second, eps)
    standardised, of_input = Standardised(x, mean, rstd, _by_channel(weight, x)), None
    sums = standardised.parameter_gradients(grad, dims)
    if output_mask[0]:
        is_alike = format_of(grad_out) is format_of(input) and grad_out.meta.is_dense
        memory_format = _memory_format(input) if is_alike else format_of(input)
        of_input = empty(x, x.shape, memory_format)
        if train:
            standardised.write_gradient(grad, dims, sums, of_input)
        else:
            ops.mul(grad, standardised.scale, out=of_input)
        of_input = stored(of_input, input, memory_format)
    return of_input, *(
        x.flatten().to(dtype) if asked else None for x, asked in zip(sums, output_mask[1:], strict=True)
    )


def _check_several(count: int, input: Tensor) -> None:
    if count == 1:
        raise OpError("shape", f"the statistics of the shape {input.shape} would each come from one value")


@layer(
    f"batch_norm(Tensor input, {_RUNNING}, Tensor? weight=None, Tensor? bias=None, bool training=False,"
    " float momentum=0.1, float eps=1e-05) -> Tensor",
    f"batch_norm.aten(Tensor input, {_AFFINE}, {_RUNNING}, {_SETTINGS}, bool cudnn_enabled) -> Tensor",
    reference=lambda input, **arguments: _native_reference(input, **arguments)[0] if input.size else input,
    samples=(Sample(_IMAGES, None, None, _SCALE, _SHIFT, True), Sample(Like("m 3 n"), _SHIFT, _SCALE)),
    composite=True,
    functional_name="batch_norm",
    updates=_updates,
)
def batch_norm(input: Tensor, cudnn_enabled: bool | None = None, **arguments: Any) -> Tensor:
    """Each channel standardised, times weight, plus bias. Training updates the running statistics."""
    training, eps = arguments["training"], arguments["eps"]
    if cudnn_enabled is None:  # only the functional spelling checks these
        _check_several(_count(input) if training and input.ndim else 0, input)
        if eps < 0 or (training and not eps):
            raise OpError("argument", f"eps may not be negative, or 0 in training, but it is {eps}")
    if input.numel():
        return ops.native_batch_norm(input, **arguments)[0]
    parameters = (arguments[name] for name in ("weight", "bias"))
    return sum((x.sum() for x in parameters if x is not None), input.clone())  # they get gradients of zero


def _instance_reference(
    input: Any, weight: Any, bias: Any, use_input_stats: bool, eps: float, **rest: Any
) -> Any:
    if not input.size:
        return input
    dims = tuple(range(2, input.ndim))
    statistics = (
        (input.mean(dims), input.var(dims))
        if use_input_stats
        else (rest["running_mean"], rest["running_var"])
    )
    return _standardised(input, weight, bias, *statistics, eps)


@layer(
    "instance_norm(Tensor input, Tensor? running_mean=None, Tensor? running_var=None, Tensor? weight=None,"
    " Tensor? bias=None, bool use_input_stats=True, float momentum=0.1, float eps=1e-05) -> Tensor",
    f"instance_norm.aten(Tensor input, {_AFFINE}, {_RUNNING}, bool use_input_stats, float momentum,"
    " float eps, bool cudnn_enabled) -> Tensor",
    reference=_instance_reference,
    samples=(Sample(Like("b 3 4 n"), weight=_SCALE, bias=_SHIFT), Sample(Like("b n 5"))),
    composite=True,
    functional_name="instance_norm",
    updates=_updates,
)
def instance_norm(
    input: Tensor,
    use_input_stats: bool,
    momentum: float,
    eps: float,
    cudnn_enabled: bool | None = None,
    **parameters: Any,
) -> Tensor:
    """Each channel of each image with mean 0 and variance 1, times weight, plus bias."""
    _check_channels(input)
    batch, channels, *sizes = input.shape
    _check_several(prod(sizes) if use_input_stats and cudnn_enabled is None else 0, input)
    parameter_dtype(input, channels, **parameters)
    repeated: Any = {name: x if x is None else x.repeat(batch) for name, x in parameters.items()}
    joined = input.contiguous().view(1, batch * channels, *sizes)
    result = batch_norm(
        joined, cudnn_enabled=False, training=use_input_stats, momentum=momentum, eps=eps, **repeated
    )
    for name in ("running_mean", "running_var") if use_input_stats and input.numel() else ():
        if parameters[name] is not None:
            parameters[name].detach().copy_(repeated[name].detach().view(batch, channels).mean(0))
    return result.view(input.shape)
