"""Einstein summation, as the views, sums and batched products that ATen makes of it."""

import re
from collections import Counter
from collections.abc import Sequence
from math import prod
from typing import Any

from opscope.engine.core.errors import OpError
from opscope.engine.core.lazy import np
from opscope.engine.core.strides import Shape
from opscope.engine.core.tensor import Tensor
from opscope.engine.dispatch.op import Form, Like, Sample
from opscope.engine.dispatch.traits import Trait
from opscope.engine.ops.declare import declare
from opscope.engine.ops.elementwise import NUMBERS

Label = str | int  # a letter, or for a dim under `...` its place from the right, which is negative

_TERM = re.compile(r"([a-zA-Z]*)(\.\.\.)?([a-zA-Z]*)")


def _parts(term: str, equation: str) -> tuple[str, bool, str]:
    if not (found := _TERM.fullmatch(term)):
        raise OpError("argument", f"in {equation!r}, {term!r} must be letters with at most one `...`")
    return found[1], bool(found[2]), found[3]


def _labels(equation: str, shapes: Sequence[Shape]) -> tuple[list[list[Label]], list[Label], list[Label]]:
    """Those of each operand's dims, those of the result's, and those that are summed over."""
    left, arrow, right = equation.replace(" ", "").partition("->")
    if len(terms := left.split(",")) != len(shapes):
        raise OpError("argument", f"{equation!r} is for {len(terms)} operands, but there are {len(shapes)}")
    labels: list[list[Label]] = []
    for term, shape in zip(terms, shapes, strict=True):
        before, has_dots, after = _parts(term, equation)
        spare = len(shape) - len(before + after)
        if spare < 0 or (spare and not has_dots):
            raise OpError("shape", f"in {equation!r}, {term!r} does not fit an operand of shape {shape}")
        labels.append([*before, *range(-spare, 0), *after])
    counts = Counter(label for own in labels for label in own)
    dots = sorted(label for label in counts if isinstance(label, int))
    letters = sorted(label for label in counts if isinstance(label, str))
    before, has_dots, after = _parts(right if arrow else "...", equation)
    kept: list[Label] = [
        *before,
        *dots * has_dots,
        *(after if arrow else (x for x in letters if counts[x] == 1)),
    ]
    if len(set(kept)) < len(kept) or not counts.keys() >= set(kept):
        raise OpError(
            "argument", f"in {equation!r}, each letter of the result must appear once, and in an operand"
        )
    every: list[Label] = [*dots, *letters]
    return labels, kept, [label for label in every if label not in kept]


def _aligned(operand: Tensor, labels: list[Label], order: list[Label]) -> Tensor:
    """With one dim for each label of `order`. A label that repeats takes a diagonal."""
    labels = list(labels)
    while repeated := [dim for dim, label in enumerate(labels) if label in labels[:dim]]:
        dim, first = repeated[0], labels.index(labels[repeated[0]])
        if operand.shape[dim] != operand.shape[first]:
            raise OpError(
                "shape", f"{labels[dim]!r} labels dims of different sizes in the shape {operand.shape}"
            )
        operand = operand.diagonal(0, first, dim).movedim(-1, first)
        del labels[dim]
    for label in order:
        if label not in labels:
            operand, labels = operand.unsqueeze(-1), [*labels, label]
    return operand.permute([labels.index(label) for label in order])


def _contracted(left: Tensor, right: Tensor, summed: list[int]) -> Tensor:
    """The product, summed over dims that both have in full, as one `bmm`. Those dims stay, with size 1."""
    if not summed:
        return left * right
    others = [dim for dim in range(left.ndim) if dim not in summed]
    batch = [dim for dim in others if 1 not in (left.shape[dim], right.shape[dim])]
    rows = [dim for dim in others if dim not in batch and left.shape[dim] != 1]
    columns = [dim for dim in others if dim not in batch + rows]
    if rows and columns and columns[-1] < rows[0]:  # so that the result comes out row-major
        left, right, rows, columns = right, left, columns, rows

    def grouped(tensor: Tensor, *groups: list[int], unused: list[int]) -> Tensor:
        sizes = [prod(tensor.shape[dim] for dim in group) for group in groups]
        return tensor.permute([dim for group in (*groups, unused) for dim in group]).reshape(sizes)

    product = grouped(left, batch, rows, summed, unused=columns).bmm(
        grouped(right, batch, summed, columns, unused=rows)
    )
    shape = [
        *(left.shape[dim] for dim in batch + rows),
        *[1] * len(summed),
        *(right.shape[d] for d in columns),
    ]
    order = batch + rows + summed + columns
    return product.view(shape).permute([order.index(dim) for dim in range(len(order))])


def _terms(shapes: Sequence[Shape], dim: object, numel: int) -> int:
    return max(map(prod, shapes))


def _reference(equation: str, operands: Sequence[Any]) -> Any:
    """NumPy does not sum over `...`, so a result that lacks it gets it, and is summed afterwards."""
    left, arrow, right = equation.replace(" ", "").partition("->")
    if not arrow or "..." in right:
        return np.einsum(equation, *operands)
    spread = np.einsum(f"{left}->...{right}", *operands)
    return spread.sum(tuple(range(spread.ndim - len(right))))


@declare(
    "product",
    "einsum(str equation, Tensor[] operands) -> Tensor",
    forms=Form.FUNCTION,
    reference=_reference,
    dtypes=NUMBERS,
    samples=(
        Sample("ik,jk->ij", Like("m k"), Like("n k")),
        Sample("...ik,kj->...ji", [Like("b m k"), Like("k n")]),
        Sample("iij,k", Like("3 3 n"), Like("m")),
    ),
    composite=True,
    tolerance_ulp=8,
    reduction_length=_terms,
    traits=Trait.ANY_RANK,
)
def einsum(equation: str, operands: tuple[Tensor, ...]) -> Tensor:
    """Products and sums by an equation such as 'ik,kj->ij'. Operands are contracted from the left."""
    labels, kept, summed = _labels(equation, [x.shape for x in operands])
    result, *rest = (_aligned(x, own, kept + summed) for x, own in zip(operands, labels, strict=True))
    for dim, label in enumerate(kept + summed):
        if len(sizes := {x.shape[dim] for x in (result, *rest)} - {1}) > 1:
            what = repr(label) if isinstance(label, str) else "a dim under `...`"
            raise OpError(
                "shape", f"in {equation!r}, {what} has the sizes {sorted(sizes)}, which do not broadcast"
            )
    dims = range(len(kept), result.ndim)
    if not rest:
        return result.sum(tuple(dims)) if dims else result
    while rest:
        other = rest.pop(0)
        ending = [dim for dim in dims if all(x.shape[dim] == 1 for x in rest)]
        result, other = _summed_where_alone(result, other, ending)
        result = _contracted(result, other, [dim for dim in ending if result.shape[dim] != 1])
    return result.view(result.shape[: len(kept)]) if dims else result


def _summed_where_alone(left: Tensor, right: Tensor, dims: list[int]) -> list[Tensor]:
    """A dim that only one of the two has in full is summed before they are multiplied."""
    pairs = (
        (x, [d for d in dims if x.shape[d] != 1 == y.shape[d]]) for x, y in ((left, right), (right, left))
    )
    return [x.sum(alone, keepdim=True) if alone else x for x, alone in pairs]
