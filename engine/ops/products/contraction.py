"""Any product of the matmul family as one batch of matrix products: shapes, names and strides."""

from math import prod
from typing import NamedTuple

from opscope.engine.core.errors import OpError
from opscope.engine.core.meta import TensorMeta
from opscope.engine.core.names import Names, unify_names
from opscope.engine.core.strides import Shape
from opscope.engine.iterator.coalescing import Loop, coalesce
from opscope.engine.iterator.shapes import broadcast_shapes

Group = tuple[tuple[int, int], ...]  # dims that are walked as one, slowest first, as (size, stride)


class Matrices(NamedTuple):
    """A tensor's dims, grouped into those of a batch of matrices. A group with no dim has size 1."""

    batch: Group
    rows: Group
    columns: Group

    @property
    def sizes(self) -> tuple[int, int, int]:
        batch, rows, columns = (prod(size for size, _ in group) for group in self)
        return batch, rows, columns

    @property
    def strides(self) -> tuple[int, int, int] | None:
        """One stride for each group, or None if some group's dims do not run on from one to the next."""
        merged = [coalesce([Loop(size, (step,)) for size, step in reversed(group)]) for group in self]
        if any(len(loops) > 1 for loops in merged):
            return None
        batch, rows, columns = (loops[0].stride_bytes[0] if loops else 1 for loops in merged)
        return batch, rows, columns

    def folded(self) -> "Matrices":
        """The batch as more rows of one matrix."""
        return Matrices((), self.batch + self.rows, self.columns)


class Contraction(NamedTuple):
    a: Matrices
    b: Matrices
    shape: Shape  # of the result: the dims of a's batch, of a's rows, and of b's columns
    names: Names

    def result(self, meta: TensorMeta) -> Matrices:
        dims = _dims(meta)
        first_row, first_column = len(self.a.batch), len(self.a.batch) + len(self.a.rows)
        return Matrices(dims[:first_row], dims[first_row:first_column], dims[first_column:])

    def with_fewest_copies(self, result: TensorMeta) -> "Contraction":
        """One tall product in place of a batch, if all share `b` and that takes no more copies."""
        if any(size > 1 and stride for size, stride in self.b.batch):
            return self
        folded = self._replace(a=self.a.folded(), b=self.b._replace(batch=()))
        return min(folded, self, key=lambda way: [way.a.strides, way.result(result).strides].count(None))


class Factor(NamedTuple):
    label: str  # in backticks
    meta: TensorMeta


def matmul(a: Factor, b: Factor) -> Contraction:
    """A vector counts as one row on the left and as one column on the right. Batch dims broadcast."""
    left, right = _dims(a.meta), _dims(b.meta)
    inner = -2 if len(right) > 1 else -1
    check_sizes_agree(a, -1, b, inner, "the inner sizes")
    batch = broadcast_shapes((f"the batch of {x.label}", x.meta.shape[:-2]) for x in (a, b))
    rows, columns = left[-2:-1], right[-1:] if len(right) > 1 else ()
    names = unify_names(
        a.meta.all_names[:-2], b.meta.all_names[:-2], (f"the batch of {a.label}", f"that of {b.label}")
    )
    names += a.meta.all_names[-2:-1] + b.meta.all_names[-1:] * len(columns)
    return Contraction(
        Matrices(broadcast_dims(a.meta, batch, skipped=2), rows, left[-1:]),
        Matrices(broadcast_dims(b.meta, batch, skipped=2), (right[inner],), columns),
        (*batch, *(size for size, _ in rows + columns)),
        _distinct(names, a, b),
    )


def bmm(a: Factor, b: Factor) -> Contraction:
    check_sizes_agree(a, 0, b, 0, "the batch sizes")
    return matmul(a, b)


def summed_bmm(a: Factor, b: Factor) -> Contraction:
    """The sum of a batch's products is one product, whose inner dim runs over the batch too."""
    (a_batch, rows, a_inner), (b_batch, b_inner, columns), shape, names = bmm(a, b)
    return Contraction(
        Matrices((), rows, a_batch + a_inner), Matrices((), b_batch + b_inner, columns), shape[1:], names[1:]
    )


def linear(input: Factor, weight: Factor) -> Contraction:
    meta = weight.meta
    check_sizes_agree(input, -1, weight, -1, "the numbers of input features")
    transposed = meta.replace(shape=meta.shape[::-1], strides=meta.strides[::-1], names=meta.all_names[::-1])
    return matmul(input, Factor(weight.label, transposed))


def check_sizes_agree(a: Factor, a_dim: int, b: Factor, b_dim: int, what: str) -> None:
    if (left := a.meta.shape[a_dim]) != (right := b.meta.shape[b_dim]):
        raise OpError(
            "shape",
            f"{a.label} {a.meta.shape} and {b.label} {b.meta.shape} cannot be multiplied: "
            f"{what} are {left} and {right}",
        )


def check_addend(addend: Factor, shape: Shape, *, in_place: bool) -> None:
    """What is added to a product must broadcast to its shape, and have that shape if it is written."""
    own = addend.meta.shape
    pairs = zip(reversed(own), reversed(shape), strict=False)
    if len(own) > len(shape) or any(size not in (1, wanted) for size, wanted in pairs):
        raise OpError("shape", f"{addend.label} {own} does not broadcast to the product's shape {shape}")
    if in_place and own != shape:
        raise OpError(
            "shape", f"{addend.label} {own} is written in place, so it needs the product's shape {shape}"
        )


def broadcast_dims(meta: TensorMeta, shape: Shape, skipped: int = 0) -> Group:
    """A tensor's dims, but for the last `skipped`, expanded to `shape`."""
    own = _dims(meta)[: max(meta.ndim - skipped, 0)]
    padded = ((1, 0),) * (len(shape) - len(own)) + own
    return tuple((size, step if had == size else 0) for size, (had, step) in zip(shape, padded, strict=True))


def _dims(meta: TensorMeta) -> Group:
    return tuple(zip(meta.shape, meta.strides, strict=True))


def _distinct(names: Names, a: Factor, b: Factor) -> Names:
    if repeated := next((name for name in names if name and names.count(name) > 1), None):
        raise OpError(
            "names",
            f"the product of {a.label} {list(a.meta.all_names)} and {b.label} {list(b.meta.all_names)} would "
            f"have two dims named {repeated!r}; rename one first",
        )
    return names
