"""Copies, joins and fills."""

from collections.abc import Sequence
from itertools import groupby

from opscope.engine.aten.declare import as_engine, plan
from opscope.engine.aten.steps import GRAIN_SIZE, empty, iterate, kernel, on_cpu, repeated, restrided
from opscope.engine.core.device import CPU
from opscope.engine.core.dtypes import Number
from opscope.engine.core.strides import MemoryFormat, contiguous_strides, suggested_format
from opscope.engine.core.tensor import Tensor
from opscope.engine.dispatch.trace import note
from opscope.engine.iterator.config import PROMOTING, UNARY
from opscope.engine.ops.copies.writes import fill
from opscope.engine.ops.elementwise import ops
from opscope.engine.ops.views.shapes import view_strides

as_engine("clone", "contiguous", "_lazy_clone", "_to_copy", "to", "type_as", "copy", "flip")
as_engine("select_backward", "slice_backward")


@plan("fill", gpu=True)
def filled(result: Tensor, value: Tensor | Number) -> None:
    if isinstance(value, Tensor) and (on_cpu(result) or not on_cpu(value)):
        result.copy_(value)
    elif on_cpu(result) and result.meta.numel == 1:
        kernel(detail="one element is stored, with no iterator")
    else:
        fill(result, 0)


@plan("zero", gpu=True)
def zeroed(result: Tensor) -> None:
    if result.meta.is_dense and (not on_cpu(result) or result.meta.numel < GRAIN_SIZE):
        kernel(detail="one memset, with no iterator")
    else:
        result.fill_(0)


@plan("repeat", gpu=True)
def _repeat(input: Tensor, repeats: tuple[int, ...], result: Tensor) -> None:
    if result.meta.numel:
        pairs = list(zip(repeats, (1,) * (len(repeats) - input.ndim) + input.shape, strict=True))
        tiles = result.view([size for pair in pairs for size in pair])
        tiles.copy_(input.view([length for _, size in pairs for length in (1, size)]))
    if all(repeats):
        dims = ops.arange(len(repeats), device=CPU)  # it works out an order of dims with tensors
        ops.stack([dims, dims + 1], 1)


@plan("tril", "triu")
def _triangle(input: Tensor, result: Tensor, out: Tensor | None) -> None:
    if not input.meta.numel:
        return
    is_ready = _has_even_batches(input, in_place=out is input)
    kernel(input if is_ready else input.contiguous())
    if out is input and not is_ready:
        result.copy_(empty(result))


def _has_even_batches(input: Tensor, *, in_place: bool) -> bool:
    shape, strides = input.shape, input.meta.strides
    if input.meta.is_contiguous:
        return strides == contiguous_strides(shape)
    if in_place and input.ndim <= 3:
        return True
    first = in_place and (not strides[0] or shape[0] == 1)
    return strides[first:-2] == contiguous_strides(shape)[first:-2]


_SLICES = UNARY._replace(check_mem_overlap=False, resize_outputs=False, enforce_safe_casting_to_output=True)
_CAST_SLICES = PROMOTING._replace(check_mem_overlap=False, resize_outputs=False)


@plan("cat")
def _cat(tensors: Sequence[Tensor], dim: int, result: Tensor) -> None:
    """As with several threads. With one, ATen joins contiguous tensors of any size without an iterator."""
    if not result.meta.numel:
        return
    dim, parts = dim % result.ndim, [x for x in tensors if x.shape != (0,)]
    formats = {suggested_format(x.shape, x.meta.strides) for x in tensors}
    layout = formats.pop() if len(formats) == 1 else MemoryFormat.CONTIGUOUS
    same_dtype = all(x.dtype is result.dtype for x in tensors)
    is_packed = len(parts) == len(tensors) and all(x.meta.has_format(layout) for x in (*parts, result))
    is_one_block = layout is MemoryFormat.CONTIGUOUS and dim == 0
    is_small = result.meta.numel < GRAIN_SIZE
    if is_small and is_packed and same_dtype and (is_one_block or result.dtype.is_floating_point):
        kernel(detail="small dense tensors are joined with no iterator")
    elif same_dtype and result.meta.has_format(layout) and len({x.meta for x in parts}) == 1:
        iterate(_SLICES, [restrided(result, parts[0].shape, result.meta.strides)], parts[0])
        note("rebind", f"that one iterator is pointed at each of the {len(parts):,} tensors in turn")
    else:
        for _, group in groupby(parts, lambda x: x.meta):
            first, *others = group
            with repeated(1 + len(others)):
                iterate(_CAST_SLICES, [restrided(result, first.shape, result.meta.strides)], first)


@plan("stack")
def _stack(tensors: Sequence[Tensor], dim: int, result: Tensor, out: Tensor | None) -> Tensor:
    dim %= result.ndim
    if dim == result.ndim - 1:
        return ops.cat([x.unsqueeze(dim) for x in tensors], dim, out=out)
    if out is None:
        return ops.cat(tensors, dim)
    joined = (*result.shape[:dim], result.shape[dim] * result.shape[dim + 1], *result.shape[dim + 2 :])
    if view_strides(out.meta, joined) is None:
        return ops.cat([x.unsqueeze(dim) for x in tensors], dim, out=out)
    return ops.cat(tensors, dim, out=out.view(joined))
