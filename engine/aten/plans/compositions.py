"""Pointwise ops, summaries and copies that ATen builds from other ops, or with operands of its own."""

from typing import Any

from opscope.engine.aten.declare import Unknown, as_engine, plan
from opscope.engine.aten.steps import (
    MIXED,
    as_the_engine,
    empty,
    iterate,
    iterate_lines,
    kernel,
    on_cpu,
    reduce,
)
from opscope.engine.core import dtypes
from opscope.engine.core.tensor import Tensor
from opscope.engine.dispatch.reduction import Dims, reduced_dims
from opscope.engine.iterator.config import UNARY, Config
from opscope.engine.ops.comparison import PREDICATE
from opscope.engine.ops.elementwise import ops
from opscope.engine.ops.reducing import over

as_engine("selu", "celu", "relu6", "prelu", "glu", "isreal", "ldexp", "tile", "einsum")
as_engine("resolve_conj", "resolve_neg", "diagonal_backward", "log_sigmoid_backward", gpu=False)
as_engine("roll", gpu=False)


@plan("signbit", "isposinf", "isneginf", gpu=True)
def _tests_of_floats(name: str, input: Tensor, out: Tensor | None) -> Tensor:
    """The iterator is built first, even where the answer is known without it."""
    result = iterate(PREDICATE, [out], input)
    is_known = not input.dtype.is_signed if name == "signbit" else not input.dtype.is_inexact
    return result.fill_(False) if is_known else result


@plan("isclose", gpu=True)
def _isclose(input: Tensor, other: Tensor, rtol: float, atol: float, equal_nan: bool) -> Tensor:
    close = input.eq(other)
    if equal_nan and input.dtype.is_inexact:
        close.bitwise_or_(input.isnan() & other.isnan())
    if not (rtol or atol):
        return close
    input = input.float() if input.dtype is dtypes.bool_ else input
    other = other if other.dtype.is_inexact else other.float()
    allowed = (other * rtol).abs() + atol
    distance = (input - other).abs()
    return close.bitwise_or_(distance.isfinite().bitwise_and_(distance <= allowed))


@plan("deg2rad", "rad2deg", gpu=True)
def _scaled(input: Tensor, result: Tensor) -> None:
    ops.mul(input, 0.5, out=result)


@plan("special_ndtr", gpu=True)
def _ndtr(input: Tensor, out: Tensor | None) -> Tensor:
    result = ((input * 0.7).erf() + 1) * 0.5
    return result if out is None else out.copy_(result)


@plan("special_xlog1py", "special_zeta", gpu=True)
def _with_a_number(name: str, input: Any, other: Any, out: Tensor | None) -> Tensor:
    if out is not None and not (isinstance(input, Tensor) and isinstance(other, Tensor)):
        raise Unknown("of a number, with an `out`")
    return as_the_engine(name, input=input, other=other, out=out)


@plan("angle", gpu=True)
def _angle(input: Tensor, result: Tensor, out: Tensor | None) -> Tensor:
    if not input.dtype.is_complex:
        return as_the_engine("angle", input=input, out=out)
    return (empty(result) if out is None else out).copy_(iterate(UNARY, [None], input).real)


@plan("complex", "polar", gpu=True)
def _joined(result: Tensor, out: Tensor | None, **parts: Any) -> Tensor:
    first, second = (parts[key] for key in (("real", "imag") if "real" in parts else ("abs", "angle")))
    return iterate(Config(check_all_same_dtype=False, static_dtype=result.dtype), [out], first, second)


@plan("frexp", gpu=True)
def _frexp(input: Tensor, results: list[Tensor]) -> None:
    iterate(MIXED, results, input)


@plan("_prelu_kernel_backward", gpu=True)
def _prelu_backward(grad_output: Tensor, input: Tensor, weight: Tensor) -> None:
    iterate(UNARY, [None, None], input, weight, grad_output)


@plan("float_power", gpu=True)
def _float_power(input: Any, exponent: Any, result: Tensor, out: Tensor | None) -> Tensor:
    widen = complex if result.dtype.is_complex else float
    exponent, input = (x.to(result.dtype) if isinstance(x, Tensor) else widen(x) for x in (exponent, input))
    return ops.pow(input, exponent, out=out)


@plan("logsigmoid", "log_sigmoid_forward")
def _log_sigmoid(input: Tensor, result: Tensor) -> None:
    kernel(input.contiguous())
    if not result.meta.is_contiguous:
        result.copy_(ops.empty(result.shape, dtype=result.dtype, device=result.device))


@plan("mish_backward", gpu=True)
def _mish_backward(grad_output: Tensor, input: Tensor) -> Tensor:
    if grad_output.dtype is not input.dtype:
        raise Unknown("of two dtypes")
    return as_the_engine("mish_backward", grad_output=grad_output, input=input)


@plan("rrelu")
def _rrelu(input: Tensor, training: bool, result: Tensor) -> None:
    if training:
        raise Unknown("in training")
    iterate(UNARY, [result], input)


@plan("mvlgamma", gpu=True)
def _mvlgamma(input: Tensor, p: int, result: Tensor, out: Tensor | None) -> Tensor:
    shifts = ops.arange(
        p, dtype=input.dtype if input.dtype.is_inexact else dtypes.float32, device=input.device
    )
    total = shifts.add(input.unsqueeze(-1)).lgamma_().sum(-1).add_(0.5)
    return total if out is None else result.copy_(total)


@plan("glu_backward")
def _glu_backward(grad_output: Tensor, input: Tensor, dim: int, result: Tensor) -> None:
    (value, gate), (to_value, to_gate) = (x.tensor_split(2, dim) for x in (input, result))
    ops.sigmoid(gate, out=to_value)
    iterate(UNARY, [to_gate], to_value, value, grad_output)
    to_value.mul_(grad_output)


@plan("nansum", gpu=True)
def _nansum(input: Tensor, result: Tensor, dim: Dims, keepdim: bool) -> None:
    if not (input.dtype.is_inexact and result.dtype.is_inexact):
        ops.sum(input.nan_to_num() if input.dtype.is_inexact else input, dim, keepdim, out=result)
        return
    target = reduce([result], input.to(result.dtype), reduced_dims(input.meta, over(dim)))
    if not input.meta.numel:
        result.zero_()
    elif on_cpu(input):
        target.fill_(0)


@plan("nanmean", gpu=True)
def _nanmean(input: Tensor, dim: Dims, keepdim: bool, dtype: Any, out: Tensor | None) -> Tensor:
    count = input.isnan().logical_not_().sum(dim, keepdim)
    total = ops.nansum(input, dim, keepdim, dtype=dtype, out=out)
    return total.div(count) if out is None else total.div_(count)


@plan("aminmax")
def _aminmax(input: Tensor, dim: int | None, results: list[Tensor]) -> None:
    if dim is None:
        source = input.contiguous()
        iterate(MIXED, [], source) if input.dtype is dtypes.bool_ else kernel(source)
    elif input.ndim:
        iterate_lines(results, input, dim % input.ndim)
    else:
        kernel()


@plan("var_mean", "std_mean", gpu=True)
def _with_mean(input: Tensor, results: list[Tensor], dim: Dims = None) -> None:
    if input.dtype.is_complex:
        raise Unknown("of complex numbers")
    reduce(results, input, reduced_dims(input.meta, over(dim)))
    for result in () if input.meta.numel else results:
        result.fill_(0)
