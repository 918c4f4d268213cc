"""Indexing. ATen's iterator cannot follow an index, so each op hides from it the dim that is picked from."""

from collections.abc import Sequence
from typing import Any

from opscope.engine.aten.declare import Unknown, as_engine, plan
from opscope.engine.aten.steps import (
    GRAIN_SIZE,
    MIXED,
    empty,
    iterate,
    iterate_lines,
    kernel,
    on_cpu,
    restrided,
)
from opscope.engine.core import dtypes
from opscope.engine.core.dtypes import Number
from opscope.engine.core.overlap import overlaps_itself
from opscope.engine.core.strides import Shape, wrap_dim
from opscope.engine.core.tensor import Tensor
from opscope.engine.dispatch import sizes
from opscope.engine.dispatch.indexed import Picked
from opscope.engine.dispatch.trace import label_of, labelled, note
from opscope.engine.iterator.config import BINARY
from opscope.engine.ops.elementwise import ops
from opscope.engine.ops.indexing import advanced
from opscope.engine.ops.indexing.masks import joint_shape
from opscope.engine.ops.indexing.slices import adds_by_scatter
from opscope.engine.ops.views.dims import spliced

_RESTRIDED = MIXED._replace(check_mem_overlap=False)
_IN_ORDER = _RESTRIDED._replace(enforce_linear_iteration=True)
_LEAST_ROW = 16  # elements, for the scatter that sorts its index


def _restride(tensor: Tensor, shape: Shape, dim: int) -> Tensor:
    label, strides = label_of(tensor, "temporary"), spliced(tensor.meta.strides or (0,), dim, 0)
    note(
        "restride",
        f"`{label}` gets stride 0 in dim {dim}, and the kernel adds the index times the real stride",
    )
    return restrided(tensor, shape, strides)


def _start(result: Tensor, input: Tensor, out: Tensor | None) -> None:
    if out is not input:
        result.copy_(input)


def _by_lines(written: Tensor, read: Sequence[Tensor], index: Tensor, dim: int) -> None:
    """The CPU's gather and scatter. A half result is worked on in a float32 copy."""
    index = index.long()
    work = empty(written, dtype=dtypes.float32).copy_(written) if written.dtype.is_half else written
    operands = [x if x.ndim else x.unsqueeze(0) for x in (work, *read, index)]
    iterate_lines(operands[:1], operands[1:], dim)
    if work is not written:
        written.copy_(work)


def _moves_whole_rows(table: Tensor, dim: int, index: Tensor, other: Tensor) -> bool:
    """Whether the index is one column, expanded across contiguous rows of floats."""
    is_expanded = index.meta.strides[:1] == (1,) and not any(
        stride for size, stride in zip(index.shape[1:], index.meta.strides[1:], strict=True) if size > 1
    )
    are_rows = table.meta.is_contiguous and other.meta.is_contiguous and other.shape[1:] == index.shape[1:]
    return dim == 0 and is_expanded and are_rows and table.dtype.is_floating_point and bool(table.numel())


def _by_restriding(written: Tensor, read: Tensor | None, index: Tensor, dim: int, *, scatters: bool) -> None:
    """A GPU's gather and scatter, whose iterator covers every element of the index."""
    shape = index.shape or (1,)
    target, *sources = (
        _restride(x, shape, dim) if is_table else restrided(x, shape, x.meta.strides or (1,))
        for x, is_table in ((written, scatters), (read, not scatters))
        if x is not None
    )
    iterate(_RESTRIDED, [target], *sources, index)


@plan("gather", gpu=True)
def _gather(input: Tensor, dim: int, index: Tensor, result: Tensor) -> None:
    dim = wrap_dim(dim, input.ndim)
    if not index.numel():
        return
    if not on_cpu(input):
        _by_restriding(result, input, index, dim, scatters=False)
    elif _moves_whole_rows(input, dim, index, result) and input.shape[1:] == index.shape[1:]:
        kernel(index.long(), detail="whole rows are copied, with no iterator")
    else:
        _by_lines(result, [input], index, dim)


def _finish_mean(result: Tensor, counts: Tensor) -> None:
    counts.masked_fill_(counts == 0, 1)
    result.div_(counts, rounding_mode=None if result.dtype.is_inexact else "floor")


@plan("scatter", "scatter_add", "scatter_reduce", gpu=True)
def _scatter(
    name: str,
    input: Tensor,
    dim: int,
    index: Tensor,
    result: Tensor,
    out: Tensor | None,
    src: Tensor | None = None,
    reduce: str | None = None,
    include_self: bool = True,
) -> None:
    dim = wrap_dim(dim, input.ndim)
    _start(result, input, out)
    if not index.numel():
        return
    is_long = on_cpu(input) and index.numel() >= _LEAST_ROW * (index.shape or (1,))[0]
    if name != "scatter" and src is not None and is_long and _moves_whole_rows(result, dim, index, src):
        kernel(detail="the index is sorted, and whole rows are combined with no iterator")
        return
    if name == "scatter_reduce":
        _start(result, input, out)
    if not include_self:
        result.scatter_(dim, index, 0)
    if on_cpu(input):
        _by_lines(result, [] if src is None else [src], index, dim)
    else:
        _by_restriding(result, src, index, dim, scatters=True)
    if reduce == "mean" and src is not None:
        counts = ops.ones_like(result) if include_self else ops.zeros_like(result)
        _finish_mean(result, counts.scatter_add_(dim, index, ops.ones_like(src)))


