"""Sums and products over dims: sum, mean, prod, any and all."""

from collections.abc import Callable
from math import prod
from typing import Any

from opscope.engine.core import dtypes
from opscope.engine.core.dtypes import DType
from opscope.engine.core.errors import OpError
from opscope.engine.core.lazy import np
from opscope.engine.core.meta import TensorMeta
from opscope.engine.core.tensor import Tensor
from opscope.engine.dispatch.op import Like, Sample
from opscope.engine.dispatch.reduction import Dims, Reduction, Types
from opscope.engine.dispatch.traits import Trait
from opscope.engine.ops.reducing import (
    OVER_DIMS,
    OVER_ONE_DIM,
    POSITIVE,
    WIDENED,
    along,
    asked_for,
    axes,
    converted,
    count_of,
    define_reduction,
    divided,
    over,
    spread,
    summed_dtype,
)


def sum_types(input: DType, dtype: DType | None) -> Types:
    result = summed_dtype(input, dtype)
    return Types(result, result.opmath if result.is_inexact else dtypes.int64, result)


def _mean_types(input: DType, dtype: DType | None) -> Types:
    if not (dtype or input).is_inexact:
        raise OpError("dtype", f"mean needs a floating-point or complex dtype, not {dtype or input}")
    return sum_types(input, dtype)


def _runner(kernel: Reduction) -> Callable[..., Tensor]:
    def run(
        input: Tensor, dtype: DType | None, dim: Dims = None, keepdim: bool = False, out: Tensor | None = None
    ) -> Tensor:
        if out is not None:
            kernel.types(input.dtype, dtype)  # for a mean, a floating-point `out` excuses no integer input
        return kernel(input, over(dim), keepdim, asked_for(dtype, out), out)

    return run


def _reference(function: str) -> Callable[..., Any]:
    def reference(input: Any, dtype: DType | None, dim: Dims = None, keepdim: bool = False) -> Any:
        return getattr(np, function)(converted(input, dtype), axis=axes(input, dim), keepdims=keepdim)

    return reference


def _mean_reference(input: Any, dtype: DType | None, dim: Dims = None, keepdim: bool = False) -> Any:
    count = prod(input.shape[axis] for axis in axes(input, dim))
    return _reference("sum")(input, dtype, dim, keepdim) / np.float64(count)


def _sum_gradient(grad: Tensor, input_meta: TensorMeta, dim: Dims = None) -> Tensor:
    return spread(grad, input_meta, dim).expand(input_meta.shape)


def _mean_gradient(grad: Tensor, input_meta: TensorMeta, dim: Dims = None) -> Tensor:
    return _sum_gradient(grad, input_meta, dim) / count_of(input_meta, dim)


def _prod_gradient(
    grad: Tensor, input: Tensor, input_meta: TensorMeta, result: Tensor, dim: Dims = None
) -> Tensor:
    """Each element gets the product of the others, which a division gives only where none is zero."""
    position = None if dim is None else along(input_meta, dim)
    is_zero = input.eq(0)
    zeros = spread(is_zero.sum(position), input_meta, dim)
    nonzero = input.clone().masked_fill_(is_zero, 1)
    of_the_rest = spread(nonzero.prod() if position is None else nonzero.prod(position), input_meta, dim)
    beside_zeros = of_the_rest.where(is_zero & (zeros == 1), 0)
    others = spread(result, input_meta, dim) / nonzero
    others.copy_(others.where(zeros == 0, beside_zeros))
    return spread(grad, input_meta, dim) * others.conj()


def _schemas(name: str, dim: str) -> tuple[str, ...]:
    return (
        f"{name}(Tensor self, {dim} dim, bool keepdim=False, *, ScalarType? dtype=None) -> Tensor",
        f"{name}(Tensor self, *, ScalarType? dtype=None) -> Tensor",
    )


_NEAR_ONE = Like("m n", low=0.99, high=1.01)

define_reduction(
    "The sum over some dims, or all. Integers add up in int64, half types in float32.",
    _schemas("sum", "Dim[1]?"),
    _runner(Reduction("sum", "sum", sum_types)),
    _reference("sum"),
    samples=(Sample(POSITIVE), *OVER_DIMS, WIDENED),
    derivatives={"input": _sum_gradient},
    tolerance_ulp=8,
    traits=Trait.HOMOGENEOUS,
)
define_reduction(
    "The mean over some dims, or all.",
    _schemas("mean", "Dim[1]?"),
    _runner(Reduction("mean", "sum", _mean_types, finish=divided, cpu_widens_half=True)),
    _mean_reference,
    dtypes=dtypes.FLOATS + dtypes.COMPLEXES,
    samples=(Sample(POSITIVE), *OVER_DIMS, WIDENED),
    derivatives={"input": _mean_gradient},
    tolerance_ulp=8,
    traits=Trait.HOMOGENEOUS,
)
define_reduction(
    "The product over one dim, or all. Integers multiply in int64, half types in float32.",
    _schemas("prod", "Dim"),
    _runner(Reduction("prod", "prod", sum_types)),
    _reference("prod"),
    samples=(Sample(_NEAR_ONE._replace(dims="3 5")), Sample(_NEAR_ONE, 0), Sample(_NEAR_ONE, -1, True)),
    derivatives={"input": _prod_gradient},
    tolerance_ulp=64,
)


def _define_truth_test(name: str, combine: Any, summary: str) -> None:
    def types(input: DType, out: DType | None) -> Types:
        result = out or (input if input is dtypes.uint8 else dtypes.bool_)
        if result not in (dtypes.bool_, dtypes.uint8):
            raise OpError("dtype", f"{name} writes to a bool or uint8 tensor, not to a {result} one")
        return Types(result if input is dtypes.uint8 else dtypes.bool_, dtypes.uint8, result)

    def truth(x: Any, **_: object) -> Any:
        return x.to(dtypes.bool_)

    kernel = Reduction(name, combine, types, load=truth, finish=truth, gpu_casts=True)

    def run(input: Tensor, dim: Dims, keepdim: bool, out: Tensor | None = None) -> Tensor:
        # Unlike elsewhere, an empty list of dims means none of them.
        return kernel(input, dim, keepdim, asked_for(None, out), out)

    def reference(input: Any, dim: Dims, keepdim: bool) -> Any:
        return getattr(np, name)(input != 0, axis=() if dim == () else axes(input, dim), keepdims=keepdim)

    schema = f"{name}(Tensor self, Dim[1]? dim=None, bool keepdim=False) -> Tensor"
    samples = (Sample(Like()), Sample(Like("m 2", low=0, high=1), 1), *OVER_ONE_DIM, Sample(Like(), ()))
    define_reduction(summary, [schema], run, reference, samples=samples)


_define_truth_test("any", "max", "Whether any element is not zero, over some dims or all.")
_define_truth_test("all", "min", "Whether no element is zero, over some dims or all.")
