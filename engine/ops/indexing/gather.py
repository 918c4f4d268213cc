"""An index for each element: gather, the scatters and take_along_dim."""

from collections.abc import Callable
from functools import partial
from typing import Any

from opscope.engine.core import dtypes
from opscope.engine.core.dtypes import Number
from opscope.engine.core.errors import OpError
from opscope.engine.core.lazy import np
from opscope.engine.core.meta import TensorMeta
from opscope.engine.core.strides import Shape, wrap_dim
from opscope.engine.core.tensor import Tensor, view_of
from opscope.engine.dispatch import indexed
from opscope.engine.dispatch.op import Form, Like, Sample
from opscope.engine.dispatch.trace import label_of
from opscope.engine.dispatch.traits import Into, Trait
from opscope.engine.iterator.shapes import broadcast_shapes
from opscope.engine.ops.declare import declare
from opscope.engine.ops.elementwise import ops
from opscope.engine.ops.indexing import combining
from opscope.engine.ops.indexing.combining import Scattered
from opscope.engine.ops.indexing.operands import (
    ALONG_DIM,
    INDEX_DTYPES,
    apart_from,
    as_tensor_like,
    check_dtype,
    check_like,
    check_operands,
    in_range,
    positions,
    result_for,
    starting_as,
    written_reference,
)

_WIDE, _TALL = Like("m 4"), Like("4 n")
_LEGACY_REDUCTIONS = {"add": "sum", "multiply": "prod"}


def _check_index(index: Tensor, tensor: Tensor, label: str, but_for: int | None) -> None:
    """An index has the rank of the tensors beside it, and is no larger. An empty one may be anything."""
    if not index.meta.numel:
        return
    check_dtype(index, "index", INDEX_DTYPES)
    ours, theirs = index.shape or (1,), tensor.shape or (1,)
    if len(ours) != len(theirs):
        problem = "must have as many dims as"
    elif any(
        size > most for dim, (size, most) in enumerate(zip(ours, theirs, strict=True)) if dim != but_for
    ):
        problem = "may be no larger than" if but_for is None else f"may be larger only in dim {but_for} than"
    else:
        return
    raise OpError(
        "shape",
        f"`{label_of(index, 'index')}` {index.shape} {problem} `{label_of(tensor, label)}` {tensor.shape}",
    )


def _corner(src: Tensor, shape: Shape) -> Tensor:
    """The part of `src` that an index of this shape covers."""
    if src.shape == shape or not src.ndim:
        return src
    return view_of(src, shape, src.meta.strides if shape else ())


def _places(input: Any, dim: int, index: Any) -> list[Any]:
    """For references: each element's coordinates in `input`."""
    places = list(np.indices(index.shape or (1,)))
    places[dim] = in_range(np.atleast_1d(index), (input.shape or (1,))[dim])
    return places


def _corner_reference(src: Any, index: Any) -> Any:
    return src[tuple(map(slice, index.shape))] if np.ndim(src) and index.ndim else np.ravel(src)[0]


def _gather_reference(input: Any, dim: int, index: Any, **_: object) -> Any:
    if not index.size:
        return np.empty(index.shape, input.dtype)
    return np.atleast_1d(input)[tuple(_places(input, dim, index))].reshape(index.shape)


@declare(
    "indexing",
    "gather(Tensor self, int dim, Tensor index, *, bool sparse_grad=False) -> Tensor",
    forms=Form.FUNCTIONAL | Form.OUT,
    positions=ALONG_DIM,
    reference=_gather_reference,
    samples=(Sample(_WIDE, 1, positions("m n", 4)), Sample(_TALL, 0, positions("m n", 4, dtypes.int32))),
    derivatives={
        "input": lambda grad, input, dim, index: grad.new_zeros(input.shape).scatter_add_(dim, index, grad)
    },
    traits=Trait.COPIES,
)
def gather(
    input: Tensor, dim: int, index: Tensor, sparse_grad: bool = False, out: Tensor | None = None
) -> Tensor:
    """For each element of `index`, the element of `input` at that position along `dim`."""
    check_operands("gather", input=input, index=index)
    _check_index(index, input, "input", dim := wrap_dim(dim, input.ndim))
    result = result_for(input, index.shape, out)
    input, index = apart_from(out, input, "input"), index if index is out else apart_from(out, index, "index")
    if not index.meta.numel:
        return result
    return indexed.along(input, dim, index).read(result)


