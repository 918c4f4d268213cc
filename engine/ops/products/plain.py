"""Products with nothing added: mm, mv, bmm, dot and matmul."""

from collections.abc import Callable
from functools import partial
from math import prod
from typing import Any

from opscope.engine.core.lazy import np
from opscope.engine.core.meta import TensorMeta
from opscope.engine.core.tensor import Tensor
from opscope.engine.dispatch.op import Form, Like, Sample
from opscope.engine.dispatch.traits import Trait
from opscope.engine.ops.declare import define_op
from opscope.engine.ops.elementwise import NUMBERS, conj
from opscope.engine.ops.products import contraction
from opscope.engine.ops.products.driver import Product
from opscope.engine.ops.views.shapes import view_strides

# BLAS adds in order within each block, so the error grows with the inner size.
define_product = partial(define_op, "product", dtypes=NUMBERS, tolerance_ulp=32)


def sample(*dims: str, **options: object) -> Sample:
    """A call on positive tensors, whose sums do not cancel."""
    return Sample(*(Like(words, low=0.5, high=2.0) for words in dims), **options)


def adjoint(matrices: Tensor) -> Tensor:
    return conj(matrices).transpose(-2, -1)


def _as_matrices(grad: Tensor, a: TensorMeta, b: TensorMeta) -> Tensor:
    """A product's gradient, with the dims back that vector factors lack."""
    grad = grad.unsqueeze(-1) if b.ndim == 1 else grad
    return grad.unsqueeze(-2) if a.ndim == 1 else grad


def _is_column_major(matrix: TensorMeta) -> bool:
    return matrix.strides == (1, matrix.shape[0])


def mm_left_gradient(grad: Tensor, a: TensorMeta, b: Tensor) -> Tensor:
    """As in PyTorch, a column-major factor gets a column-major gradient."""
    return conj(b).mm(grad.t()).t() if _is_column_major(a) else grad.mm(adjoint(b))


def mm_right_gradient(grad: Tensor, a: Tensor, b: TensorMeta) -> Tensor:
    return grad.t().mm(conj(a)).t() if _is_column_major(b) else adjoint(a).mm(grad)


def _rows(batch: TensorMeta) -> TensorMeta:
    """The one tall matrix that a batch is reshaped to."""
    shape = (prod(batch.shape[:-1]), batch.shape[-1])
    return batch.replace(shape=shape, strides=view_strides(batch, shape), names=None)


def left_gradient(grad: Tensor, a: TensorMeta, b: Tensor) -> Tensor:
    if b.ndim == 2 <= a.ndim:
        product = mm_left_gradient(grad.flatten(0, -2), a if a.ndim == 2 else _rows(a), b)
        return product if a.ndim == 2 else product.reshape(a.shape)
    product = _as_matrices(grad, a, b.meta) @ adjoint(b.unsqueeze(-1) if b.ndim == 1 else b)
    return product.squeeze(-2) if a.ndim == 1 else product


def right_gradient(grad: Tensor, a: Tensor, b: TensorMeta) -> Tensor:
    if a.ndim == 1 and b.ndim > 2:  # PyTorch computes `b.mT @ a`
        return grad.flatten().outer(conj(a)).reshape(*grad.shape, *a.shape).mT
    grad, a = _as_matrices(grad, a.meta, b), a.unsqueeze(0) if a.ndim == 1 else a
    if b.ndim <= 2:  # one tall product, in place of a batch that autograd would then sum
        a, grad = a.flatten(0, -2), grad.flatten(0, -2)
        return mm_right_gradient(grad, a, b) if b.ndim == 2 else adjoint(a).mm(grad).squeeze(-1)
    return adjoint(a) @ grad


def _define(
    kernel: Product,
    summary: str,
    *samples: Sample,
    gradients: tuple[Callable[..., Tensor], ...],
    **fields: Any,
) -> None:
    second = kernel.labels[1]
    define_product(
        summary,
        [f"{kernel.name}(Tensor self, Tensor {second}) -> Tensor"],
        lambda input, out=None, **other: kernel(input, other[second], out),
        lambda input, **other: np.matmul(input, other[second]),
        forms=Form.FUNCTIONAL | Form.OUT,
        samples=samples,
        derivatives=dict(zip(kernel.labels, gradients, strict=True)),
        **fields,
    )


_define(
    Product("mm", ("input", "mat2"), ((2,), (2,)), contraction.matmul),
    "The product of two matrices.",
    sample("m k", "k n"),
    sample("m 0", "0 n"),
    gradients=(
        lambda grad, input_meta, mat2: mm_left_gradient(grad, input_meta, mat2),
        lambda grad, input, mat2_meta: mm_right_gradient(grad, input, mat2_meta),
    ),
)
_define(
    Product("mv", ("input", "vec"), ((2,), (1,)), contraction.matmul),
    "The product of a matrix and a vector.",
    sample("m n", "n"),
    gradients=(lambda grad, vec: grad.outer(conj(vec)), lambda grad, input: adjoint(input).mv(grad)),
)
_define(
    Product("bmm", ("input", "mat2"), ((3,), (3,)), contraction.bmm),
    "The products of two batches of matrices, pair by pair.",
    sample("3 m k", "3 k n"),
    gradients=(lambda grad, mat2: grad.bmm(adjoint(mat2)), lambda grad, input: adjoint(input).bmm(grad)),
)
_define(
    Product("dot", ("input", "tensor"), ((1,), (1,)), contraction.matmul),
    "The inner product of two vectors, with no conjugation.",
    sample("n", "n"),
    gradients=(lambda grad, tensor: grad * conj(tensor), lambda grad, input: grad * conj(input)),
)
_define(
    Product("matmul", ("input", "other"), (None, None), contraction.matmul),
    "The product of vectors, matrices or batches of matrices, whose batch dims broadcast.",
    sample("m k", "k n"),
    sample("n", "n"),
    sample("m", "2 m n"),
    sample("2 m n", "n"),
    sample("2 m k", "k n"),
    sample("2 1 m k", "3 k n"),
    gradients=(
        lambda grad, input_meta, other: left_gradient(grad, input_meta, other),
        lambda grad, input, other_meta: right_gradient(grad, input, other_meta),
    ),
    operator="matmul",
    traits=Trait.ANY_RANK,
)
