"""Layer normalisation and its backward op, as fused reductions and pointwise steps in float32 or wider."""

from math import prod
from typing import Any

from opscope.engine.core import dtypes
from opscope.engine.core.device import CPU
from opscope.engine.core.errors import OpError
from opscope.engine.core.lazy import np
from opscope.engine.core.strides import Shape
from opscope.engine.core.tensor import Tensor
from opscope.engine.dispatch.op import Form, Like, Sample
from opscope.engine.fusion import compile as fused
from opscope.engine.ops.declare import declare
from opscope.engine.ops.reducing import POSITIVE

_FIELDS: dict[str, Any] = {
    "forms": Form.FUNCTION,
    "dtypes": dtypes.FLOATS,
    "composite": True,
    "tolerance_ulp": 16,
}
_ROWS, _SCALE = Like("m 6"), POSITIVE._replace(dims="6")


def _checked_dims(input: Tensor, normalized_shape: Shape, *parameters: Tensor | None) -> tuple[int, ...]:
    """The dims to normalise over."""
    given = [parameter for parameter in parameters if parameter is not None]
    if not input.dtype.is_floating_point:
        raise OpError("dtype", f"layer norm is not defined for {input.dtype} tensors")
    if not normalized_shape or input.shape[-len(normalized_shape) :] != normalized_shape:
        raise OpError("shape", f"the shape {input.shape} must end in normalized_shape, {normalized_shape}")
    for parameter in given:
        if parameter.shape != normalized_shape:
            raise OpError(
                "shape", f"weight and bias need the shape {normalized_shape}, not {parameter.shape}"
            )
        if parameter.dtype is not given[0].dtype or parameter.dtype not in (input.dtype, input.dtype.opmath):
            raise OpError("dtype", f"a {parameter.dtype} weight or bias does not go with {input.dtype} input")
    return tuple(range(input.ndim - len(normalized_shape), input.ndim))


def _contiguous_opmath(tensor: Tensor) -> Tensor:
    """Row-major, as ATen makes its operands first, and so its results."""
    if tensor.requires_grad and not tensor.has_names():  # its gradient too, even in dims of size 1
        tensor = tensor.flatten().view(tensor.shape)
    return tensor.contiguous().to(tensor.dtype.opmath)


def _trailing(input: Any, normalized_shape: Shape) -> tuple[int, ...]:
    return tuple(range(input.ndim))[-len(normalized_shape) :]


def _reference(input: Any, normalized_shape: Shape, weight: Any, bias: Any, eps: float) -> Any:
    axes = _trailing(input, normalized_shape)
    mean, rstd = input.mean(axes, keepdims=True), (input.var(axes, keepdims=True) + eps) ** -0.5
    scaled = (input - mean) * rstd * (1 if weight is None else weight)
    return scaled + (0 if bias is None else bias), mean, rstd


@declare(
    "reduction",
    "native_layer_norm(Tensor input, SymInt[] normalized_shape, Tensor? weight, Tensor? bias, float eps)"
    " -> (Tensor, Tensor, Tensor)",
    reference=_reference,
    samples=(Sample(_ROWS, (6,), _SCALE, Like("6"), 1e-5), Sample(Like("m 3 4"), (3, 4), None, None, 0.1)),
    **_FIELDS,
)
@fused
def native_layer_norm(
    input: Tensor, normalized_shape: Shape, weight: Tensor | None, bias: Tensor | None, eps: float
) -> tuple[Tensor, Tensor, Tensor]:
    """layer_norm, with the mean and the reciprocal standard deviation that its gradient needs."""
    dims, x = _checked_dims(input, normalized_shape, weight, bias), _contiguous_opmath(input)
    mean = x.mean(dims, keepdim=True)
    centred = x - mean
    rstd = (centred.square().mean(dims, keepdim=True) + eps).rsqrt()
    result = centred * rstd
    if weight is not None:
        result = result * _contiguous_opmath(weight)
    if bias is not None:
        result = result + _contiguous_opmath(bias)
    kept = next(x for x in (weight, bias, input) if x is not None).dtype if input.device is CPU else x.dtype
    return result.to(input.dtype), mean.to(kept), rstd.to(kept)


