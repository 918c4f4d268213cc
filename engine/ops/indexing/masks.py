"""Where a mask holds: nonzero, masked_select and masked_scatter."""

from typing import Any

from opscope.engine.backends.jobs import ArrayRef, LoopNest
from opscope.engine.backends.swept_jobs import ListingJob
from opscope.engine.core import dtypes
from opscope.engine.core.device import CPU
from opscope.engine.core.errors import OpError
from opscope.engine.core.lazy import np
from opscope.engine.core.meta import TensorMeta
from opscope.engine.core.strides import Shape, ceil_div
from opscope.engine.core.tensor import Tensor
from opscope.engine.dispatch import indexed
from opscope.engine.dispatch.launch import launch
from opscope.engine.dispatch.op import Form, Like, Sample
from opscope.engine.dispatch.pointwise import Pointwise
from opscope.engine.dispatch.shortcuts import with_shortcuts
from opscope.engine.dispatch.sizes import measured
from opscope.engine.dispatch.trace import Step, label_of, record, untraced
from opscope.engine.dispatch.traits import Role, Trait
from opscope.engine.iterator.config import BINARY
from opscope.engine.iterator.shapes import broadcast_shapes
from opscope.engine.ops.declare import declare, define_op
from opscope.engine.ops.elementwise import ops
from opscope.engine.ops.indexing.operands import (
    INDEX_DTYPES,
    apart_from,
    check_dtype,
    check_like,
    check_operands,
    private,
    result_for,
    row_major_copy,
    starting_as,
    written_in_row_major,
)
from opscope.engine.ops.options import OPTIONS
from opscope.engine.ops.reducing import axes
from opscope.engine.scalar.value import Value

MASK = Like("m n", dtypes.bool_)


