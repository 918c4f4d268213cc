"""The softmaxes and layer norm, whose kernels want contiguous tensors and use no iterator."""

from opscope.engine.aten.declare import plan
from opscope.engine.aten.steps import empty, iterate, kernel, on_cpu, own_loop
from opscope.engine.core import dtypes
from opscope.engine.core.tensor import Tensor
from opscope.engine.ops.comparison import PREDICATE
from opscope.engine.ops.elementwise import ops

own_loop("layer_norm", "native_layer_norm", after_contiguous=("input", "weight", "bias"), gpu=True)
own_loop("native_layer_norm_backward", after_contiguous=("input", "weight", "bias", "grad_out"))
own_loop("_softmax_backward_data", "_log_softmax_backward_data", after_contiguous=("grad_output", "output"))


@plan("_safe_softmax", gpu=True)
def _safe_softmax(input: Tensor, dim: int, result: Tensor) -> Tensor:
    weights = input.softmax(dim, result.dtype)
    is_masked = iterate(PREDICATE, [None], input).all(dim, keepdim=True)
    return ops.where(is_masked, weights.new_empty(()), weights, out=weights)


@plan("softmax", "log_softmax", gpu=True)
def _softmax(input: Tensor, result: Tensor) -> None:
    widens_half = not on_cpu(input) and (input.dtype, result.dtype) == (dtypes.float16, dtypes.float32)
    source = input if widens_half else input.to(result.dtype)
    if input.meta.numel:
        kernel(source.contiguous())
        result.copy_(result if result.meta.is_contiguous else empty(result))
