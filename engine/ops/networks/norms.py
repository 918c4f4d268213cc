"""Dividing by a measure of size, and the distances that are made so."""

from typing import Any

from opscope.engine.core import dtypes
from opscope.engine.core.dtypes import DType
from opscope.engine.core.errors import OpError
from opscope.engine.core.lazy import np
from opscope.engine.core.strides import Shape
from opscope.engine.core.tensor import Tensor
from opscope.engine.dispatch.op import Like, Sample
from opscope.engine.fusion import compile as fused
from opscope.engine.iterator.shapes import broadcast_shapes
from opscope.engine.ops.elementwise import INEXACT, ops, result_type
from opscope.engine.ops.networks.layers import check_operand, format_of, layer, narrowed, stored, wide
from opscope.engine.ops.reducing import axes

_SCALE = Like("6", None, 0.5, 3)


def _epsilon(dtype: DType) -> float:
    return 2.0**-52 if dtype.real is dtypes.float64 else 2.0**-23


def _rms_reference(
    input: Any, normalized_shape: Shape, weight: Any, eps: float | None, result_dtype: DType
) -> Any:
    squares = np.mean(input**2, tuple(range(-len(normalized_shape), 0)), keepdims=True)
    eps = float(np.finfo(result_dtype.opmath.numpy).eps) if eps is None else eps
    return input / np.sqrt(squares + eps) * (1 if weight is None else weight)


@layer(
    "rms_norm(Tensor input, SymInt[] normalized_shape, Tensor? weight=None, float? eps=None) -> Tensor",
    reference=_rms_reference,
    samples=(Sample(Like("m 6"), (6,), _SCALE), Sample(Like("m 3 4", None, 0.5, 3), (3, 4), eps=0.1)),
    dtypes=INEXACT,
    composite=True,
)
@fused
def rms_norm(input: Tensor, normalized_shape: Shape, weight: Tensor | None, eps: float | None) -> Tensor:
    """input over its root mean square along its last dims, times weight."""
    if not normalized_shape or input.shape[-len(normalized_shape) :] != normalized_shape:
        raise OpError("shape", f"the shape {input.shape} must end in normalized_shape, {normalized_shape}")
    check_operand(weight, "weight", normalized_shape)
    x = wide(input)
    squares = x.square().mean(tuple(range(-len(normalized_shape), 0)), keepdim=True)
    result = x * (squares + (_epsilon(x.dtype) if eps is None else eps)).rsqrt()
    return stored(result if weight is None else result * weight, input, format_of(input))


def reference_norm(values: Any, p: float, dim: Any) -> Any:
    """It keeps its dims."""
    sizes, dims = np.abs(values), axes(values, dim)
    if np.isinf(p):
        return (np.max if p > 0 else np.min)(sizes, dims, keepdims=True)
    return np.sum(sizes**p, dims, keepdims=True) ** (1 / p) if p else np.sum(sizes != 0, dims, keepdims=True)


@layer(
    "normalize(Tensor input, float p=2.0, int[1] dim=1, float eps=1e-12) -> Tensor",
    reference=lambda input, p, dim, eps: input / np.maximum(reference_norm(input, p, dim), eps),
    samples=(Sample(Like()), Sample(Like("m 3 n", None, 0.5, 3), 1, (1, 2))),
    dtypes=INEXACT,
    composite=True,
)
@fused
def normalize(input: Tensor, p: float, dim: Shape, eps: float) -> Tensor:
    """input over its norm along some dims, or over eps where that is larger."""
    return input / ops.linalg_vector_norm(input, p, dim, keepdim=True).clamp_min(eps)


def _cosine_reference(x1: Any, x2: Any, dim: int, eps: float) -> Any:
    a, b = (x / np.maximum(reference_norm(x, 2, dim), eps) for x in np.broadcast_arrays(x1, x2))
    return np.sum(a * b, axes(a, dim))


@layer(
    "cosine_similarity(Tensor x1, Tensor x2, int dim=1, float eps=1e-08) -> Tensor",
    reference=_cosine_reference,
    samples=(Sample(Like(), Like()), Sample(Like("m 3 n"), Like("3 1"), -2)),
    composite=True,
)
@fused
def cosine_similarity(x1: Tensor, x2: Tensor, dim: int, eps: float) -> Tensor:
    """The cosine of the angle between vectors that lie along a dim."""
    if eps < 0:
        raise OpError("argument", f"eps may not be negative, but it is {eps}")
    dtype, shape = result_type(x1, x2), broadcast_shapes([("x1", x1.shape), ("x2", x2.shape)])
    a, b = (normalize(x.to(dtype.opmath).expand(shape), 2, (dim,), eps) for x in (x1, x2))
    return (a * b).sum(dim).to(dtype)


def _distance_reference(x1: Any, x2: Any, p: float, eps: float, keepdim: bool) -> Any:
    distances = reference_norm(x1 - x2 + eps, p, -1)
    return distances if keepdim or not distances.ndim else distances[..., 0]


@layer(
    "pairwise_distance(Tensor x1, Tensor x2, float p=2, float eps=1e-06, bool keepdim=False) -> Tensor",
    reference=_distance_reference,
    samples=(Sample(Like(), Like()), Sample(Like(), Like("n"), 1, keepdim=True)),
    dtypes=(dtypes.int64, *INEXACT),
    composite=True,
)
@fused
def pairwise_distance(x1: Tensor, x2: Tensor, p: float, eps: float, keepdim: bool) -> Tensor:
    """The norm of x1 - x2 + eps along the last dim."""
    return narrowed(ops.linalg_vector_norm(wide(x1) - wide(x2) + eps, p, -1, keepdim), x1, x2)


def _response_reference(input: Any, size: int, alpha: float, beta: float, k: float) -> Any:
    squares = [
        np.sum(input[:, max(c - size // 2, 0) : c + (size + 1) // 2] ** 2, 1) for c in range(input.shape[1])
    ]
    return input / (k + alpha / size * np.stack(squares, 1)) ** beta if input.size else input


@layer(
    "local_response_norm(Tensor input, int size, float alpha=0.0001, float beta=0.75, float k=1.0) -> Tensor",
    reference=_response_reference,
    samples=(Sample(Like("m 5 n"), 3, 0.5), Sample(Like("b 3 2 n"), 2)),
    composite=True,
)
def local_response_norm(input: Tensor, size: int, alpha: float, beta: float, k: float) -> Tensor:
    """input over (k + alpha * the mean square of `size` channels around it) ** beta."""
    if input.ndim < 3 or size < 1:
        raise OpError(
            "shape", f"`input` needs 3 dims or more and size at least 1, not {input.shape} and {size}"
        )
    if not input.numel():
        return input
    x = wide(input)
    squares = ops.constant_pad_nd(x.square(), (0, 0) * (x.ndim - 2) + (size // 2, (size - 1) // 2))
    return (x / (squares.unfold(1, size, 1).mean(-1) * alpha + k).pow(beta)).to(input.dtype)
