"""A weight as a direction and a length for each of its slices, as `weight_norm` reparametrises it."""

from typing import Any

from opscope.engine.core.errors import OpError
from opscope.engine.core.lazy import np
from opscope.engine.core.tensor import Tensor
from opscope.engine.dispatch.op import Like, Sample
from opscope.engine.ops.networks.layers import check_operand, layer, stored, wide

_FILTERS, _LENGTHS = Like("n 2 3"), Like("n 1 1", None, 0.5, 3)


def _check(v: Tensor, g: Tensor, dim: int) -> None:
    if dim not in (0, v.ndim - 1) or not v.ndim:
        raise OpError("argument", f"dim must be the first or the last of the shape {v.shape}, not {dim}")
    check_operand(g, "g", g.shape if g.numel() == v.shape[dim] else v.shape[dim : dim + 1], v.dtype)


def _for_each_slice(values: Any, v: Any, dim: int) -> Any:
    return values.reshape([size if k == dim else 1 for k, size in enumerate(v.shape)])


def _slice_sums(terms: Tensor, dim: int) -> Tensor:
    return terms.sum([k for k in range(terms.ndim) if k != dim], keepdim=True) if terms.ndim > 1 else terms


def _reference_sums(terms: Any, dim: int) -> Any:
    return np.einsum(terms, range(terms.ndim), [dim])


def _reference(v: Any, g: Any, dim: int) -> Any:
    norms = np.sqrt(_reference_sums(v**2, dim))
    return v * _for_each_slice(g.ravel() / norms, v, dim), norms.reshape(g.shape)


@layer(
    "_weight_norm_interface(Tensor v, Tensor g, int dim=0) -> (Tensor, Tensor)",
    reference=_reference,
    samples=(Sample(_FILTERS, _LENGTHS), Sample(Like("2 3 n"), _LENGTHS._replace(dims="1 1 n"), 2)),
    composite=True,
)
def weight_norm(v: Tensor, g: Tensor, dim: int) -> tuple[Tensor, Tensor]:
    """Each slice of v along a dim, scaled to the length g; and the lengths that they had."""
    _check(v, g, dim)
    norms = _slice_sums(wide(v).square(), dim).sqrt()
    return stored(wide(v) * (_for_each_slice(wide(g), v, dim) / norms), v), norms.view(g.shape)


def _backward_reference(grad_w: Any, saved_v: Any, saved_g: Any, saved_norms: Any, dim: int) -> Any:
    dots, g, norms = _reference_sums(grad_w * saved_v, dim), saved_g.ravel(), saved_norms.ravel()
    along, across = (_for_each_slice(x, saved_v, dim) for x in (g / norms, g * dots / norms**3))
    return grad_w * along - saved_v * across, (dots / norms).reshape(saved_g.shape)


@layer(
    "_weight_norm_interface_backward(Tensor grad_w, Tensor saved_v, Tensor saved_g, Tensor saved_norms,"
    " int dim) -> (Tensor, Tensor)",
    reference=_backward_reference,
    samples=(Sample(_FILTERS, _FILTERS, _LENGTHS, _LENGTHS._replace(low=3, high=5), 0),),
)
def weight_norm_backward(
    grad_w: Tensor, saved_v: Tensor, saved_g: Tensor, saved_norms: Tensor, dim: int
) -> tuple[Tensor, Tensor]:
    """The gradients of _weight_norm_interface's v and g."""
    _check(saved_v, saved_g, dim)
    check_operand(grad_w, "grad_w", saved_v.shape, saved_v.dtype)
    check_operand(saved_norms, "saved_norms", saved_g.shape)
    g, norms = (_for_each_slice(wide(x), saved_v, dim) for x in (saved_g, saved_norms))
    unit = wide(saved_v) / norms
    of_g = _slice_sums(grad_w * unit, dim)
    return stored((grad_w - unit * of_g) * (g / norms), saved_v), stored(of_g.view(saved_g.shape), saved_g)
