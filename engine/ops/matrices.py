"""Small operations on vectors and matrices, as compositions."""

from typing import Any

from opscope.engine.core import dtypes
from opscope.engine.core.errors import OpError
from opscope.engine.core.lazy import np
from opscope.engine.core.strides import Shape, wrap_dim
from opscope.engine.core.tensor import Tensor
from opscope.engine.dispatch.op import Form, Like, Sample
from opscope.engine.dispatch.registry import OPS
from opscope.engine.ops.declare import declare
from opscope.engine.ops.elementwise import ops
from opscope.engine.ops.products import plain  # noqa: F401 (defines dot)
from opscope.engine.ops.views.dims import refuse_names

_DOT = OPS["dot"]


def _embedding_reference(input: Any, offset: int, dim1: int, dim2: int) -> Any:
    side, steps = input.shape[-1] + abs(offset), np.arange(input.shape[-1])
    result = np.zeros((*input.shape[:-1], side, side), input.dtype)
    result[..., steps + max(-offset, 0), steps + max(offset, 0)] = input
    return np.moveaxis(result, (-2, -1), (dim1, dim2))


@declare(
    "copy",
    "diag_embed(Tensor self, int offset=0, int dim1=-2, int dim2=-1) -> Tensor",
    reference=_embedding_reference,
    samples=(Sample(Like("m 3")), Sample(Like("n 2"), -1, 2, 0)),
    derivatives={"input": lambda grad, offset, dim1, dim2: grad.diagonal(offset, dim1, dim2)},
)
def diag_embed(input: Tensor, offset: int, dim1: int, dim2: int) -> Tensor:
    """Matrices of zeros, with the last dim on a diagonal."""
    shape, side = list(input.shape[:-1]), input.size(-1) + abs(offset)
    for dim in sorted(wrap_dim(dim, input.ndim + 1) for dim in (dim1, dim2)):
        shape.insert(dim, side)
    refuse_names(input, "diag_embed")
    return ops.diagonal_backward(input, shape, offset, dim1, dim2)


@declare(
    "copy",
    "diagonal_copy(Tensor self, int offset=0, int dim1=0, int dim2=1) -> Tensor",
    forms=Form.FUNCTION,
    reference=lambda input, offset, dim1, dim2: np.diagonal(input, offset, dim1, dim2),
    samples=(Sample(Like()), Sample(Like("2 m n"), -1, 2, 0)),
    composite=True,
)
def diagonal_copy(input: Tensor, offset: int, dim1: int, dim2: int) -> Tensor:
    """A row-major copy of `diagonal`."""
    diagonal = input.diagonal(offset, dim1, dim2)
    return input.new_empty(diagonal.shape).copy_(diagonal)


@declare(
    "copy",
    "diag(Tensor self, int diagonal=0) -> Tensor",
    reference=lambda input, diagonal: np.diag(input, diagonal),
    samples=(Sample(Like(), 1), Sample(Like("5"), -1)),
    composite=True,
)
def diag(input: Tensor, diagonal: int) -> Tensor:
    """A copy of a matrix's diagonal, or a matrix with a vector on its diagonal."""
    if input.ndim not in (1, 2):
        raise OpError("shape", f"diag() needs a vector or a matrix, not the shape {input.shape}")
    return (ops.diag_embed if input.ndim == 1 else ops.diagonal_copy)(input, diagonal)


@declare(
    "copy",
    "rot90(Tensor self, int k=1, int[] dims=[0, 1]) -> Tensor",
    reference=lambda input, k, dims: np.rot90(input, k, dims),
    samples=(Sample(Like()), Sample(Like("2 m n"), -1, (2, 0)), Sample(Like(), 2), Sample(Like(), 4)),
    derivatives={"input": lambda grad, k, dims: ops.rot90(grad, -k, dims)},
)
def rot90(input: Tensor, k: int, dims: Shape) -> Tensor:
    """A copy, turned by k right angles from the first of two dims towards the second."""
    if len(dims) != 2 or len({wrap_dim(dim, input.ndim) for dim in dims}) != 2:
        raise OpError("argument", f"rot90() needs two different dims of {input.shape}, not {dims}")
    if k % 2:
        return input.flip(dims[k % 4 == 1]).transpose(*dims)
    return input.flip(dims) if k % 4 else input.new_empty(input.shape).copy_(input)


@declare(
    "reduction",
    "trace(Tensor self) -> Tensor",
    reference=lambda input: np.trace(input),
    samples=(Sample(Like()),),
    dtypes=tuple(dtype for dtype in dtypes.ALL if not dtype.is_half and dtype is not dtypes.bool_),
    composite=True,
    tolerance_ulp=4,
    reduction_length=lambda shapes, dim, numel: min(shapes[0]),
)
def trace(input: Tensor) -> Tensor:
    """The sum of a matrix's diagonal."""
    if input.ndim != 2:
        raise OpError("shape", f"trace() needs a matrix, not the shape {input.shape}")
    if input.dtype not in OPS["trace"].dtypes:
        raise OpError("dtype", f"trace is not defined for {input.dtype} tensors")
    return input.diagonal().sum()


@declare(
    "product",
    "vdot(Tensor self, Tensor other) -> Tensor",
    reference=lambda input, other: np.vdot(input, other),
    samples=_DOT.samples,
    dtypes=_DOT.dtypes,
    composite=True,
    tolerance_ulp=_DOT.tolerance_ulp,
)
def vdot(input: Tensor, other: Tensor) -> Tensor:
    """`dot`, with the first vector conjugated."""
    return input.conj().dot(other)
