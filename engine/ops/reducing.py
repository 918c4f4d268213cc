"""What the records of reductions share: dims, samples, and pieces of references and gradients."""

from functools import partial
from math import prod
from typing import Any

from opscope.engine.core import dtypes
from opscope.engine.core.dtypes import DType
from opscope.engine.core.lazy import np
from opscope.engine.core.meta import TensorMeta
from opscope.engine.core.strides import wrap_dim
from opscope.engine.core.tensor import Tensor
from opscope.engine.dispatch.op import Form, Like, Sample
from opscope.engine.dispatch.reduction import Dims, reduced_dims
from opscope.engine.ops.declare import define_op
from opscope.engine.scalar.value import Value

define_reduction = partial(define_op, "reduction", forms=Form.FUNCTIONAL | Form.OUT)

POSITIVE = Like("m n", low=0.5, high=3.0)  # sums of these do not cancel
OVER_ONE_DIM = (
    Sample(POSITIVE, 0),
    Sample(POSITIVE, -1, keepdim=True),
    Sample(POSITIVE._replace(dims="m 3 n"), dim=1),
    Sample(POSITIVE._replace(dims=""), 0),
)
OVER_DIMS = (*OVER_ONE_DIM, Sample(POSITIVE._replace(dims="m 3 n"), (0, 2), keepdim=True))
WIDENED = Sample(Like("m n", dtypes.float32, 0.5, 3), 1, dtype=dtypes.float64)


def over(dim: Dims) -> Dims:
    """For most reductions an empty list of dims, like None, means all of them."""
    return None if dim == () else dim


def along(meta: TensorMeta, dim: Dims) -> int:
    """The position of a single dim."""
    return next(iter(reduced_dims(meta, dim)), 0)


def count_of(meta: TensorMeta, dim: Dims) -> int:
    """How many elements make up each result."""
    return prod(meta.shape[d] for d in reduced_dims(meta, over(dim)))


def summed_dtype(input: DType, dtype: DType | None) -> DType:
    return dtype or (input if input.is_inexact else dtypes.int64)


def asked_for(dtype: DType | None, out: Tensor | None) -> DType | None:
    return dtype if dtype or out is None else out.dtype


def widest(dtype: DType) -> DType:
    return dtypes.complex128 if dtype.is_complex else dtypes.float64 if dtype.is_inexact else dtypes.int64


def divided(total: Value, count: Value, **_: Value) -> Value:
    """The `finish` of a mean."""
    return total / count.to(total.dtype.real)


def spread(reduced: Tensor, meta: TensorMeta, dim: Dims) -> Tensor:
    """A result, or its gradient, viewed so that it broadcasts against the input."""
    if 0 < reduced.ndim < meta.ndim:
        for position in reduced_dims(meta, over(dim)):
            reduced = reduced.unsqueeze(position)
    return reduced


def axes(array: Any, dim: Dims) -> tuple[int, ...]:
    """For references: `dim` as NumPy's `axis`."""
    if not array.ndim or dim is None or dim == ():
        return tuple(range(array.ndim))
    return tuple(wrap_dim(int(d), array.ndim) for d in (dim if isinstance(dim, tuple) else (dim,)))


def converted(array: Any, dtype: DType | None) -> Any:
    """For references: the input rounded to `dtype`, if one is given, then held at full width."""
    if dtype is not None:
        is_part = np.iscomplexobj(array) and dtype.kind in (dtypes.Kind.INT, dtypes.Kind.FLOAT)
        array = (array.real if is_part else array).astype(dtype.numpy)
    return array.astype(widest(dtypes.from_numpy_dtype(array.dtype)).numpy)
