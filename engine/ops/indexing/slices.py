"""An index for each whole slice: index_select, index_add, index_reduce, index_copy and index_fill."""

from collections.abc import Callable, Sequence
from contextlib import nullcontext
from functools import partial
from typing import Any

from opscope.engine.core import dtypes
from opscope.engine.core.dtypes import DType, Number
from opscope.engine.core.errors import OpError
from opscope.engine.core.lazy import np
from opscope.engine.core.meta import TensorMeta
from opscope.engine.core.numbers import check_fits
from opscope.engine.core.strides import Shape, wrap_dim
from opscope.engine.core.tensor import Tensor
from opscope.engine.dispatch import indexed
from opscope.engine.dispatch.op import Form, Like, Sample
from opscope.engine.dispatch.trace import label_of, labelled
from opscope.engine.dispatch.traits import Trait
from opscope.engine.iterator.ordering import preserved_strides
from opscope.engine.ops.declare import declare
from opscope.engine.ops.elementwise import REAL_NUMBERS, is_readable, ops, scaled
from opscope.engine.ops.indexing import combining
from opscope.engine.ops.indexing.combining import Scattered
from opscope.engine.ops.indexing.operands import (
    ALONG_DIM,
    INDEX_DTYPES,
    apart_from,
    as_tensor_like,
    check_defined,
    check_dtype,
    check_like,
    check_operands,
    in_range,
    positions,
    result_for,
    starting_as,
    written_reference,
)
from opscope.engine.ops.views.dims import spliced

_WIDE, _TALL = Like("m 4"), Like("4 n")
_ADDED = (Sample(_TALL, 0, positions("5", 4), Like("5 n")), Sample(_WIDE, -1, positions("3", 4), Like("m 3")))


def _vector(index: Tensor, allowed: Sequence[DType] = INDEX_DTYPES) -> Tensor:
    label = label_of(index, "index")
    if index.ndim > 1:
        raise OpError("shape", f"`{label}` must have one dim or none, not shape {index.shape}")
    check_dtype(index, "index", allowed)
    return index if index.ndim else labelled(index.view(1), label)


def _picked_shape(input: Tensor, dim: int, index: Tensor) -> Shape:
    if not input.ndim and index.meta.numel != 1:
        raise OpError("shape", f"a 0-dim tensor takes one index, not {index.meta.numel}")
    return spliced(input.shape, dim, index.meta.numel) if input.ndim else ()


def _check_source(source: Tensor, input: Tensor, dim: int, index: Tensor, *, any_rank: bool = False) -> None:
    check_like(source, "source", input)
    wanted = spliced(input.shape or (1,), dim, index.meta.numel)
    if (source.shape or (1,)) != wanted or (bool(source.ndim) != bool(input.ndim) and not any_rank):
        raise OpError(
            "shape",
            f"`{label_of(source, 'source')}` must have a slice of `{label_of(input, 'input')}` "
            f"for each index: shape {wanted if input.ndim else ()}, not {source.shape}",
        )


def _places(input: Any, dim: int, index: Any, *, wraps: bool = False) -> Any:
    """For references: the coordinates in `input` of every element that is picked."""
    ranges = [np.arange(size) for size in input.shape or (1,)]
    ranges[dim] = in_range(index.ravel(), ranges[dim].size, wraps=wraps)
    return np.ix_(*ranges)


def _select_reference(input: Any, dim: int, index: Any) -> Any:
    picked = np.atleast_1d(input)[_places(input, dim, index)]
    return picked if input.ndim else picked[0]


@declare(
    "indexing",
    "index_select(Tensor self, int dim, Tensor index) -> Tensor",
    forms=Form.FUNCTIONAL | Form.OUT,
    positions=ALONG_DIM,
    reference=_select_reference,
    samples=(Sample(_TALL, 0, positions("m", 4)), Sample(_WIDE, 1, positions("n", 4, dtypes.int32))),
    derivatives={
        "input": lambda grad, input_meta, dim, index: grad.new_zeros(input_meta.shape).index_add_(
            dim, index, grad
        )
    },
    traits=Trait.COPIES,
)
def index_select(input: Tensor, dim: int, index: Tensor, out: Tensor | None = None) -> Tensor:
    """The slices along `dim` that `index` lists."""
    check_operands("index_select", input=input, index=index)
    dim, index = wrap_dim(dim, input.ndim), _vector(index)
    result = result_for(input, _picked_shape(input, dim, index), out)
    picked = indexed.slices(apart_from(out, input, "input"), dim, apart_from(out, index, "index"))
    picked.read(result if result.ndim else result.view(1), "index_select")
    return result