@with_shortcuts
def _counted_runs(mask: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """The mask as rows of one length, the count before each row, and the count in all."""
    numel = mask.meta.numel
    run = min(numel, 1024 if mask.device is CPU else 32)
    dense = mask.new_empty((ceil_div(numel, run), run), dtype=dtypes.bool_)
    dense[-1].zero_()
    dense.view(-1)[:numel].view(mask.shape).copy_(mask)
    before = mask.new_zeros(len(dense) + 1, dtype=dtypes.int64)
    ops.cumsum(dense.sum(1), 0, out=before[1:])
    return dense, before, before[-1]


def flat_positions(mask: Tensor, label: str, assumed: int | None = None, what: str = "") -> Tensor:
    """Where a tensor is not zero, in row-major order. Planning assumes that it is everywhere."""
    numel, label = mask.meta.numel, label_of(mask, label)
    if not numel:
        return result_for(mask, (0,), dtype=dtypes.int64)
    with untraced():
        dense, before, total = _counted_runs(mask)
    runs, run = dense.shape
    count = measured(
        total,
        what or f"the count of elements that `{label}` picks",
        numel if assumed is None else assumed,
    )
    result = result_for(mask, (count,), dtype=dtypes.int64)
    inputs = ArrayRef(dtypes.uint8, (run,)), ArrayRef(dtypes.int64, (dtypes.int64.itemsize,))
    job = ListingJob(LoopNest((runs,), (ArrayRef(dtypes.int64, (0,)),), inputs), run, count)
    record(Step("list positions", "in row-major order", job=job, device=mask.device))
    launch(job, [result], [dense, before])
    return result


def _quotient(position: Value, size: Value) -> Value:
    """Floats divide in vectors, and integers do not. This is exact below 2**50, which no mask reaches."""
    return ((position.to(dtypes.float64) + 0.5) * (1 / size.to(dtypes.float64))).to(dtypes.int64)


_QUOTIENT = Pointwise("coordinates", _quotient, ("position", "size"), BINARY)


def coordinates(flat: Tensor, shape: Shape, out: Tensor | None = None) -> Tensor:
    """A row for each row-major position. As in ATen, each column is contiguous."""
    (count,) = flat.shape
    result = result_for(flat, (count, len(shape)), out, strides=(1, count))
    with untraced():
        for dim in reversed(range(1, len(shape) if count else 0)):
            rest = _QUOTIENT(flat, shape[dim], out=result[:, 0] if dim == 1 else None)
            ops.sub(flat, rest, alpha=shape[dim], out=result[:, dim])
            flat = rest
        if len(shape) == 1:
            result[:, 0].copy_(flat)
    return result


def _nonzero_reference(input: Any, as_tuple: bool = False) -> Any:
    return np.nonzero(np.atleast_1d(input)) if as_tuple else np.argwhere(input)


_LISTS: dict[str, Any] = {"differentiable": False, "roles": {"out": Role.INDEX}}


@declare(
    "indexing",
    "nonzero(Tensor self, *, bool as_tuple=False) -> Tensor",
    forms=Form.FUNCTIONAL | Form.OUT,
    reference=_nonzero_reference,
    samples=(Sample(Like("m n", None, 0, 1)), Sample(Like("m 2 n", dtypes.bool_))),
    traits=Trait.SIZED_BY_DATA,
    **_LISTS,
)
def nonzero(input: Tensor, as_tuple: bool = False, out: Tensor | None = None) -> Any:
    """Where the elements are not zero: a row of coordinates for each, or `as_tuple` a tensor for each dim."""
    check_operands("nonzero", input=input)
    if as_tuple and out is not None:
        raise OpError("argument", "nonzero() takes `as_tuple` or `out`, not both")
    flat = flat_positions(apart_from(out, input, "input"), "input")
    return (
        coordinates(flat, input.shape or (1,)).unbind(1) if as_tuple else coordinates(flat, input.shape, out)
    )


@declare(
    "indexing",
    "argwhere(Tensor self) -> Tensor",
    reference=_nonzero_reference,
    traits=Trait.SIZED_BY_DATA,
    **_LISTS,
)
def argwhere(input: Tensor) -> Tensor:
    """nonzero, under NumPy's name."""
    return nonzero(input)


def _static_reference(input: Any, size: int, fill_value: int) -> Any:
    return np.concatenate([np.argwhere(input), np.full((size, input.ndim), fill_value)])[:size]


@declare(
    "indexing",
    "nonzero_static(Tensor self, *, SymInt size, int fill_value=-1) -> Tensor",
    forms=Form.FUNCTIONAL | Form.OUT,
    reference=_static_reference,
    samples=(Sample(Like("m n", None, 0, 1), size=7),),
    **_LISTS,
)
def nonzero_static(input: Tensor, size: int, fill_value: int, out: Tensor | None = None) -> Tensor:
    """The first `size` rows of nonzero, filled up with `fill_value`."""
    if size < 0:
        raise OpError("argument", f"nonzero_static() needs a size of 0 or more, not {size}")
    with untraced():
        found = nonzero(input)[:size]
    result = result_for(found, (size, input.ndim), out).fill_(fill_value)
    result[: len(found)].copy_(found)
    return result


def joint_shape(op_name: str, input: Tensor, mask: Tensor) -> Shape:
    check_operands(op_name, input=input, mask=mask)
    check_dtype(mask, "mask", [dtypes.bool_])
    return broadcast_shapes(
        (f"`{label_of(x, label)}`", x.shape) for label, x in (("input", input), ("mask", mask))
    )


def _select_reference(input: Any, mask: Any) -> Any:
    input, mask = np.broadcast_arrays(input, mask)
    return input[mask]


def _select_gradient(grad: Tensor, input: Tensor, mask: Tensor) -> Tensor:
    return ops.zeros_like(input.expand(joint_shape("masked_select", input, mask))).masked_scatter_(mask, grad)


@declare(
    "indexing",
    "masked_select(Tensor self, Tensor mask) -> Tensor",
    forms=Form.FUNCTIONAL | Form.OUT,
    reference=_select_reference,
    samples=(Sample(Like(), MASK), Sample(Like("n"), MASK)),
    derivatives={"input": _select_gradient},
    traits=Trait.COPIES | Trait.SIZED_BY_DATA,
)
def masked_select(input: Tensor, mask: Tensor, out: Tensor | None = None) -> Tensor:
    """The elements where `mask` holds, in row-major order."""
    shape, label = joint_shape("masked_select", input, mask), label_of(input, "input")
    picks = flat_positions(apart_from(out, mask, "mask").expand(shape), label_of(mask, "mask"))
    whole = row_major_copy(apart_from(out, input, "input").expand(shape))
    return indexed.flat(whole, picks, label).read(result_for(input, picks.shape, out), "masked_select")


def _scatter_reference(input: Any, mask: Any, source: Any) -> Any:
    result, mask = map(np.array, np.broadcast_arrays(input, mask))
    result[mask] = source.ravel()[: mask.sum()]
    return result


@declare(
    "indexing",
    "masked_scatter_backward(Tensor grad_output, Tensor mask, SymInt[] sizes) -> Tensor",
    forms=Form.FUNCTION,
    reference=lambda grad_output, mask, sizes: np.concatenate(
        [_select_reference(grad_output, mask), np.zeros(sizes, grad_output.dtype).ravel()]
    )[: np.prod(sizes, dtype=int)].reshape(sizes),
    samples=(Sample(Like("3 4"), MASK._replace(dims="3 4"), (2, 7)),),
    composite=True,
    traits=Trait.COPIES,
)
def masked_scatter_backward(grad_output: Tensor, mask: Tensor, sizes: Shape) -> Tensor:
    """The gradient of masked_scatter's source: the elements where `mask` holds, and then zeros."""
    result = grad_output.new_zeros(sizes)
    used = grad_output.masked_select(mask)[: result.numel()]
    result.view(-1)[: len(used)].copy_(used)
    return result


def _source_gradient(grad: Tensor, mask: Tensor, source_meta: TensorMeta) -> Tensor:
    return masked_scatter_backward(grad, mask, source_meta.shape)


@declare(
    "indexing",
    "masked_scatter(Tensor self, Tensor mask, Tensor source) -> Tensor",
    forms=Form.FUNCTIONAL | Form.INPLACE,
    reference=_scatter_reference,
    samples=(Sample(Like(), MASK, Like()), Sample(Like(), MASK._replace(dims="n"), Like("n m"))),
    derivatives={"input": lambda grad, mask: grad.masked_fill(mask, 0), "source": _source_gradient},
    traits=Trait.COPIES | Trait.SIZED_BY_DATA,
)
def masked_scatter(input: Tensor, mask: Tensor, source: Tensor, out: Tensor | None = None) -> Tensor:
    """`input`, with the elements of `source`, one after another, where `mask` holds."""
    shape = joint_shape("masked_scatter", input, mask)
    check_operands("masked_scatter", input=input, source=source)
    check_like(source, "source", input)
    if out is not None and shape != out.shape:
        raise OpError("shape", f"`{label_of(mask, 'mask')}` {mask.shape} does not expand to {out.shape}")
    whole = mask.expand(shape)
    picks = flat_positions(whole, label_of(mask, "mask"), min(whole.numel(), source.numel()))
    if len(picks) > source.numel():
        raise OpError(
            "shape",
            f"the mask picks {len(picks):,}, but `{label_of(source, 'source')}` has {source.numel():,}",
        )
    values = private(source.flatten()[: len(picks)], out)
    result = starting_as(input.expand(shape) if out is None else input, out)
    with written_in_row_major(result) as target:
        indexed.flat(target, picks).write(values, "masked_scatter", distinct=True)
    return result


@declare(
    "reduction",
    "count_nonzero(Tensor self, int[1]? dim=None) -> Tensor",
    reference=lambda input, dim: np.sum(input != 0, axes(input, dim)),
    samples=(Sample(Like("m n", None, 0, 1)), Sample(Like("m 2 n", None, 0, 1), (0, -1))),
    differentiable=False,
)
def count_nonzero(input: Tensor, dim: tuple[int, ...] | None) -> Tensor:
    """How many elements are not zero, over some dims or all."""
    return input.bool().sum(dim)


def _define_triangle(name: str, side: str) -> None:
    def run(row: int, col: int, offset: int, dtype: dtypes.DType | None, **options: Any) -> Tensor:
        if (dtype := dtype or dtypes.int64) not in INDEX_DTYPES:
            raise OpError("dtype", f"{name}_indices gives int64 or int32, not {dtype}")
        inside = getattr(ops.ones(row, col, dtype=dtypes.bool_, **options), name)(offset)
        # The count of those on or below a diagonal, less that of those that would lie past the last column.
        diagonal = offset if name == "tril" else offset - 1
        below = sum(
            sign * _triangular(size + diagonal)
            for sign, size in ((1, row), (-1, 0), (-1, row - col), (1, -col))
        )
        with untraced():
            flat = flat_positions(inside, "", below if name == "tril" else row * col - below)
            return coordinates(flat, inside.shape).t().to(dtype, copy=True)

    define_op(
        "factory",
        f"The rows, and then the columns, of a matrix's elements on and {side} a diagonal.",
        [f"{name}_indices(int row, int col, int offset=0, *, {OPTIONS}) -> Tensor"],
        run,
        lambda row, col, offset, **_: np.array(getattr(np, f"{name}_indices")(row, offset, col)),
        forms=Form.FUNCTION,
        dtypes=INDEX_DTYPES,
        samples=(Sample(4, 6), Sample(5, 3, -1), Sample(3, 3, 2)),
    )


def _triangular(n: int) -> int:
    return max(n, 0) * (n + 1) // 2


_define_triangle("tril", "below")
_define_triangle("triu", "above")
