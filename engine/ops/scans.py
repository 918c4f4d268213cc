"""The scans: cumsum, cumprod, cummax, cummin and logcumsumexp."""

from math import inf
from typing import Any

from opscope.engine.core import dtypes
from opscope.engine.core.dtypes import DType
from opscope.engine.core.errors import OpError
from opscope.engine.core.lazy import np
from opscope.engine.core.meta import TensorMeta
from opscope.engine.core.tensor import Tensor, dim_index, view_of
from opscope.engine.dispatch.lines import Lines
from opscope.engine.dispatch.op import Form, Like, Sample
from opscope.engine.dispatch.reduction import reduced_dims
from opscope.engine.dispatch.results import plan_result
from opscope.engine.dispatch.traits import Role, Trait
from opscope.engine.ops.elementwise import conj, ops
from opscope.engine.ops.extremes import Side, ValuesAndIndices
from opscope.engine.ops.reducing import (
    POSITIVE,
    WIDENED,
    asked_for,
    converted,
    define_reduction,
    summed_dtype,
    widest,
)


def _wide(dtype: DType) -> DType:
    return dtype.opmath if dtype.is_half else widest(dtype)


def _samples(like: Like) -> tuple[Sample, ...]:
    return Sample(like, 0), Sample(like, -1), Sample(like._replace(dims="m 3 n"), 1)


def _accumulated(ufunc: Any, input: Any, dim: int) -> Any:
    return ufunc.accumulate(np.atleast_1d(input), dim).reshape(input.shape)


def _from_the_end(scan: str, terms: Tensor, dim: int) -> Tensor:
    return getattr(terms.flip((dim,)), scan)(dim).flip((dim,))


def _define_running(name: Any, summary: str, ufunc: str, gradient: Any, **fields: Any) -> None:
    kernel = Lines(name, dtypes.ALL[1:], _wide, has_iterator=True)

    def run(input: Tensor, dim: int | str, dtype: DType | None, out: Tensor | None = None) -> Tensor:
        return kernel(input, dim, summed_dtype(input.dtype, asked_for(dtype, out)), out)

    define_reduction(
        summary,
        [f"{name}(Tensor self, Dim dim, *, ScalarType? dtype=None) -> Tensor"],
        run,
        lambda input, dim, dtype: _accumulated(getattr(np, ufunc), converted(input, dtype), dim),
        forms=Form.ALL,
        derivatives={"input": gradient},
        **fields,
    )


def _cumsum_gradient(grad: Tensor, input_meta: TensorMeta, dim: int | str) -> Tensor:
    dims = reduced_dims(input_meta, dim)
    return grad.flip(dims).cumsum(dims[0]).flip(dims) if dims and grad.shape[dims[0]] != 1 else grad


def _cumprod_gradient(grad: Tensor, input: Tensor, dim: int, result: Tensor) -> Tensor:
    """A division serves up to a line's first zero. That gets the products without it; the rest, nothing."""
    if not input.ndim or input.shape[dim] == 1:
        return grad
    input = input.to(grad.dtype)
    is_zero = input == 0
    zeros = is_zero.cumsum(dim)
    is_first = is_zero & (zeros == 1)
    at_first = _from_the_end("cumsum", grad * conj(input.masked_fill(is_first, 1).cumprod(dim)), dim)
    before = _from_the_end("cumsum", grad * conj(result), dim) / conj(input)
    return before.copy_(ops.where(zeros == 0, before, ops.where(is_first, at_first, 0)))


_define_running(
    "cumsum",
    "Running sums along a dim. Integers add up in int64, half types in float32, float32 in float64.",
    "add",
    _cumsum_gradient,
    samples=(*_samples(POSITIVE), WIDENED),
    tolerance_ulp=8,
    traits=Trait.HOMOGENEOUS,
)
_define_running(
    "cumprod",
    "Running products along a dim. Integers multiply in int64, half types in float32, float32 in float64.",
    "multiply",
    _cumprod_gradient,
    samples=_samples(Like("m n", low=0.99, high=1.01)),
    tolerance_ulp=64,
)

