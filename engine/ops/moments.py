"""Measures of spread and size: var, std and the vector norms."""

from collections.abc import Callable
from math import inf, nan, prod
from typing import Any

from opscope.engine.core import dtypes
from opscope.engine.core.dtypes import DType, Number
from opscope.engine.core.errors import OpError
from opscope.engine.core.lazy import np
from opscope.engine.core.meta import TensorMeta
from opscope.engine.core.promotion import promote_types
from opscope.engine.core.tensor import Tensor
from opscope.engine.dispatch.op import Form, Like, Sample
from opscope.engine.dispatch.reduction import Dims, Reduction, Types, reduced_dims
from opscope.engine.dispatch.trace import warn
from opscope.engine.dispatch.traits import Trait
from opscope.engine.ops.elementwise import INEXACT
from opscope.engine.ops.reducing import (
    POSITIVE,
    axes,
    converted,
    count_of,
    define_reduction,
    divided,
    over,
    spread,
    widest,
)
from opscope.engine.scalar import maths
from opscope.engine.scalar.value import Value, make_complex, where


def _squared_size(x: Value) -> Value:
    return x.real * x.real + x.imag * x.imag if x.dtype.is_complex else x * x


def _real(number: Number, label: str) -> float:
    if isinstance(number, complex):
        raise OpError("argument", f"`{label}` must be a real number, not {number}")
    return float(number)


def _variance_types(input: DType, out: DType | None) -> Types:
    result = out or input.real
    if not input.is_inexact:
        raise OpError("dtype", f"var and std need a floating-point or complex tensor, not a {input} one")
    if not (result.is_floating_point or (result.is_complex and input.is_complex)):
        raise OpError("dtype", f"the variance of a {input} tensor cannot be written to a {result} one")
    read = input if input.is_complex else result
    return Types(read, dtypes.complex128 if read is dtypes.float64 else dtypes.float64, result)


def _centre_types(input: DType, out: DType | None) -> Types:
    read = _variance_types(input, out).read
    return Types(read, widest(read), widest(read))


def _deviation(x: Value, mean: Value, **_: Value) -> Value:
    """Its square. A float64 mean is no more exact than the data, so there the deviation rides along."""
    deviation = x.to(mean.dtype) - mean
    square = _squared_size(deviation)
    return make_complex(square, deviation) if x.dtype is dtypes.float64 else square


def _variance(total: Value, count: Value, option: Value) -> Value:
    if total.dtype.is_complex:  # the deviations add up to the mean's own error, which is taken out
        total = maths.maximum(total.real - total.imag * (total.imag / count), 0)
    return where(count == 0, nan, total / maths.maximum(count - option, 0))


_CENTRE = Reduction(
    "mean", "sum", _centre_types, finish=divided, gpu_casts=True, is_main=False, detail="at double precision"
)


def _correction(correction: Number | None, unbiased: bool) -> float:
    return float(unbiased) if correction is None else _real(correction, "correction")


def _variance_reference(
    input: Any,
    dim: Dims = None,
    keepdim: bool = False,
    correction: Number | None = None,
    unbiased: bool = True,
) -> Any:
    axis = axes(input, dim)
    count = np.float64(prod(input.shape[d] for d in axis))
    deviations = input - np.sum(input, axis, keepdims=True) / count
    freedom = np.maximum(count - (unbiased if correction is None else correction), 0) if count else nan
    return np.sum(np.abs(deviations) ** 2, axis, keepdims=keepdim) / freedom


def _variance_gradient(
    grad: Tensor, input: Tensor, dim: Dims = None, correction: Number | None = None, unbiased: bool = True
) -> Tensor:
    freedom = count_of(input.meta, dim) - _correction(correction, unbiased)
    deviations = input - input.mean(dim, keepdim=True)
    return spread(grad, input.meta, dim) * (2 / freedom if freedom > 0 else inf) * deviations


def _deviation_gradient(
    grad: Tensor,
    input: Tensor,
    result: Tensor,
    dim: Dims = None,
    correction: Number | None = None,
    unbiased: bool = True,
) -> Tensor:
    return _variance_gradient(
        (grad / (result * 2)).masked_fill(result == 0, 0), input, dim, correction, unbiased
    )