def _source_gradient(grad: Tensor, dim: int, index: Tensor, source_meta: TensorMeta) -> Tensor:
    return grad.index_select(dim, index).reshape(source_meta.shape)


def adds_by_scatter(input: Tensor, dim: int, index: Tensor, alpha: Number) -> bool:
    """Whether ATen hands an index_add on to scatter_add."""
    return input.ndim > 1 and dim in (0, input.ndim - 1) and index.dtype is dtypes.int64 and alpha == 1


def _add_reference(input: Any, dim: int, index: Any, source: Any, alpha: Number) -> Any:
    return written_reference(
        input, _places(input, dim, index), source * np.asarray(alpha).astype(input.dtype), "sum"
    )


@declare(
    "indexing",
    "index_add(Tensor self, int dim, Tensor index, Tensor source, *, Scalar alpha=1) -> Tensor",
    forms=Form.ALL,
    positions=ALONG_DIM,
    reference=_add_reference,
    samples=(_ADDED[0], Sample(*_ADDED[1].args, alpha=2)),
    derivatives={
        "input": lambda grad: grad,
        "source": lambda grad, dim, index, source_meta, alpha: scaled(
            _source_gradient(grad, dim, index, source_meta), alpha
        ),
    },
    **combining.accumulating(),
)
def index_add(
    input: Tensor, dim: int, index: Tensor, source: Tensor, alpha: Number = 1, out: Tensor | None = None
) -> Tensor:
    """`input`, with each slice of `alpha * source` added to the slice along `dim` that `index` gives."""
    check_operands("index_add", input=input, index=index, source=source)
    dim, index = wrap_dim(dim, input.ndim), _vector(index)
    _check_source(source, input, dim, index)
    index, source = apart_from(out, index, "index"), apart_from(out, source, "source")
    terms = source if alpha == 1 else source * as_tensor_like(alpha, source)
    result = starting_as(input, out)
    rounds_once = adds_by_scatter(input, dim, index, alpha)
    with combining.in_float32_if_half(result) if rounds_once else nullcontext(result) as totals:
        picked = indexed.slices(totals, dim, index, label_of(input, "input"))
        picked.write(terms.to(totals.dtype), "index_add", combine="sum")
    return result


def _as_scatter(gradient: Callable[..., Tensor]) -> Callable[..., Tensor]:
    def derivative(
        grad: Tensor,
        input: Tensor,
        dim: int,
        index: Tensor,
        source: Tensor,
        reduce: str,
        include_self: bool,
        result: Tensor,
    ) -> Tensor:
        sizes = spliced((1,) * source.ndim, wrap_dim(dim, source.ndim), index.numel()) if source.ndim else ()
        each = index.view(sizes).expand(source.shape)
        return gradient(Scattered(input, dim, each, source, reduce, include_self, result), grad)

    return derivative


_REDUCTIONS = ("prod", "mean", "amax", "amin")


@declare(
    "indexing",
    "index_reduce(Tensor self, int dim, Tensor index, Tensor source, str reduce, *, bool include_self=True)"
    " -> Tensor",
    forms=Form.ALL,
    dtypes=REAL_NUMBERS,
    positions=ALONG_DIM,
    reference=lambda input, dim, index, source, reduce, include_self: combining.reduced_reference(
        input, _places(input, dim, index), source, reduce, include_self=include_self
    ),
    samples=tuple(
        Sample(*_ADDED[k % 2].args, name, include_self=k % 3 == 0) for k, name in enumerate(_REDUCTIONS)
    ),
    derivatives={
        "input": _as_scatter(Scattered.input_gradient),
        "source": _as_scatter(Scattered.source_gradient),
    },
    **combining.accumulating(),
)
def index_reduce(
    input: Tensor,
    dim: int,
    index: Tensor,
    source: Tensor,
    reduce: str,
    include_self: bool,
    out: Tensor | None = None,
) -> Tensor:
    """index_add with a choice of reduction: prod, mean, amax or amin."""
    check_operands("index_reduce", input=input, index=index, source=source)
    combining.check_reduce("index_reduce", reduce, _REDUCTIONS, input.dtype)
    check_defined("index_reduce", input, REAL_NUMBERS)
    dim, index = wrap_dim(dim, input.ndim), _vector(index)
    _check_source(source, input, dim, index)
    index, source = apart_from(out, index, "index"), apart_from(out, source, "source")
    result = starting_as(input, out)
    pick = partial(indexed.slices, dim=dim, index=index, label=label_of(input, "input"))
    return combining.reduce_into(result, pick, source, reduce, "index_reduce", include_self=include_self)


