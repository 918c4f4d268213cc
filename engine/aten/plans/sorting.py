"""Sorting, searching and the scans beyond cumsum."""

from opscope.engine.aten.declare import Unknown, plan
from opscope.engine.aten.steps import (
    MIXED,
    contiguous,
    empty,
    iterate,
    iterate_lines,
    kernel,
    restrided,
)
from opscope.engine.core import dtypes
from opscope.engine.core.dtypes import Number
from opscope.engine.core.strides import MemoryFormat, wrap_dim
from opscope.engine.core.tensor import Tensor
from opscope.engine.ops.elementwise import ops, result_type
from opscope.engine.ops.views.dims import spliced


def _sort_into(values: Tensor, indices: Tensor, input: Tensor, dim: int) -> None:
    """The results start as a copy and as 0, 1, 2..., and are sorted where they lie."""
    values.copy_(input)
    if not input.ndim:
        return
    dim = wrap_dim(dim, input.ndim)
    line = ops.arange(input.shape[dim], device=input.device)
    indices.copy_(restrided(line, input.shape, spliced((0,) * input.ndim, dim, 1)))
    if input.numel() and input.stride(dim):
        iterate_lines([values, indices], [], dim)


@plan("sort")
def _sort(input: Tensor, dim: int, results: list[Tensor]) -> None:
    _sort_into(results[0], results[1], input, dim)


@plan("argsort")
def _argsort(input: Tensor, dim: int, result: Tensor, out: Tensor | None) -> None:
    if out is not None:
        raise Unknown("with `out`")
    _sort_into(ops.empty_like(input), result, input, dim)


@plan("msort")
def _msort(input: Tensor, result: Tensor) -> None:
    _sort_into(result, ops.empty_like(input, dtype=dtypes.int64), input, 0)


@plan("topk", "mode")
def _topk(input: Tensor, dim: int, results: list[Tensor]) -> None:
    if input.ndim and input.numel():
        iterate_lines(results, input, wrap_dim(dim, input.ndim))


@plan("kthvalue")
def _kthvalue(input: Tensor, dim: int, results: list[Tensor]) -> None:
    if input.ndim and input.numel():
        work = input.clone(memory_format=MemoryFormat.CONTIGUOUS)
        iterate_lines([work, empty(input, dtype=dtypes.int64), *results], [], wrap_dim(dim, input.ndim))


@plan("median", "nanmedian")
def _median(input: Tensor, results: list[Tensor], dim: int | None = None) -> None:
    if dim is None:
        kernel(input.clone())
        return
    if not (input.ndim and input.numel()):
        return
    dim = wrap_dim(dim, input.ndim)
    results = [x.unsqueeze(dim) if x.ndim < input.ndim else x for x in results]
    if input.stride(dim) > 1:  # the lines are made contiguous, along a new last dim
        *results, input = (x.unsqueeze(-1).transpose(dim, -1).squeeze(dim) for x in (*results, input))
        input, dim = input.contiguous(), input.ndim - 1
    iterate_lines(results, input, dim)


@plan("searchsorted", "bucketize")
def _search(
    input: Tensor | Number,
    result: Tensor,
    sorted_sequence: Tensor | None = None,
    boundaries: Tensor | None = None,
    sorter: Tensor | None = None,
) -> None:
    lines = boundaries if sorted_sequence is None else sorted_sequence
    assert lines is not None
    if sorter is not None:
        raise Unknown("with `sorter`")
    if not result.meta.numel:
        return
    dtype, target = result_type(input, lines), result.contiguous()
    kernel(*[x.to(dtype) for x in contiguous(input if isinstance(input, Tensor) else None, lines)])
    result.copy_(target)


@plan("isin")
def _isin(result: Tensor, elements: Tensor | None = None, test_elements: Tensor | None = None) -> None:
    if elements is None or test_elements is None:
        raise Unknown("with a number")
    if test_elements.numel() >= int(10 * elements.numel() ** 0.145):
        raise Unknown("with so many test elements that it sorts")
    dtype = result_type(elements, test_elements)
    result.fill_(False)
    promoted = elements.to(dtype)
    test_elements.to(dtype).reshape(-1)
    iterate(MIXED, [result], promoted)
