"""The pointwise ops for which ATen does not build the one iterator that the engine does."""

from math import inf

from opscope.engine.aten.declare import Unknown, plan
from opscope.engine.aten.steps import MIXED, as_the_engine, iterate
from opscope.engine.core import dtypes
from opscope.engine.core.tensor import Tensor
from opscope.engine.dispatch.planning import Input
from opscope.engine.iterator.config import PROMOTING, UNARY
from opscope.engine.ops.elementwise import ops, promoted


@plan("isnan", gpu=True)
def _isnan(input: Tensor) -> Tensor:
    return input.ne(input)


@plan("isinf", gpu=True)
def _isinf(input: Tensor) -> Tensor:
    if not input.dtype.is_inexact:
        return ops.zeros_like(input, dtype=dtypes.bool_)
    if input.dtype.is_complex:
        return input.real.isinf().bitwise_or_(input.imag.isinf())
    return input.abs().eq(inf)


@plan("isfinite", gpu=True)
def _isfinite(input: Tensor) -> Tensor:
    if not input.dtype.is_inexact:
        return ops.ones_like(input, dtype=dtypes.bool_)
    if input.dtype.is_complex:
        return input.real.isfinite().bitwise_and_(input.imag.isfinite())
    is_not_infinite = input.abs().ne(inf)
    return input.eq(input) * is_not_infinite


@plan("abs", gpu=True)
def _abs(input: Tensor, result: Tensor, out: Tensor | None) -> Tensor:
    if not input.dtype.is_complex:
        return iterate(UNARY, [out], input)
    return result.copy_(iterate(UNARY, [None], input).real)


@plan("floor", "ceil", "trunc", "round", gpu=True)
def _rounding(input: Tensor, out: Tensor | None) -> Tensor:
    """Integers are copied, once an iterator has checked the call and laid out the result."""
    result = iterate(UNARY, [out], input)
    return result if input.dtype.is_inexact else result.copy_(input)


@plan("nan_to_num", gpu=True)
def _nan_to_num(input: Tensor, result: Tensor) -> Tensor:
    return iterate(UNARY, [result], input) if input.dtype.is_inexact else result.copy_(input)


@plan("pow", gpu=True)
def _pow(input: Input, exponent: Input, out: Tensor | None, result: Tensor) -> Tensor:
    if not isinstance(input, Tensor) and input == 1:
        return result.fill_(1)
    if isinstance(exponent, Tensor) or exponent not in (0, 1):
        return as_the_engine("pow", input=input, exponent=exponent, out=out)
    assert isinstance(input, Tensor)
    if out is not None and out.dtype is not input.dtype:
        raise Unknown("to the power 0 or 1, with an `out` of another dtype")
    result = iterate(PROMOTING, [out], promoted(input, exponent))
    return result.copy_(input) if exponent else result.fill_(1)


@plan("conj_physical", gpu=True)
def _conj_physical(input: Tensor, out: Tensor | None) -> Tensor:
    return (
        input
        if not input.dtype.is_complex and (out is None or out is input)
        else iterate(UNARY, [out], input)
    )


@plan("positive", gpu=True)
def _view() -> None:
    """ATen gives the tensor itself."""


@plan("masked_fill")
def _masked_fill(input: Tensor, mask: Tensor, result: Tensor, out: Tensor | None) -> None:
    if out is None:
        result.copy_(input.expand(result.shape))
    iterate(MIXED._replace(check_mem_overlap=False), [result], mask.expand(result.shape))
