"""Reductions and scans."""

from math import inf
from typing import Any

from opscope.engine.aten.declare import plan
from opscope.engine.aten.steps import MIXED, iterate, iterate_lines, kernel, on_cpu, own_loop, reduce
from opscope.engine.core import dtypes
from opscope.engine.core.dtypes import DType
from opscope.engine.core.tensor import Tensor
from opscope.engine.dispatch.reduction import Dims, reduced_dims
from opscope.engine.dispatch.trace import running_trace
from opscope.engine.ops.elementwise import ops
from opscope.engine.ops.reducing import along, over


def _read_as(input: Tensor, dtype: DType) -> Tensor:
    """A GPU's kernels read half types into float32 by themselves."""
    widens_half = not on_cpu(input) and input.dtype.is_half and dtype is dtypes.float32
    return input if widens_half else input.to(dtype)


def _accumulate(result: Tensor, input: Tensor, dims: tuple[int, ...]) -> None:
    """The CPU's vectorised reductions start from a result that is filled with their identity."""
    target = reduce([result], input, dims)
    if on_cpu(input) or not input.meta.numel:
        target.fill_(0)


def _last_loops_reduced(count: int) -> bool:
    call = running_trace().current
    plan = call and call.steps[-1].plan
    assert plan
    return len(plan.shape) >= count and not any((plan.operands[0].stride_bytes or ())[:count])


@plan("sum", gpu=True)
def _sum(input: Tensor, result: Tensor, dim: Dims = None, keepdim: bool = False) -> None:
    dims = reduced_dims(input.meta, over(dim))
    target = reduce([result], _read_as(input, result.dtype), dims)
    if not input.meta.numel:
        result.zero_()
    elif on_cpu(input) and result.dtype.is_half and _last_loops_reduced(2):
        result.copy_(input.float().sum(dims, keepdim))
    elif on_cpu(input):
        target.fill_(0)


@plan("prod", gpu=True)
def _prod(input: Tensor, result: Tensor, dim: Dims = None) -> None:
    _accumulate(result, _read_as(input, result.dtype), reduced_dims(input.meta, dim))


@plan("mean", gpu=True)
def _mean(input: Tensor, result: Tensor, dim: Dims = None, keepdim: bool = False) -> None:
    if not on_cpu(input):
        reduce([result], _read_as(input, result.dtype), reduced_dims(input.meta, over(dim)))
        return
    total = result.float() if result.dtype.is_half else result
    ops.sum(input, dim, keepdim, dtype=total.dtype, out=total).div_(2)
    result.copy_(total)


@plan("amax", "amin", gpu=True)
def _amax(name: str, input: Tensor, result: Tensor, dim: Dims) -> None:
    dims = reduced_dims(input.meta, over(dim))
    if input.meta.numel and (name, input.dtype) != ("amin", dtypes.int64):
        _accumulate(result, input, dims)
    else:
        reduce([result], input, dims)


@plan("any", "all", gpu=True)
def _any(input: Tensor, result: Tensor, dim: Dims) -> None:
    source = input.to(result.dtype) if on_cpu(input) else input
    _accumulate(result, source, reduced_dims(input.meta, dim))


@plan("argmax", "argmin", gpu=True)
def _argmax(input: Tensor, result: Tensor, dim: Dims) -> None:
    if dim is None:
        reduce([result.view(())], input.reshape(-1), (0,))
    elif input.ndim and input.shape[along(input.meta, dim)] == 1:
        result.fill_(0)
    else:
        reduce([result], input, reduced_dims(input.meta, dim))


@plan("max", "min", gpu=True)
def _max(
    name: str,
    input: Tensor,
    results: list[Tensor],
    out: Tensor | None,
    other: Tensor | None = None,
    dim: Dims = None,
) -> Tensor | None:
    if other is not None:
        return getattr(ops, f"{name}imum")(input, other, out=out)
    if dim is None and on_cpu(input):
        source = input.contiguous()
        iterate(MIXED, [], source) if input.dtype is dtypes.bool_ else kernel(source)
    elif dim is None:
        reduce(results, input.contiguous(), tuple(range(input.ndim)))
    elif not (input.ndim and input.meta.numel):
        kernel()
    elif on_cpu(input):
        iterate_lines(results, input, along(input.meta, dim))
    else:
        reduce(results, input, reduced_dims(input.meta, dim))
    return None


@plan("cumsum", "cumprod")
def _cumsum(input: Tensor, result: Tensor, dim: int) -> None:
    if not input.ndim:
        result.fill_(input)
    elif input.meta.numel:
        iterate_lines([result], input.to(result.dtype), along(input.meta, dim))


@plan("logcumsumexp")
def _logcumsumexp(input: Tensor, dim: int, result: Tensor) -> None:
    if not input.ndim:
        result.fill_(input)
    elif input.meta.numel:
        iterate_lines([result], input, along(input.meta, dim))


own_loop("cummax", "cummin")


@plan("var", "std", gpu=True)
def _var(name: str, input: Tensor, result: Tensor, dim: Dims = None, keepdim: bool = False) -> None:
    dims = reduced_dims(input.meta, over(dim))
    if input.dtype.is_complex:
        parts = [ops.var(part, dims, keepdim=keepdim) for part in (input.real, input.imag)]
        ops.add(*parts, out=result)
        if name == "std":
            result.sqrt_()
        return
    source = _read_as(input, result.dtype)
    reduce([result], source, dims)
    if not input.meta.numel:
        result.fill_(0)
    elif on_cpu(input) and result.meta.numel == 1 and not result.dtype.is_half:
        input.mean()
        iterate(MIXED, [], input)


@plan("linalg_vector_norm", "norm", gpu=True)
def _norm(
    input: Tensor, result: Tensor, dim: Dims, keepdim: bool, dtype: DType | None, ord: Any = 2, p: Any = 2
) -> None:
    dims = reduced_dims(input.meta, over(dim))
    if any(input.shape[d] != 1 for d in dims):
        takes_moduli = on_cpu(input) and input.dtype.is_complex and not {ord, p}.isdisjoint((inf, -inf))
        source = input.abs() if takes_moduli else input
        reduce([result], _read_as(source, result.dtype if takes_moduli else dtype or input.dtype), dims)
        if not input.meta.numel:
            result.fill_(0)
        return
    source = input.to(dtype or input.dtype)
    source = source if keepdim else source.squeeze(dims)
    ops.ne(source, 0, out=result) if 0 in (ord, p) else ops.abs(source, out=result)


@plan("logsumexp", gpu=True)
def _logsumexp(input: Tensor, result: Tensor, dim: Dims, keepdim: bool) -> None:
    input = input if input.dtype.is_inexact else input.float()
    if not input.meta.numel:
        ops.sum(input.exp(), dim, keepdim, out=result).log_()
        return
    peaks = (input.real if input.dtype.is_complex else input).amax(dim, True)
    squeezed = peaks if keepdim else peaks.squeeze(dim)
    squeezed.masked_fill_(squeezed.abs() == inf, 0)
    ops.sum((input - peaks).exp_(), dim, keepdim, out=result).log_().add_(squeezed)