@plan("take_along_dim", gpu=True)
def _take_along_dim(input: Tensor, indices: Tensor, dim: int | None, result: Tensor) -> None:
    if dim is None:
        ops.gather(input.view(-1), 0, indices.view(-1), out=result)
        return
    input = input.expand(spliced(result.shape, wrap_dim(dim, input.ndim), input.shape[dim]))
    ops.gather(input, dim, indices.expand(result.shape).remainder(1), out=result)


def _first_slices(dim: int, *tensors: Tensor) -> list[Tensor]:
    note("rebind", "one slice is planned, and that iterator is pointed at each slice in turn")
    return [labelled(x.select(dim, 0), label_of(x, "temporary")) for x in tensors]


@plan("index_select")
def _index_select(input: Tensor, dim: int, index: Tensor, result: Tensor) -> None:
    dim, index = wrap_dim(dim, input.ndim), index.contiguous()
    if input.ndim < 2 or not result.numel():
        kernel(index)
    elif dim == 1 and result.meta.is_contiguous:
        kernel(input.contiguous(), index)
    else:
        target, source = _first_slices(dim, result, input)
        iterate(MIXED, [target], source)


def _combine_slices(result: Tensor, dim: int, index: Tensor, source: Tensor) -> None:
    if result.ndim < 2 or not source.numel():
        kernel(index)
    else:
        target, first = _first_slices(dim, result, source)
        iterate(BINARY, [target], target, first)


@plan("index_add")
def _index_add(
    input: Tensor, dim: int, index: Tensor, source: Tensor, alpha: Number, result: Tensor, out: Tensor | None
) -> None:
    dim = wrap_dim(dim, input.ndim)
    _start(result, input, out)
    index = index.contiguous()
    if adds_by_scatter(result, dim, index, alpha):
        each = index.view(spliced((1,) * result.ndim, dim, index.numel())).expand(source.shape)
        result.scatter_add_(dim, restrided(each, each.shape, spliced((0,) * each.ndim, dim, 1)), source)
    else:
        _combine_slices(result, dim, index, source)


@plan("index_reduce")
def _index_reduce(
    input: Tensor,
    dim: int,
    index: Tensor,
    source: Tensor,
    reduce: str,
    include_self: bool,
    result: Tensor,
    out: Tensor | None,
) -> None:
    dim = wrap_dim(dim, input.ndim)
    _start(result, input, out)
    if not include_self:
        result.index_fill_(dim, index.long(), 0)
    _combine_slices(result, dim, index.contiguous(), source)
    if reduce == "mean":
        counts = ops.ones_like(result) if include_self else ops.zeros_like(result)
        _finish_mean(result, counts.index_add_(dim, index, ops.ones_like(source)))


@plan("index_copy", "index_fill", gpu=True)
def _index_copy(
    input: Tensor, dim: int, index: Tensor, result: Tensor, out: Tensor | None, source: Tensor | None = None
) -> None:
    dim, rank = wrap_dim(dim, input.ndim), max(input.ndim, 1)
    _start(result, input, out)
    step = index.stride(0) if index.ndim else 1
    column = restrided(index, spliced((1,) * rank, dim, index.numel()), spliced((0,) * rank, dim, step))
    target = _restride(result, spliced(result.shape or (1,), dim, index.numel()), dim)
    iterate(_RESTRIDED, [target], column, *[] if source is None else [source])


def _picked(input: Tensor, indices: advanced.Indices, likely: Shape) -> tuple[Picked, list[Tensor]]:
    """The restrided tensor, and the indices as the iterator gets them: int64, and on a GPU laid out alike."""
    by_dim = advanced.indices_by_dim(input, indices)
    picked = advanced.pick(input, label_of(input, "input"), by_dim, likely, coordinates=_coordinates)
    columns = [labelled(index.positions, index.label).long() for index in picked.indices]
    if not on_cpu(input) and len({column.meta.strides for column in columns}) > 1:
        columns = [column.contiguous() for column in columns]
    note("restride", picked.describe())
    labelled(picked.restrided, picked.label)
    return picked, columns


def _coordinates(mask: Tensor, count: int) -> Tensor:
    _nonzero(mask)
    return restrided(empty(mask, (count, mask.ndim), dtypes.int64), (count, mask.ndim), (1, count))


@plan("index", gpu=True)
def _index(input: Tensor, indices: advanced.Indices, result: Tensor, out: Tensor | None) -> None:
    picked, columns = _picked(input, indices, result.shape)
    config = _RESTRIDED._replace(resize_outputs=True, static_dtype=input.dtype if out is None else None)
    iterate(config, [out], picked.restrided, *columns)