@declare(
    "reduction",
    "layer_norm(Tensor input, SymInt[] normalized_shape, Tensor? weight=None, Tensor? bias=None,"
    " float eps=1e-05) -> Tensor",
    reference=lambda **arguments: _reference(**arguments)[0],
    samples=(Sample(_ROWS, (6,), _SCALE), Sample(Like("m 3 4"), (3, 4))),
    **_FIELDS,
)
@fused
def layer_norm(**arguments: Any) -> Tensor:
    """input with mean 0 and variance 1 over its last dims, times weight, plus bias."""
    return native_layer_norm(**arguments)[0]


def _backward_reference(
    grad_out: Any, input: Any, normalized_shape: Shape, mean: Any, rstd: Any, weight: Any, **rest: Any
) -> Any:
    axes, count = _trailing(input, normalized_shape), prod(normalized_shape)
    unit, grad = (input - mean) * rstd, grad_out * (1 if weight is None else weight)
    removed = np.sum(grad, axes, keepdims=True) + unit * np.sum(grad * unit, axes, keepdims=True)
    batch = tuple(range(axes[0]))
    results = (rstd * (grad - removed / count), np.sum(grad_out * unit, batch), np.sum(grad_out, batch))
    return tuple(x for x, wanted in zip(results, rest["output_mask"], strict=True) if wanted)


_SAVED = (_ROWS, _ROWS, (6,), Like("m 1", None, -1, 1), POSITIVE._replace(dims="m 1"))


@declare(
    "reduction",
    "native_layer_norm_backward(Tensor grad_out, Tensor input, SymInt[] normalized_shape, Tensor mean,"
    " Tensor rstd, Tensor? weight, Tensor? bias, bool[3] output_mask) -> (Tensor, Tensor, Tensor)",
    reference=_backward_reference,
    samples=(
        Sample(*_SAVED, _SCALE, Like("6"), (True,) * 3),
        Sample(*_SAVED, None, None, (True, False, False)),
    ),
    **_FIELDS,
)
@fused
def native_layer_norm_backward(
    grad_out: Tensor,
    input: Tensor,
    normalized_shape: Shape,
    mean: Tensor,
    rstd: Tensor,
    weight: Tensor | None,
    bias: Tensor | None,
    output_mask: tuple[bool, ...],
) -> tuple[Tensor | None, ...]:
    """The gradients of layer_norm's input, weight and bias; None where output_mask is False."""
    dims = _checked_dims(input, normalized_shape, weight, bias)
    if len(output_mask) != 3 or (output_mask[1] and weight is None) or (output_mask[2] and bias is None):
        raise OpError(
            "argument", "output_mask needs three flags, and False for a weight or bias that is None"
        )
    if grad_out.shape != input.shape:
        raise OpError("shape", f"`grad_out` has shape {grad_out.shape} but `input` has shape {input.shape}")
    per_row = input.shape[: dims[0]] + (1,) * len(dims)
    grad, scale = _contiguous_opmath(grad_out), _contiguous_opmath(rstd).view(per_row)
    unit = (_contiguous_opmath(input) - _contiguous_opmath(mean).view(per_row)) * scale

    def of_parameter(terms: Tensor, parameter: Tensor) -> Tensor:
        return terms.view(prod(per_row), *normalized_shape).sum(0).to(parameter.dtype)

    def of_input(weighted: Tensor) -> Tensor:
        along_unit = unit * (weighted * unit).mean(dims, keepdim=True)
        return ((weighted - weighted.mean(dims, keepdim=True) - along_unit) * scale).to(input.dtype)

    return (
        of_input(grad if weight is None else grad * _contiguous_opmath(weight)) if output_mask[0] else None,
        of_parameter(grad * unit, weight) if output_mask[1] and weight is not None else None,
        of_parameter(grad, bias) if output_mask[2] and bias is not None else None,
    )
