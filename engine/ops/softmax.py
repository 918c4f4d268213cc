"""Normalising by a sum of exponentials: logsumexp, softmax, log_softmax and their backward ops."""

from collections.abc import Callable
from math import inf
from typing import Any

from opscope.engine.core import dtypes
from opscope.engine.core.dtypes import DType
from opscope.engine.core.errors import OpError
from opscope.engine.core.lazy import np
from opscope.engine.core.tensor import Tensor
from opscope.engine.dispatch.lines import Lines
from opscope.engine.dispatch.op import Form, Like, Sample
from opscope.engine.dispatch.pointwise import Pointwise
from opscope.engine.dispatch.reduction import Dims, Reduction, Types
from opscope.engine.dispatch.results import check_same_device, claim_result
from opscope.engine.dispatch.traits import Trait
from opscope.engine.iterator.config import Config
from opscope.engine.ops.elementwise import conj, ops
from opscope.engine.ops.reducing import OVER_DIMS, POSITIVE, axes, converted, define_reduction, over, spread
from opscope.engine.scalar import maths
from opscope.engine.scalar.value import Value, make_complex, where

# The last step of these ops reads float32 totals beside half tensors, and rounds once.
_FINISHING = Config(check_all_same_dtype=False)


def _exponent_types(input: DType, _: DType | None) -> Types:
    read = input if input.is_inexact else dtypes.float32
    return Types(read, read.opmath, read.opmath)


def _peak_types(input: DType, _: DType | None) -> Types:
    read, accumulator, _ = _exponent_types(input, None)
    return Types(read, accumulator.real, accumulator.real)


def _shifted_exp(x: Value, peak: Value, **_: Value) -> Value:
    size = maths.exp(x.real - peak)
    return make_complex(size * maths.cos(x.imag), size * maths.sin(x.imag)) if x.dtype.is_complex else size


def _unshifted_log(total: Value, peak: Value) -> Value:
    if total.dtype.is_complex:
        return make_complex(maths.log(abs(total)) + peak, maths.atan2(total.imag, total.real))
    return maths.log(total) + peak


_PEAK = Reduction(
    "amax",
    "max",
    _peak_types,
    load=lambda x, **_: x.real,
    finish=lambda peak, **_: where(abs(peak) == inf, 0, peak),
    is_main=False,
    detail="the shift that keeps exp() from overflowing; 0 in place of an infinity",
)
_SUM_EXP = Reduction(
    "sum", "sum", _exponent_types, _shifted_exp, detail="adds up exp(input - shift), which is never stored"
)
_ADD_SHIFT = Pointwise("log and unshift", _unshifted_log, ("sum", "shift"), _FINISHING, masks=("shift",))


def _logsumexp(input: Tensor, dim: Dims, keepdim: bool, out: Tensor | None = None) -> Tensor:
    dtype = _exponent_types(input.dtype, None).read
    if out is not None and out.dtype.kind < dtype.kind:
        raise OpError("dtype", f"logsumexp gives {dtype}, which cannot be cast to the {out.dtype} of `out`")
    peak = _PEAK(input, over(dim), keepdim)
    total = _SUM_EXP(input, over(dim), keepdim, others=(peak,))
    return _ADD_SHIFT(total, peak, out=claim_result(total.meta, dtype if out is None else out.dtype, out))


def _logsumexp_reference(input: Any, dim: Dims, keepdim: bool) -> Any:
    axis = axes(input, dim)
    if not np.iscomplexobj(input):
        return np.logaddexp.reduce(np.atleast_1d(input * 1.0), axis or 0, keepdims=keepdim and input.ndim > 0)
    peak = np.nan_to_num(np.max(input.real, axis, keepdims=True, initial=-inf), nan=0, posinf=0, neginf=0)
    result = np.log(np.sum(np.exp(input - peak), axis, keepdims=True)) + peak
    return result if keepdim else np.squeeze(result, axis)


def _logsumexp_gradient(grad: Tensor, input: Tensor, result: Tensor, dim: Dims) -> Tensor:
    return spread(grad, input.meta, dim) * conj((input - spread(result, input.meta, dim)).exp())


define_reduction(
    "log(sum(exp(input))) over some dims, without overflow.",
    ["logsumexp(Tensor self, Dim[1] dim, bool keepdim=False) -> Tensor"],
    _logsumexp,
    _logsumexp_reference,
    samples=OVER_DIMS,
    derivatives={"input": _logsumexp_gradient},
    tolerance_ulp=16,
    traits=Trait.LOG_OF_SUM,
)


def _shifted(input: Any, dim: Dims, dtype: DType | None) -> Any:
    input = converted(input, dtype)
    return input - np.max(input, axes(input, dim), keepdims=True, initial=-inf)


def _softmax_reference(input: Any, dim: Dims, dtype: DType | None) -> Any:
    weights = np.exp(_shifted(input, dim, dtype))
    return weights / np.sum(weights, axes(input, dim), keepdims=True)


def _log_softmax_reference(input: Any, dim: Dims, dtype: DType | None) -> Any:
    shifted = _shifted(input, dim, dtype)
    return shifted - np.log(np.sum(np.exp(shifted), axes(input, dim), keepdims=True))