def _scatter(
    op_name: str,
    input: Tensor,
    dim: int,
    index: Tensor,
    src: Tensor | Number,
    reduce: str | None = None,
    include_self: bool = True,
    out: Tensor | None = None,
) -> Tensor:
    check_operands(op_name, input=input, index=index, src=src if isinstance(src, Tensor) else None)
    _check_index(index, input, "input", dim := wrap_dim(dim, input.ndim))
    if isinstance(src, Tensor):
        check_like(src, "src", input)
        _check_index(index, src, "src", None)
        src = apart_from(out, src, "src")
    index, result = apart_from(out, index, "index"), starting_as(input, out)
    if not index.meta.numel:
        return result
    source = _corner(as_tensor_like(src, input), index.shape)
    pick = partial(indexed.along, dim=dim, index=index, label=label_of(input, "input"))
    if reduce is None:
        pick(result).write(source, op_name)
        return result
    with combining.in_float32_if_half(result) as totals:
        combining.reduce_into(
            totals, pick, source.to(totals.dtype), reduce, op_name, include_self=include_self
        )
    return result


def _scatter_reference(
    input: Any, dim: int, index: Any, src: Any, reduce: str | None = None, include_self: bool = True
) -> Any:
    if not index.size:
        return input
    places, source = _places(input, dim, index), _corner_reference(src, index)
    if reduce is None:
        return written_reference(input, places, source)
    reduce = _LEGACY_REDUCTIONS.get(reduce, reduce)
    return combining.reduced_reference(input, places, source, reduce, include_self=include_self)


def _padded(grad: Tensor, meta: TensorMeta) -> Tensor:
    """The gradient of a `src`, from that of the corner of it which was read."""
    if grad.shape == meta.shape:
        return grad
    whole = grad.new_zeros(meta.shape)
    if grad.numel():
        _corner(whole, grad.shape).copy_(grad if meta.ndim else grad.reshape(()))
    return whole


def _without_reduce(grad: Tensor, reduce: str | None) -> Tensor:
    if reduce is not None:
        raise OpError("autograd", "scatter with `reduce` has no derivative; use scatter_reduce")
    return grad


@declare(
    "indexing",
    "scatter.src(Tensor self, int dim, Tensor index, Tensor src, *, str? reduce=None) -> Tensor",
    "scatter.value(Tensor self, int dim, Tensor index, Scalar value, *, str? reduce=None) -> Tensor",
    forms=Form.ALL,
    positions=ALONG_DIM,
    reference=lambda value=None, src=None, **rest: _scatter_reference(
        src=value if src is None else src, **rest
    ),
    samples=(
        Sample(_WIDE, 1, positions("m 1", 4), Like("m 1")),
        Sample(_TALL, 0, positions("1 n", 4), Like("1 n")),
        Sample(_WIDE, -1, positions("m 2", 4), 2),
    ),
    derivatives={
        "input": lambda grad, dim, index, reduce: _without_reduce(grad, reduce).scatter(dim, index, 0),
        "src": lambda grad, dim, index, reduce, src_meta: _padded(
            _without_reduce(grad, reduce).gather(dim, index), src_meta
        ),
    },
)
def scatter(
    input: Tensor, reduce: str | None, src: Tensor | None = None, value: Number = 0, **rest: Any
) -> Tensor:
    """`input`, with each element of `src` at the position along `dim` that `index` gives. The last wins."""
    if reduce is not None:
        combining.check_reduce("scatter", reduce, list(_LEGACY_REDUCTIONS), input.dtype)
    return _scatter(
        "scatter",
        input,
        src=value if src is None else src,
        reduce=_LEGACY_REDUCTIONS.get(reduce or ""),
        **rest,
    )


_ADDED = (
    Sample(_WIDE, 1, positions("m 3", 4, dtypes.int32), Like("m 3")),
    Sample(_TALL, 0, positions("5 n", 4), Like("5 n")),
)


