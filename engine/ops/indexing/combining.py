"""The reductions that scatter_reduce and index_reduce share, with their reference and gradients."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from math import inf
from typing import Any, NamedTuple

from opscope.engine.backends.jobs import Combine
from opscope.engine.core import dtypes
from opscope.engine.core.dtypes import DType, Number
from opscope.engine.core.errors import OpError
from opscope.engine.core.lazy import np
from opscope.engine.core.strides import Shape
from opscope.engine.core.tensor import Tensor
from opscope.engine.dispatch.indexed import Picked
from opscope.engine.dispatch.traits import ReductionLength, Trait
from opscope.engine.iterator.plan import listed
from opscope.engine.ops.elementwise import conj, ops
from opscope.engine.ops.indexing.operands import as_tensor_like, written_reference

COMBINES: dict[str, Combine] = {"sum": "sum", "prod": "prod", "mean": "sum", "amax": "max", "amin": "min"}


def _longest_dim(shapes: Sequence[Shape], dim: object, numel: int) -> int:
    return 1 + max(max(shape, default=1) for shape in shapes)


def accumulating(traits: Trait = Trait.NONE, terms: ReductionLength = _longest_dim) -> dict[str, Any]:
    """For the record of an op whose writes add up. Each is rounded, and all may go to one place."""
    return {
        "traits": Trait.REDUCES | traits,
        "reduction_length": terms,
        "tolerance_ulp": 8,
        "rounds_midway": True,
    }


def check_reduce(op_name: str, reduce: str, known: Sequence[str], dtype: DType) -> None:
    if reduce not in known:
        raise OpError("argument", f"{op_name}() knows the reductions {listed(known)}, not {reduce!r}")
    if (dtype.is_complex and reduce in ("amax", "amin")) or (dtype is dtypes.bool_ and reduce == "mean"):
        raise OpError("dtype", f"{reduce} is not defined for {dtype} tensors")


def _identity(reduce: str, dtype: DType) -> Number:
    lowest, highest = (-inf, inf) if dtype.is_inexact else dtype.bounds
    return {"prod": 1, "amax": lowest, "amin": highest}.get(reduce, 0)


@contextmanager
def in_float32_if_half(result: Tensor) -> Iterator[Tensor]:
    """ATen's scatters round a half result once. Its other indexed sums round at every write."""
    yield (totals := result.to(result.dtype.opmath))
    if totals is not result:
        result.copy_(totals)


def reduce_into(
    result: Tensor,
    pick: Callable[[Tensor], Picked],
    source: Tensor,
    reduce: str,
    title: str,
    *,
    include_self: bool,
) -> Tensor:
    """Combine `source` with the elements of `result` that `pick` gives."""
    if not include_self:
        pick(result).write(as_tensor_like(_identity(reduce, result.dtype), result), distinct=True)
    pick(result).write(source, title, combine=COMBINES[reduce])
    if reduce != "mean":
        return result
    counts = result.new_full(result.shape, int(include_self), dtype=dtypes.int64)
    pick(counts).write(as_tensor_like(1, counts), combine="sum")
    return result.div_(counts.clamp_min_(1), rounding_mode=None if result.dtype.is_inexact else "floor")


def reduced_reference(
    input: Any, places: Sequence[Any], source: Any, reduce: str, *, include_self: bool
) -> Any:
    # Any one of the values that meet at a place is as good a start for an extreme as its identity.
    start = source if reduce in ("amax", "amin") else int(reduce == "prod")
    result = input if include_self else written_reference(input, places, start)
    result = written_reference(result, places, source, "sum" if reduce == "mean" else reduce)
    if reduce != "mean":
        return result
    counts = np.maximum(1, written_reference(np.full(input.shape, int(include_self)), places, 1, "sum"))
    return result / counts if input.dtype.kind in "fc" else result // counts


class Scattered(NamedTuple):
    """A call of scatter_reduce in which `src` has the shape of `index`, and its gradients."""

    input: Tensor
    dim: int
    positions: Tensor
    src: Tensor
    reduce: str
    include_self: bool
    result: Tensor

    def input_gradient(self, grad: Tensor) -> Tensor:
        input, dim, index, src, reduce, include_self, result = self
        if reduce == "prod":
            nonzero = input.masked_fill(input == 0, 1)
            product = nonzero.scatter_reduce(dim, index, src, reduce, include_self=include_self)
            grad = grad * conj(product) / conj(nonzero)
        elif reduce == "mean":
            grad = self._shared_among_all(grad)
        elif reduce != "sum":
            grad = (input == result) * self._shared_among_ties(grad)
        return grad if include_self else grad.scatter(dim, index, 0)

    def source_gradient(self, grad: Tensor) -> Tensor:
        input, dim, index, src, reduce, include_self, result = self
        if reduce == "sum":
            return grad.gather(dim, index)
        if reduce == "mean":
            return self._shared_among_all(grad).gather(dim, index)
        if reduce != "prod":
            shares = self._shared_among_ties(grad)
            return (src == result.gather(dim, index)) * shares.gather(dim, index)
        # Each factor gets the product of the others, which a division gives unless it is the only zero.
        is_zero = src.eq(0)
        zeros = ops.zeros_like(input).scatter_add(dim, index, is_zero.to(input.dtype)).gather(dim, index)
        is_only_zero = is_zero & (zeros == 1)
        others = input.scatter_reduce(
            dim, index, src.masked_fill(is_only_zero, 1), reduce, include_self=include_self
        )
        by_division = (grad * conj(result)).gather(dim, index) / conj(src.masked_fill(is_zero, 1))
        return ops.where(is_only_zero, (grad * conj(others)).gather(dim, index), by_division)

    def _shared_among_all(self, grad: Tensor) -> Tensor:
        ones = grad.new_ones(()).expand(self.positions.shape)
        counts = ops.full_like(grad, int(self.include_self)).scatter_add(self.dim, self.positions, ones)
        return grad / counts.masked_fill_(counts == 0, 1)

    def _shared_among_ties(self, grad: Tensor) -> Tensor:
        ties = self.src.eq(self.result.gather(self.dim, self.positions)).to(grad.dtype)
        return grad / self.input.eq(self.result).to(grad.dtype).scatter_add(self.dim, self.positions, ties)