@plan("index_put", gpu=True)
def _index_put(
    input: Tensor,
    indices: advanced.Indices,
    values: Tensor,
    accumulate: bool,
    result: Tensor,
    out: Tensor | None,
) -> None:
    if accumulate and not on_cpu(input):
        raise Unknown("with `accumulate`, which sorts the indices")
    _start(result, input, out)
    if (
        not accumulate
        and (mask := advanced.filling_mask(result, advanced.indices_by_dim(input, indices), values))
        is not None
    ):
        result.masked_fill_(mask, 0)
        return
    picked, columns = _picked(result, indices, values.shape)
    has_mask = any(x is not None and x.dtype in advanced.MASK_DTYPES for x in indices)
    if has_mask and values.numel() < picked.restrided.numel():
        raise Unknown("with a mask, whose count of elements `values` does not give away")
    iterate(_RESTRIDED, [picked.restrided], values if values.ndim else values.to(input.device), *columns)


@plan("take", gpu=True)
def _take(index: Tensor, result: Tensor) -> None:
    iterate(_RESTRIDED, [result], index)


@plan("put", gpu=True)
def _put(input: Tensor, index: Tensor, source: Tensor, result: Tensor, out: Tensor | None) -> None:
    _start(result, input, out)
    iterate(_RESTRIDED, [], source, index.reshape(source.shape))


def _note_data_dependence(mask: Tensor) -> None:
    wait = "" if on_cpu(mask) else ", and the host waits for the GPU to learn it"
    note(sizes.TITLE, f"`{label_of(mask, 'mask')}` is read once to count what it picks{wait}")


@plan("nonzero", "argwhere")
def _nonzero(input: Tensor) -> None:
    _note_data_dependence(input)
    if on_cpu(input):
        iterate(_IN_ORDER, [], input)
    else:
        kernel(input.contiguous())


@plan("masked_select")
def _masked_select(input: Tensor, mask: Tensor, result: Tensor) -> None:
    """As with several threads. A large or strided call first works out where each element goes."""
    shape = joint_shape("masked_select", input, mask)
    input, mask = input.expand(shape), mask.expand(shape)
    _note_data_dependence(mask)
    mask.sum()
    target = restrided(result, shape, (0,) * len(shape))
    if input.numel() < GRAIN_SIZE and input.meta.is_contiguous and mask.meta.is_contiguous:
        iterate(_RESTRIDED, [target], input, mask)
        return
    kernel(
        empty(mask, dtype=dtypes.int64).copy_(mask), detail="a running count of the mask, with no iterator"
    )
    iterate(_RESTRIDED, [target], input, mask, empty(mask, dtype=dtypes.int64))


@plan("masked_scatter")
def _masked_scatter(input: Tensor, mask: Tensor, source: Tensor, result: Tensor, out: Tensor | None) -> None:
    _start(result, input, out)
    source.contiguous()
    iterate(_IN_ORDER, [result], mask.expand(result.shape))


@plan("select_scatter", "slice_scatter", "diagonal_scatter", gpu=True)
def _inlay(name: str, input: Tensor, src: Tensor, result: Tensor, **arguments: Any) -> None:
    where = {key: value for key, value in arguments.items() if key not in ("out", "results")}
    if overlaps_itself(input.meta):
        result.copy_(input)
    else:  # the whole storage is copied, gaps and all
        storage = restrided(input, (input.storage.nbytes // input.dtype.itemsize,), (1,))
        restrided(result, storage.shape, (1,)).copy_(storage)
    getattr(result, name.removesuffix("_scatter"))(**where).copy_(src)


@plan("embedding")
def _embedding(weight: Tensor, indices: Tensor) -> Tensor:
    return weight.index_select(0, indices.reshape(-1))


as_engine("_functional_embedding")


@plan("embedding_dense_backward")
def _embedding_backward(grad_output: Tensor, indices: Tensor, result: Tensor) -> None:
    indices = indices.contiguous()
    rows = grad_output.contiguous().view(indices.numel(), grad_output.shape[-1])
    result.zero_()
    if rows.numel() and result.numel():
        target, first = _first_slices(0, result, rows)
        iterate(MIXED, [target], target, first)


@plan("count_nonzero")
def _count_nonzero(input: Tensor, dim: tuple[int, ...] | None) -> Tensor | None:
    if dim:
        return (input if input.dtype is dtypes.bool_ else input.ne(0)).sum(dim)
    iterate(MIXED, [], input)
    return None


@plan("one_hot")
def _one_hot(input: Tensor, result: Tensor) -> None:
    if input.numel():
        kernel(input.contiguous(), detail="the least and the largest class are found, with no iterator")
        result.zero_().scatter_(-1, input.unsqueeze(-1), 1)


@plan("repeat_interleave", gpu=True)
def _repeat_interleave(repeats: Tensor | int, input: Tensor | None = None, dim: int | None = None) -> Tensor:
    if isinstance(repeats, Tensor) or input is None:
        raise Unknown("with a tensor of counts")
    input, dim = (input.flatten(), 0) if dim is None else (input, wrap_dim(dim, input.ndim))
    spread = input.unsqueeze(dim + 1).expand(spliced(input.shape, dim, input.shape[dim], repeats))
    return empty(spread).copy_(spread)