def _define_variance(
    name: str,
    summary: str,
    finish: Callable[..., Value],
    reference: Callable[..., Any],
    gradient: Callable[..., Tensor],
    traits: Trait = Trait.NONE,
) -> None:
    detail = "adds up the squared distances from that mean; ATen makes one pass, by Welford's method"
    kernel = Reduction(name, "sum", _variance_types, _deviation, finish, detail=detail)

    def run(
        input: Tensor,
        dim: Dims = None,
        keepdim: bool = False,
        correction: Number | None = None,
        unbiased: bool = True,
        out: Tensor | None = None,
    ) -> Tensor:
        dim, dtype = over(dim), None if out is None else out.dtype
        lost = _correction(correction, unbiased)
        mean = _CENTRE(input, dim, keepdim, dtype)
        if mean.meta.numel and (count := input.meta.numel // mean.meta.numel) <= lost:
            warn(
                f"{name} has no degrees of freedom: correction is {lost:g} and the count {count}", UserWarning
            )
        return kernel(input, dim, keepdim, dtype, out, (mean,), lost)

    schemas = (
        f"{name}(Tensor self, Dim[1]? dim=None, *, Scalar? correction=None, bool keepdim=False) -> Tensor",
        f"{name}(Tensor self, Dim[1]? dim, bool unbiased=True, bool keepdim=False) -> Tensor",
        f"{name}(Tensor self, bool unbiased=True) -> Tensor",
    )
    samples = (
        Sample(Like("m 5")),
        Sample(Like("5 n"), 0),
        Sample(Like(), -1, correction=0, keepdim=True),
        Sample(Like("m 3 n"), (0, 1), correction=0.5),
        Sample(Like(), 1, False, True),
        Sample(Like(), unbiased=False),
    )
    define_reduction(
        summary,
        schemas,
        run,
        reference,
        dtypes=INEXACT,
        samples=samples,
        derivatives={"input": gradient},
        tolerance_ulp=8,
        traits=traits,
    )


_define_variance(
    "var",
    "The variance over some dims, or all: squared deviations over (count - correction).",
    _variance,
    _variance_reference,
    _variance_gradient,
)
_define_variance(
    "std",
    "The standard deviation over some dims, or all: the square root of var.",
    lambda total, **scalars: maths.sqrt(_variance(total, **scalars)),
    lambda input, **options: np.sqrt(_variance_reference(input, **options)),
    _deviation_gradient,
    Trait.HOMOGENEOUS,
)


def _norm_types(input: DType, dtype: DType | None) -> Types:
    read = dtype or input
    if not input.is_inexact:
        raise OpError("dtype", f"a norm needs a floating-point or complex tensor, not a {input} one")
    if read.kind is not input.kind or promote_types(input, read) is not read:
        raise OpError(
            "dtype", f"the norm of a {input} tensor needs a dtype of that kind and no narrower, not {read}"
        )
    return Types(read, read.real.opmath, read.real)


def _norm_kernel(combine: Any, load: Callable[..., Value], **fields: Any) -> Reduction:
    return Reduction("vector_norm", combine, _norm_types, load, **fields)


def _power(x: Value, option: Value, **_: Value) -> Value:
    return maths.power(abs(x), option.to(x.dtype.real))


def _root(total: Value, option: Value, **_: Value) -> Value:
    return maths.power(total.to(dtypes.float64), 1 / option)


_NORMS = {
    0: _norm_kernel("sum", lambda x, **_: x != 0),
    1: _norm_kernel("sum", lambda x, **_: abs(x)),
    2: _norm_kernel("sum", lambda x, **_: _squared_size(x), finish=lambda total, **_: maths.sqrt(total)),
    inf: _norm_kernel("max", lambda x, **_: abs(x), needs_elements=True),
    -inf: _norm_kernel("min", lambda x, **_: abs(x), needs_elements=True),
}
_POSITIVE_NORM = _norm_kernel("sum", _power, finish=_root)
_NEGATIVE_NORM = _norm_kernel("sum", _power, finish=_root, needs_elements=True)


def _vector_norm(
    input: Tensor, ord: Number, dim: Dims, keepdim: bool, dtype: DType | None, out: Tensor | None = None
) -> Tensor:
    order = _real(ord, "ord")
    kernel = _NORMS.get(order, _NEGATIVE_NORM if order < 0 else _POSITIVE_NORM)
    return kernel(input, over(dim), keepdim, dtype, out, option=order)


def _norm_reference(input: Any, ord: float, dim: Dims, keepdim: bool, dtype: DType | None) -> Any:
    sizes, axis = np.abs(converted(input, dtype)), axes(input, dim)
    if abs(ord) == inf:
        return getattr(np, "max" if ord > 0 else "min")(sizes, axis, keepdims=keepdim)
    total = np.sum(sizes**ord if ord else (sizes != 0) * 1.0, axis, keepdims=keepdim)
    return total ** (1 / ord) if ord else total


def _norm_gradient(grad: Tensor, input: Tensor, result: Tensor, ord: float, dim: Dims) -> Tensor | None:
    if not ord:  # it counts elements
        return None
    grad, norm = spread(grad, input.meta, dim), spread(result, input.meta, dim)
    if ord == 2:
        return grad * (input / norm).masked_fill_(norm == 0, 0)
    size = input.abs()
    if abs(ord) == inf:
        ties = (size == norm) | size.isnan()
        slope = ties.to(grad.dtype) / ties.sum(reduced_dims(input.meta, over(dim)), keepdim=True)
    else:
        slope = (size / norm) ** (ord - 1)
    return (input / size * slope).masked_fill_(size == 0, 0) * grad


def _order_of(p: Number | str | None, meta: TensorMeta | None = None, dim: Dims = None) -> Any:
    if p == "fro" and meta and over(dim) is not None and len(reduced_dims(meta, dim)) > 2:
        raise OpError("argument", f"the Frobenius norm is over at most 2 dims, not {dim}; pass p=2")
    if isinstance(p, str) and p != "fro":
        raise OpError("unsupported" if p == "nuc" else "argument", f"norm takes a number or 'fro', not {p!r}")
    return 2 if p in (None, "fro") else p


_NORM_OPTIONS = "Dim[1]? dim=None, bool keepdim=False, *, ScalarType? dtype=None"
_ORDERS = (0, 1, inf, -inf, 2.5, -1)
define_reduction(
    "The norm of order `ord` over some dims, or all, taken as one vector.",
    [f"linalg_vector_norm(Tensor self, Scalar ord=2, {_NORM_OPTIONS}) -> Tensor"],
    _vector_norm,
    _norm_reference,
    forms=Form.FUNCTION | Form.OUT,
    dtypes=INEXACT,
    samples=(
        Sample(Like()),
        Sample(Like(), dim=0, keepdim=True),
        *(Sample(POSITIVE, p, -1) for p in _ORDERS),
    ),
    derivatives={"input": _norm_gradient},
    tolerance_ulp=16,
    aliases=("vector_norm",),
    traits=Trait.HOMOGENEOUS,
    foreach_name="norm",
)
define_reduction(
    "The vector norm of order `p` over some dims, or all. The default, 'fro', is order 2.",
    tuple(f"norm(Tensor self, {p}, {_NORM_OPTIONS}) -> Tensor" for p in ('str p="fro"', "Scalar? p")),
    lambda input, p, dim, **options: _vector_norm(input, _order_of(p, input.meta, dim), dim, **options),
    lambda input, p, **options: _norm_reference(input, _order_of(p), **options),
    dtypes=INEXACT,
    samples=(Sample(Like()), Sample(POSITIVE, 1, 0), Sample(Like(), dim=-1, keepdim=True)),
    derivatives={
        "input": lambda grad, input, result, p, dim: _norm_gradient(grad, input, result, _order_of(p), dim)
    },
    tolerance_ulp=16,
    traits=Trait.HOMOGENEOUS,
)
