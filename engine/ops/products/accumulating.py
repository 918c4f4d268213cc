"""Products that are added to a tensor: addmm, addmv, baddbmm, addbmm and linear."""

from collections.abc import Callable
from typing import Any

from opscope.engine.core.dtypes import Number
from opscope.engine.core.lazy import np
from opscope.engine.core.meta import TensorMeta
from opscope.engine.core.tensor import Tensor
from opscope.engine.dispatch.op import Form, Sample
from opscope.engine.dispatch.traits import Trait, inner_size_of_all_batches
from opscope.engine.ops.elementwise import conj, scaled
from opscope.engine.ops.products import contraction
from opscope.engine.ops.products.driver import Product
from opscope.engine.ops.products.plain import (
    adjoint,
    define_product,
    left_gradient,
    mm_left_gradient,
    mm_right_gradient,
    right_gradient,
    sample,
)

SCALING = "*, Scalar beta=1, Scalar alpha=1"


def scaled_sum(addend: Any, product: Any, beta: Any, alpha: Any) -> Any:
    """For references: beta 0 is a branch, not a factor."""
    if product.dtype.kind in "iu":
        product, beta, alpha = product.astype(np.int64), int(beta.real), int(alpha.real)
    return (
        alpha * product
        if beta == 0
        else beta * addend.astype(np.result_type(addend, product)) + alpha * product
    )


def scaling_samples(result: str, *factors: str) -> tuple[Sample, ...]:
    """With and without each factor, and an addend that broadcasts."""
    return (
        sample(result, *factors),
        sample(result, *factors, beta=0, alpha=2),
        sample(result.split()[-1], *factors, beta=2, alpha=3),
        sample("", *factors, beta=3),
    )


def _define(
    kernel: Product,
    formula: str,
    dims: tuple[str, str, str],
    gradients: tuple[Callable[..., Tensor], Callable[..., Tensor]],
    product: Callable[[Any, Any], Any] = lambda a, b: np.matmul(a, b),
    **fields: Any,
) -> None:
    left, right, _ = kernel.labels

    def run(
        input: Tensor, beta: Number, alpha: Number, out: Tensor | None = None, **factors: Tensor
    ) -> Tensor:
        return kernel(factors[left], factors[right], out, input, beta, alpha)

    def reference(input: Any, beta: Number, alpha: Number, **factors: Any) -> Any:
        has_terms = factors[left].size > 0
        return scaled_sum(input, product(factors[left], factors[right]), beta, alpha if has_terms else 1)

    without_terms = sample(*(words.replace("k", "0") for words in dims), beta=2)
    define_product(
        f"beta * input + alpha * {formula}. With beta=0, input is not read.",
        [f"{kernel.name}(Tensor self, Tensor {left}, Tensor {right}, {SCALING}) -> Tensor"],
        run,
        reference,
        samples=(*scaling_samples(*dims), without_terms),
        derivatives={"input": lambda grad, beta: scaled(grad, beta), left: gradients[0], right: gradients[1]},
        **fields,
    )


_BATCH_GRADIENTS = (
    lambda grad, batch2, alpha: scaled(grad @ adjoint(batch2), alpha),
    lambda grad, batch1, alpha: scaled(adjoint(batch1) @ grad, alpha),
)

_define(
    Product("addmm", ("mat1", "mat2", "input"), ((2,), (2,)), contraction.matmul),
    "(mat1 @ mat2)",
    ("m n", "m k", "k n"),
    (
        lambda grad, mat1_meta, mat2, alpha: scaled(mm_left_gradient(grad, mat1_meta, mat2), alpha),
        lambda grad, mat1, mat2_meta, alpha: scaled(mm_right_gradient(grad, mat1, mat2_meta), alpha),
    ),
)
_define(
    Product("addmv", ("mat", "vec", "input"), ((2,), (1,)), contraction.matmul),
    "(mat @ vec)",
    ("m", "m k", "k"),
    (
        lambda grad, vec, alpha: scaled(grad.outer(conj(vec)), alpha),
        lambda grad, mat, alpha: scaled(adjoint(mat).mv(grad), alpha),
    ),
)
_define(
    Product("baddbmm", ("batch1", "batch2", "input"), ((3,), (3,)), contraction.bmm),
    "(batch1 @ batch2)",
    ("3 m n", "3 m k", "3 k n"),
    _BATCH_GRADIENTS,
)
_define(
    Product("addbmm", ("batch1", "batch2", "input"), ((3,), (3,)), contraction.summed_bmm),
    "(batch1 @ batch2).sum(0)",
    ("m n", "3 m k", "3 k n"),
    _BATCH_GRADIENTS,
    lambda a, b: np.matmul(a, b).sum(0),
    reduction_length=inner_size_of_all_batches,
)

_LINEAR = Product("linear", ("input", "weight", "bias"), (None, (1, 2)), contraction.linear)


def _linear(input: Tensor, weight: Tensor, bias: Tensor | None, out: Tensor | None = None) -> Tensor:
    return _LINEAR(input, weight, out, bias, beta=0 if bias is None else 1)


def _weight_gradient(grad: Tensor, input: Tensor, weight_meta: TensorMeta) -> Tensor:
    transposed = weight_meta.replace(
        shape=weight_meta.shape[::-1], strides=weight_meta.strides[::-1], names=None
    )
    return right_gradient(grad, input, transposed).t()


define_product(
    "input @ weight.T + bias, as one product.",
    ["linear(Tensor input, Tensor weight, Tensor? bias=None) -> Tensor"],
    _linear,
    lambda input, weight, bias: np.matmul(input, weight.T) + (0 if bias is None else bias),
    forms=Form.FUNCTION | Form.OUT,
    samples=(sample("m k", "n k", "n"), sample("2 m k", "n k"), sample("k", "n k", "n"), sample("m k", "k")),
    derivatives={
        "input": lambda grad, input_meta, weight: left_gradient(grad, input_meta, weight.t()),
        "weight": _weight_gradient,
        "bias": lambda grad: grad,
    },
    traits=Trait.ANY_RANK,
)