_LOGCUMSUMEXP = Lines("logcumsumexp", dtypes.FLOATS, _wide, has_iterator=True)


def _logcumsumexp_gradient(grad: Tensor, input: Tensor, dim: int, result: Tensor) -> Tensor:
    """The sums stay in logarithms, so the positive and the negative gradients go through apart."""
    size = grad.abs().log() - result
    positive, negative = (
        (_from_the_end("logcumsumexp", ops.where(side, size, -inf), dim) + input).exp()
        for side in (grad > 0, grad < 0)
    )
    return positive - negative


define_reduction(
    "log(cumsum(exp(input))) along a dim, without overflow.",
    ["logcumsumexp(Tensor self, Dim dim) -> Tensor"],
    lambda input, dim, out=None: _LOGCUMSUMEXP(input, dim, input.dtype, out),
    lambda input, dim: _accumulated(np.logaddexp, input, dim),
    dtypes=dtypes.FLOATS,
    samples=_samples(Like()),
    derivatives={"input": _logcumsumexp_gradient},
    tolerance_ulp=16,
    traits=Trait.LOG_OF_SUM,
    aten_names=("_logcumsumexp",),
)


def _comparable(dtype: DType) -> DType:
    return dtypes.uint8 if dtype is dtypes.bool_ else dtype.opmath


_RUNNING = {
    "max": Lines("cummax", dtypes.REALS, _comparable, has_iterator=False),
    "min": Lines("cummin", dtypes.REALS, _comparable, has_iterator=False),
}


def _extreme_gradient(grad: tuple[Tensor, None], input_meta: TensorMeta, dim: int, result1: Tensor) -> Tensor:
    return grad[0].new_zeros(input_meta.shape).scatter_add_(dim, result1, grad[0])


def _define_extreme(side: Side, word: str) -> None:
    def run(input: Tensor, dim: int | str, out: tuple[Tensor, Tensor] | None = None) -> ValuesAndIndices:
        from opscope.engine.dispatch import indexed  # `explain` starts without it

        if input.dtype.is_complex:
            raise OpError("dtype", f"cum{side} is not defined for {input.dtype} tensors")
        dim, plain = dim_index(input, dim), view_of(input, input.shape, input.meta.strides)
        plain = plain if out is None else plain.clone()
        values, indices = (
            plan_result(input.meta.replace(dtype=dtype, strides=None), given, {}).claim(given, [])
            for dtype, given in zip((input.dtype, dtypes.int64), out or (None, None), strict=True)
        )
        # An element that equals the extreme so far is the latest one. Its position holds until the next.
        is_extreme = (plain == _RUNNING[side](plain, dim, plain.dtype, None)) | plain.isnan()
        line = ops.arange((plain.shape or (1,))[dim], device=plain.device)
        own = line.view((-1, *[1] * (plain.ndim - dim - 1)) if plain.ndim else ())
        _RUNNING["max"](ops.where(is_extreme, own, 0), dim, dtypes.int64, indices)
        return ValuesAndIndices(indexed.along(plain, dim, indices).read(values), indices)

    def reference(input: Any, dim: int) -> Any:
        lines = np.moveaxis(np.atleast_1d(input), dim, 0)
        values, indices = lines.copy(), np.zeros(lines.shape, np.int64)
        for at in range(1, len(lines)):
            x, best = lines[at], values[at - 1]
            wins = (x != x) | (x >= best if side == "max" else x <= best)
            values[at], indices[at] = np.where(wins, x, best), np.where(wins, at, indices[at - 1])
        return tuple(np.moveaxis(x, 0, dim).reshape(input.shape) for x in (values, indices))

    define_reduction(
        f"The {word} element so far along a dim, and its position. The latest of equals wins, and NaN wins.",
        [f"cum{side}(Tensor self, Dim dim) -> (Tensor values, Tensor indices)"],
        run,
        reference,
        dtypes=dtypes.REALS,
        samples=_samples(Like()),
        derivatives={"input": _extreme_gradient},
        roles={"indices": Role.INDEX},
    )


_define_extreme("max", "largest")
_define_extreme("min", "smallest")
