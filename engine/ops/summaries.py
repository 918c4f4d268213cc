"""Reductions that skip NaN, or give two statistics at once."""

from typing import Any, NamedTuple

from opscope.engine.core import dtypes
from opscope.engine.core.dtypes import DType
from opscope.engine.core.errors import OpError
from opscope.engine.core.lazy import np
from opscope.engine.core.meta import TensorMeta
from opscope.engine.core.tensor import Tensor
from opscope.engine.dispatch.op import Form, Like, Sample
from opscope.engine.dispatch.reduction import Dims, Reduction
from opscope.engine.dispatch.registry import OPS
from opscope.engine.ops import moments  # noqa: F401 (defines var and std)
from opscope.engine.ops.declare import declare
from opscope.engine.ops.elementwise import INEXACT, delivered, ops
from opscope.engine.ops.reducing import (
    OVER_DIMS,
    POSITIVE,
    axes,
    converted,
    define_reduction,
    over,
    spread,
)
from opscope.engine.ops.sums import sum_types
from opscope.engine.scalar import maths
from opscope.engine.scalar.value import where

_OVER = "Dim[1]? dim=None, bool keepdim=False, *, ScalarType? dtype=None"
_NANSUM = Reduction("nansum", "sum", sum_types, load=lambda x, **_: where(maths.isnan(x), 0, x))


def _nansum(
    input: Tensor, dim: Dims, keepdim: bool, dtype: DType | None, out: Tensor | None = None
) -> Tensor:
    if input.dtype.is_complex:
        raise OpError("dtype", f"nansum is not defined for {input.dtype} tensors")
    dtype = dtype or (None if out is None else out.dtype)
    if input.dtype.is_inexact and (dtype or input.dtype).is_inexact:
        return _NANSUM(input, over(dim), keepdim, dtype, out)
    return ops.sum(
        input.nan_to_num() if input.dtype.is_inexact else input, dim, keepdim, dtype=dtype, out=out
    )


def _nansum_reference(input: Any, dim: Dims, keepdim: bool, dtype: DType | None) -> Any:
    return np.sum(converted(np.where(input != input, 0, input), dtype), axes(input, dim), keepdims=keepdim)


def _nansum_gradient(grad: Tensor, input: Tensor, input_meta: TensorMeta, dim: Dims) -> Tensor:
    return spread(grad, input_meta, dim).expand(input.shape) * input.isnan().logical_not()


define_reduction(
    "The sum over some dims, or all, with NaN taken for 0.",
    [f"nansum(Tensor self, {_OVER}) -> Tensor"],
    _nansum,
    _nansum_reference,
    dtypes=dtypes.REALS,
    samples=(Sample(POSITIVE), *OVER_DIMS),
    derivatives={"input": _nansum_gradient},
    tolerance_ulp=8,
)


@declare(
    "reduction",
    f"nanmean(Tensor self, {_OVER}) -> Tensor",
    forms=Form.FUNCTIONAL | Form.OUT,
    reference=lambda input, dim, keepdim, dtype: (
        _nansum_reference(input, dim, keepdim, dtype)
        / np.sum(input == input, axes(input, dim), keepdims=keepdim)
    ),
    dtypes=dtypes.FLOATS,
    samples=(Sample(POSITIVE), *OVER_DIMS),
    composite=True,
    tolerance_ulp=8,
)
def nanmean(
    input: Tensor, dim: Dims, keepdim: bool, dtype: DType | None, out: Tensor | None = None
) -> Tensor:
    """The mean of the elements that are not NaN, over some dims or all."""
    if not (input.dtype.is_floating_point and (dtype or input.dtype).is_floating_point):
        raise OpError("dtype", f"nanmean needs a floating-point dtype, not {dtype or input.dtype}")
    result = dtype or input.dtype
    total = input.nansum(dim, keepdim, dtype=result.opmath)
    return delivered((total / input.eq(input).sum(dim, keepdim)).to(result), out)


class MinAndMax(NamedTuple):
    min: Tensor
    max: Tensor


@declare(
    "reduction",
    "aminmax(Tensor self, *, int? dim=None, bool keepdim=False) -> (Tensor min, Tensor max)",
    forms=Form.FUNCTIONAL | Form.OUT,
    reference=lambda input, dim, keepdim: tuple(
        extreme(input, axes(input, dim), keepdims=keepdim) for extreme in (np.min, np.max)
    ),
    dtypes=dtypes.REALS,
    samples=(Sample(Like()), Sample(Like(), dim=0), Sample(Like("m 3 n"), dim=-1, keepdim=True)),
    composite=True,
)
def aminmax(input: Tensor, dim: int | None, keepdim: bool, out: Any = (None, None)) -> MinAndMax:
    """The smallest and the largest element along a dim, or of all. NaN wins."""
    return MinAndMax(ops.amin(input, dim, keepdim, out=out[0]), ops.amax(input, dim, keepdim, out=out[1]))


def _define_with_mean(name: str) -> None:
    alone = OPS[name]

    def run(input: Tensor, dim: Dims = None, keepdim: bool = False, **options: Any) -> tuple[Tensor, Tensor]:
        return getattr(input, name)(dim, keepdim=keepdim, **options), input.mean(dim, keepdim)

    def reference(input: Any, dim: Dims = None, keepdim: bool = False, **options: Any) -> tuple[Any, Any]:
        assert alone.reference
        mean = np.mean(input, axes(input, dim), keepdims=keepdim)
        return alone.reference(input, dim=dim, keepdim=keepdim, **options), mean

    define_reduction(
        f"{name} and mean, over the same dims.",
        [
            x.replace(name, f"{name}_mean", 1).replace("-> Tensor", "-> (Tensor, Tensor)")
            for x in alone.schemas
        ],
        run,
        reference,
        forms=Form.FUNCTION,
        dtypes=INEXACT,
        samples=alone.samples,
        composite=True,
        tolerance_ulp=8,
    )


_define_with_mean("var")
_define_with_mean("std")