@declare(
    "indexing",
    "index_copy(Tensor self, int dim, Tensor index, Tensor source) -> Tensor",
    forms=Form.ALL,
    positions=ALONG_DIM,
    reference=lambda input, dim, index, source: written_reference(input, _places(input, dim, index), source),
    samples=(
        Sample(_TALL, 0, positions("1", 4), Like("1 n")),
        Sample(_WIDE, 1, positions("1", 4), Like("m 1")),
    ),
    derivatives={
        "input": lambda grad, dim, index: grad.index_fill(dim, index, 0),
        "source": _source_gradient,
    },
    traits=Trait.COPIES,
)
def index_copy(input: Tensor, dim: int, index: Tensor, source: Tensor, out: Tensor | None = None) -> Tensor:
    """`input`, with each slice of `source` at the place along `dim` that `index` gives. The last one wins."""
    check_operands("index_copy", input=input, index=index, source=source)
    dim, index = wrap_dim(dim, input.ndim), _vector(index, [dtypes.int64])
    _check_source(source, input, dim, index, any_rank=True)
    index, source = apart_from(out, index, "index"), apart_from(out, source, "source")
    result = starting_as(input, out)
    picked = indexed.slices(result, dim, index, label_of(input, "input"))
    picked.write(source, "index_copy")
    return result


def _fill_value_gradient(grad: Tensor, dim: int, index: Tensor) -> Tensor:
    return ops.where(
        grad.new_zeros(grad.shape, dtype=dtypes.bool_).index_fill_(dim, index, True), grad, 0
    ).sum()


@declare(
    "indexing",
    "index_fill.int_Tensor(Tensor self, int dim, Tensor index, Tensor value) -> Tensor",
    "index_fill.int_Scalar(Tensor self, int dim, Tensor index, Scalar value) -> Tensor",
    forms=Form.FUNCTIONAL | Form.INPLACE,
    positions=ALONG_DIM,
    reference=lambda input, dim, index, value: written_reference(
        input, _places(input, dim, index, wraps=True), value
    ),
    samples=(
        Sample(_TALL, 0, Like("2", dtypes.int64, -4, 3), 2),
        Sample(_WIDE, 1, positions("3", 4), Like("")),
    ),
    derivatives={
        "input": lambda grad, dim, index: grad.index_fill(dim, index, 0),
        "value": _fill_value_gradient,
    },
)
def index_fill(
    input: Tensor, dim: int, index: Tensor, value: Tensor | Number, out: Tensor | None = None
) -> Tensor:
    """`input`, with one value throughout the slices along `dim` that `index` lists."""
    check_operands("index_fill", input=input, index=index)
    dim, index = wrap_dim(dim, input.ndim), apart_from(out, _vector(index, [dtypes.int64]), "index")
    if isinstance(value, Tensor):
        if value.ndim:
            raise OpError(
                "shape", f"`{label_of(value, 'value')}` must be a number or 0-dim, not {value.shape}"
            )
        if value.dtype is not input.dtype and is_readable(value):
            check_fits(value.item(), input.dtype, "value")
        value = value.to(input.device, input.dtype, copy=True)
    result = input if out is not None else starting_as(input, None, preserved_strides(input.meta))
    picked = indexed.slices(result, dim, index, label_of(input, "input"), wraps=True)
    picked.write(as_tensor_like(value, input), "index_fill", distinct=True)
    return result