@declare(
    "indexing",
    "scatter_add(Tensor self, int dim, Tensor index, Tensor src) -> Tensor",
    forms=Form.ALL,
    positions=ALONG_DIM,
    reference=partial(_scatter_reference, reduce="sum"),
    samples=_ADDED,
    derivatives={
        "input": lambda grad: grad,
        "src": lambda grad, dim, index, src_meta: _padded(grad.gather(dim, index), src_meta),
    },
    **combining.accumulating(),
)
def scatter_add(**arguments: Any) -> Tensor:
    """`input`, with each element of `src` added at the position along `dim` that `index` gives."""
    return _scatter("scatter_add", reduce="sum", **arguments)


def _of_corner(gradient: Callable[..., Tensor]) -> Callable[..., Tensor]:
    def derivative(
        grad: Tensor,
        input: Tensor,
        dim: int,
        index: Tensor,
        src: Tensor,
        reduce: str,
        include_self: bool,
        result: Tensor,
    ) -> Tensor:
        is_of_src = gradient is Scattered.source_gradient
        if not index.numel():
            return grad.new_zeros(src.shape) if is_of_src else grad
        call = Scattered(input, dim, index, _corner(src, index.shape), reduce, include_self, result)
        return _padded(gradient(call, grad), src.meta) if is_of_src else gradient(call, grad)

    return derivative


@declare(
    "indexing",
    "scatter_reduce.two(Tensor self, int dim, Tensor index, Tensor src, str reduce, *,"
    " bool include_self=True) -> Tensor",
    forms=Form.ALL,
    positions=ALONG_DIM,
    reference=_scatter_reference,
    samples=tuple(
        Sample(*_ADDED[k % 2].args, reduce, include_self=k % 3 == 0)
        for k, reduce in enumerate(combining.COMBINES)
    ),
    derivatives={"input": _of_corner(Scattered.input_gradient), "src": _of_corner(Scattered.source_gradient)},
    **combining.accumulating(),
)
def scatter_reduce(input: Tensor, reduce: str, **rest: Any) -> Tensor:
    """scatter_add with a choice of reduction: sum, prod, mean, amax or amin."""
    combining.check_reduce("scatter_reduce", reduce, list(combining.COMBINES), input.dtype)
    return _scatter("scatter_reduce", input, reduce=reduce, **rest)


def _take_along_reference(input: Any, indices: Any, dim: int | None) -> Any:
    if dim is None:
        return input.ravel()[in_range(indices.ravel(), input.size)]
    return np.take_along_axis(input, indices % max(input.shape[dim], 1), dim)


@declare(
    "indexing",
    "take_along_dim(Tensor self, Tensor indices, int? dim=None) -> Tensor",
    forms=Form.FUNCTIONAL | Form.OUT,
    positions={"indices": Into("self", "dim")},
    reference=_take_along_reference,
    samples=(Sample(_WIDE, positions("1 n", 4), 1), Sample(Like("4"), positions("n", 4))),
    composite=True,
    traits=Trait.COPIES,
)
def take_along_dim(input: Tensor, indices: Tensor, dim: int | None, out: Tensor | None = None) -> Tensor:
    """gather, with `input` and `indices` broadcast in the other dims. With no `dim`, both are flattened."""
    if dim is None:
        return ops.gather(input.view(-1), 0, indices.view(-1), out=out)
    check_dtype(indices, "indices", [dtypes.int64])
    if input.ndim != indices.ndim:
        raise OpError("shape", f"take_along_dim() needs equal ranks, not {input.shape} and {indices.shape}")
    dim = wrap_dim(dim, input.ndim)
    others = broadcast_shapes(
        (f"`{label_of(x, label)}`, less dim {dim},", x.shape[:dim] + x.shape[dim + 1 :])
        for label, x in (("input", input), ("indices", indices))
    )
    input, indices = (
        x.expand(others[:dim] + x.shape[dim : dim + 1] + others[dim:]) for x in (input, indices)
    )
    return ops.gather(input, dim, indices.remainder(input.size(dim)), out=out)