def _define_softmax(
    name: Any,
    summary: str,
    reference: Callable[..., Any],
    low: float,
    high: float,
    traits: Trait = Trait.NONE,
) -> None:
    kernel = Lines(name, dtypes.FLOATS, lambda dtype: dtype.opmath, has_iterator=False)

    def gradient(grad: Tensor, result: Tensor, dim: int) -> Tensor:
        return getattr(ops, f"_{name}_backward_data")(grad, result, dim, result.dtype)

    scores = Like("m n", None, low, high)
    samples = (
        Sample(scores, 0),
        Sample(scores, -1),
        Sample(scores._replace(dims="m 3 n"), dim=1),
        Sample(scores._replace(dims=""), 0),
        Sample(scores._replace(dtype=dtypes.float32), 1, dtypes.float64),
    )
    define_reduction(
        summary,
        [f"{name}(Tensor self, Dim dim, ScalarType? dtype=None) -> Tensor"],
        lambda input, dim, dtype, out=None: kernel(input, dim, dtype or input.meta.dtype, out),
        reference,
        dtypes=dtypes.FLOATS,
        samples=samples,
        derivatives={"input": gradient},
        tolerance_ulp=16,
        traits=traits,
        aten_names=(f"_{name}",),
    )


_define_softmax("softmax", "exp(input), scaled so that it sums to 1 along a dim.", _softmax_reference, -3, 3)
_define_softmax(
    "log_softmax",
    "The log of softmax along a dim, without underflow.",
    _log_softmax_reference,
    0,
    1,
    Trait.LOG_OF_SUM,
)


def _total_types(input: DType, _: DType | None) -> Types:
    if not input.is_floating_point:
        raise OpError("dtype", f"the gradient of a softmax is not defined for {input} tensors")
    return Types(input, input.opmath, input.opmath)


def _check_pair(grad_output: Tensor, output: Tensor) -> None:
    check_same_device({"grad_output": grad_output, "output": output})
    for kind in ("shape", "dtype"):
        if (first := getattr(grad_output, kind)) != (second := getattr(output, kind)):
            raise OpError(kind, f"`grad_output` has {kind} {first} but `output` has {kind} {second}")


def _define_backward(
    forward: str, term: Callable[..., Value], body: Callable[..., Value], **fields: Any
) -> None:
    name = f"_{forward}_backward_data"
    reads_output = forward == "softmax"
    total = Reduction("sum", "sum", _total_types, term, is_main=False, detail=fields.pop("detail"))
    kernel = Pointwise(name, body, ("grad_output", "output", "sum"), _FINISHING, masks=("sum",))

    def run(
        grad_output: Tensor, output: Tensor, dim: int, input_dtype: DType, out: Tensor | None = None
    ) -> Tensor:
        _check_pair(grad_output, output)
        sums = total(grad_output, dim, keepdim=True, others=(output,) * reads_output)
        # `input_dtype` matters only where the forward op took float16 to float32.
        narrows = input_dtype is dtypes.float16 and output.dtype is dtypes.float32
        result = claim_result(output.meta, input_dtype if narrows else output.dtype, out)
        return kernel(grad_output, output, sums, out=result)

    schema = f"{name}(Tensor grad_output, Tensor output, int dim, ScalarType input_dtype) -> Tensor"
    summary = f"The gradient of {forward}'s input, from its output and that output's gradient."
    define_reduction(
        summary,
        [schema],
        run,
        forms=Form.FUNCTION | Form.OUT,
        dtypes=dtypes.FLOATS,
        tolerance_ulp=16,
        **fields,
    )


def _backward_samples(low: float, high: float) -> tuple[Sample, ...]:
    """Outputs in a range for which the subtraction does not cancel."""
    return tuple(Sample(POSITIVE, Like("m n", None, low, high), dim, dtypes.float64) for dim in (0, -1))


def _line_sum(x: Any, dim: int) -> Any:
    return np.sum(x, axes(x, dim), keepdims=True)


_define_backward(
    "softmax",
    lambda grad, output, **_: grad * output.to(grad.dtype),
    lambda grad, output, total: output * (grad - total),
    detail="adds up grad_output * output, which is never stored",
    reference=lambda grad_output, output, dim, **_: (
        output * (grad_output - _line_sum(grad_output * output, dim))
    ),
    samples=_backward_samples(-1, -0.25),
    derivatives={
        "grad_output": lambda grad, output, dim: ops._softmax_backward_data(grad, output, dim, output.dtype),
        "output": lambda grad, grad_output, output, dim: (
            grad * (grad_output - (grad_output * output).sum(dim, keepdim=True))
            - grad_output * (grad * output).sum(dim, keepdim=True)
        ),
    },
)
_define_backward(
    "log_softmax",
    lambda grad, **_: grad,
    lambda grad, output, total: grad - maths.exp(output) * total,
    detail="adds up grad_output",
    reference=lambda grad_output, output, dim, **_: (
        grad_output - np.exp(output) * _line_sum(grad_output, dim)
    ),
    samples=_backward_samples(1, 1.5),
    derivatives={
        "grad_output": lambda grad, output, dim: grad - (grad * output.exp()).sum(dim, keepdim=True),
        "output": lambda grad, grad_output, output, dim: (
            -grad * output.exp() * grad_output.sum(dim, keepdim=True)
        ),
    },
)


def _safe_softmax(input: Tensor, dim: int, dtype: DType | None) -> Tensor:
    return ops.where(input.eq(-inf).all(dim, keepdim=True), 0, input.softmax(dim, dtype))


define_reduction(
    "softmax, but 0 in place of NaN along a line that is all -inf, as a masked row of attention is.",
    ["_safe_softmax(Tensor self, int dim, ScalarType? dtype=None) -> Tensor"],
    _safe_softmax,
    lambda input, dim, dtype: np.where(
        np.all(input == -inf, axes(input, dim), keepdims=True), 0, _softmax_reference(input, dim, dtype)
    ),
    forms=Form.FUNCTION,
    dtypes=dtypes.FLOATS,
    samples=(Sample(Like(), 0), Sample(Like("m 3 n"), -1)),
    composite=True,
    tolerance_ulp=16,
)
