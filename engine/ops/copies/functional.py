"""ATen's functional forms of writes: `copy`, `fill`, and the gradients of windows."""

from typing import Any

from opscope.engine.autograd.views import add_into
from opscope.engine.core.errors import OpError
from opscope.engine.core.lazy import np
from opscope.engine.core.overlap import overlaps_itself
from opscope.engine.core.strides import Shape
from opscope.engine.core.tensor import Tensor
from opscope.engine.dispatch.binding import describe_type
from opscope.engine.dispatch.op import Form, Like, Sample
from opscope.engine.dispatch.registry import FUNCTIONS
from opscope.engine.ops.declare import declare
from opscope.engine.ops.elementwise import ops


def copy_with_gaps(input: Tensor) -> Tensor:
    """A copy with the very same strides, unless its elements would then share addresses."""
    if overlaps_itself(input.meta):
        return input.clone()
    return ops.empty_strided(input.shape, input.stride(), dtype=input.dtype, device=input.device).copy_(input)


def _require_tensor(input: object, name: str) -> None:
    if not isinstance(input, Tensor):
        raise OpError("argument", f"{name}() needs `input` to be Tensor, not {describe_type(input)}")


def copy(input: Tensor, src: Tensor, non_blocking: bool = False) -> Tensor:
    """`copy_`, on a clone with the same strides."""
    _require_tensor(input, "copy")
    return copy_with_gaps(input).copy_(src)


def fill(input: Tensor, value: Any) -> Tensor:
    """`fill_`, on a new tensor like `input`."""
    _require_tensor(input, "fill")
    return ops.empty_like(input).fill_(value)


FUNCTIONS.update(copy=copy, fill=fill)  # their records are those of the in-place forms


def _summed_at(grad: Any, positions: Any, shape: Shape) -> Any:
    total = np.zeros(int(np.prod(shape)), grad.dtype)
    np.add.at(total, positions, grad)
    return total.reshape(shape)


def _numbered(shape: Shape) -> Any:
    return np.arange(int(np.prod(shape))).reshape(shape)


@declare(
    "copy",
    "diagonal_backward(Tensor grad_output, SymInt[] input_sizes, int offset, int dim1, int dim2) -> Tensor",
    forms=Form.FUNCTION,
    reference=lambda grad_output, input_sizes, offset, dim1, dim2: _summed_at(
        grad_output, np.diagonal(_numbered(input_sizes), offset, dim1, dim2), input_sizes
    ),
    samples=(Sample(Like("3 4"), (4, 3, 5), -1, 2, 0),),
    composite=True,
)
def diagonal_backward(grad_output: Tensor, input_sizes: Shape, offset: int, dim1: int, dim2: int) -> Tensor:
    """The gradient of diagonal: zeros, with grad_output on that diagonal."""
    result = grad_output.new_zeros(input_sizes)
    result.diagonal(offset, dim1, dim2).copy_(grad_output)
    return result


def _unfold_backward_reference(grad_in: Any, input_sizes: Shape, dim: int, size: int, step: int) -> Any:
    windows = np.lib.stride_tricks.sliding_window_view(np.atleast_1d(_numbered(input_sizes)), size, dim)
    dim %= max(len(input_sizes), 1)
    return _summed_at(grad_in, windows.take(range(0, windows.shape[dim], step), dim), input_sizes)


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
