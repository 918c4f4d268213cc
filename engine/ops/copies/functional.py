"""ATen's functional forms of writes: `copy`, `fill`, and the gradient of unfold."""

from math import prod
from typing import Any

from opscope.engine.autograd.views import add_into
from opscope.engine.core.lazy import np
from opscope.engine.core.overlap import overlaps_itself
from opscope.engine.core.strides import Shape
from opscope.engine.core.tensor import Tensor
from opscope.engine.dispatch.binding import check_types
from opscope.engine.dispatch.op import Form, Like, Sample
from opscope.engine.dispatch.registry import FUNCTIONS
from opscope.engine.ops.declare import declare
from opscope.engine.ops.elementwise import ops


def copy_with_gaps(input: Tensor) -> Tensor:
    """A copy with the very same strides, unless its elements would then share addresses."""
    if overlaps_itself(input.meta):
        return input.clone()
    return ops.empty_strided(input.shape, input.stride(), dtype=input.dtype, device=input.device).copy_(input)


def copy(input: Tensor, src: Tensor, non_blocking: bool = False) -> Tensor:
    """`copy_`, on a clone with the same strides."""
    check_types(Tensor, "copy() needs `input` to be Tensor", input)
    return copy_with_gaps(input).copy_(src)


def fill(input: Tensor, value: Any) -> Tensor:
    """`fill_`, on a new tensor like `input`."""
    check_types(Tensor, "fill() needs `input` to be Tensor", input)
    return ops.empty_like(input).fill_(value)


FUNCTIONS.update(copy=copy, fill=fill)  # their records are those of the in-place forms


def _unfold_backward_reference(grad_in: Any, input_sizes: Shape, dim: int, size: int, step: int) -> Any:
    total = np.zeros(prod(input_sizes), grad_in.dtype)
    numbered = np.arange(total.size).reshape(input_sizes or (1,))
    windows = np.lib.stride_tricks.sliding_window_view(numbered, size, dim)
    dim %= numbered.ndim
    np.add.at(total, windows.take(range(0, windows.shape[dim], step), dim), grad_in)
    return total.reshape(input_sizes)


@declare(
    "reduction",
    "unfold_backward(Tensor grad_in, SymInt[] input_sizes, int dim, int size, int step) -> Tensor",
    forms=Form.FUNCTION,
    reference=_unfold_backward_reference,
    samples=(Sample(Like("2 3 3"), (2, 8), 1, 3, 2),),
    derivatives={"grad_in": lambda grad, dim, size, step: grad.unfold(dim, size, step)},
    tolerance_ulp=4,
)
def unfold_backward(grad_in: Tensor, input_sizes: Shape, dim: int, size: int, step: int) -> Tensor:
    """The gradient of Tensor.unfold: each window added where it lies."""
    result = grad_in.new_zeros(input_sizes)
    add_into(result.unfold(dim, size, step), grad_in)
    return result
