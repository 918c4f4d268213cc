"""Outer products. They have no inner dim, so they are pointwise, and promote as pointwise ops do."""

from typing import Any

from opscope.engine.core import dtypes
from opscope.engine.core.dtypes import Number
from opscope.engine.core.errors import OpError
from opscope.engine.core.lazy import np
from opscope.engine.core.tensor import Tensor, view_of
from opscope.engine.dispatch.op import Form
from opscope.engine.dispatch.pointwise import Pointwise
from opscope.engine.dispatch.trace import label_of, note
from opscope.engine.iterator.config import BINARY, PROMOTING
from opscope.engine.ops.declare import define_op
from opscope.engine.ops.elementwise import conj, result_type, scaled
from opscope.engine.ops.products.accumulating import SCALING, scaled_sum, scaling_samples
from opscope.engine.ops.products.contraction import Factor, broadcast_dims, check_addend
from opscope.engine.ops.products.plain import sample
from opscope.engine.scalar.value import Value


def _addr_body(x: Value, u: Value, v: Value, beta: Value | None, alpha: Value) -> Value:
    return alpha * u * v if beta is None else beta * x + alpha * u * v


_OUTER = Pointwise("outer", lambda u, v: u * v, ("input", "vec2"), PROMOTING)
_ADDR = Pointwise("addr", _addr_body, ("input", "vec1", "vec2"), BINARY)


def _as_column(op: str, **vectors: Tensor) -> Tensor:
    """The first of the vectors, as a matrix of one column."""
    for name, vector in vectors.items():
        if vector.ndim != 1:
            raise OpError(
                "shape", f"{op} needs `{label_of(vector, name)}` to have rank 1, not shape {vector.shape}"
            )
    first = next(iter(vectors.values()))
    (stride,) = first.meta.strides
    return view_of(first, (*first.shape, 1), (stride, stride), names=(*first.names, None))


def _outer(input: Tensor, vec2: Tensor, out: Tensor | None = None) -> Tensor:
    return _OUTER(_as_column("outer", input=input, vec2=vec2), vec2, out=out)


def _check_scalar(label: str, number: Number, dtype: dtypes.DType) -> None:
    if isinstance(number, bool) and dtype is not dtypes.bool_:
        raise OpError("argument", f"`{label}` may be a bool only for bool tensors, not for {dtype} ones")
    if not isinstance(number, int) and not dtype.is_inexact:
        raise OpError("argument", f"`{label}` must be an integer for {dtype} tensors, not {number}")


def _addr(
    input: Tensor, vec1: Tensor, vec2: Tensor, beta: Number, alpha: Number, out: Tensor | None = None
) -> Tensor:
    column = _as_column("addr", vec1=vec1, vec2=vec2)
    shape, label = (*vec1.shape, *vec2.shape), f"`{label_of(input, 'input')}`"
    check_addend(Factor(label, input.meta), shape, in_place=out is input)
    if input.shape != shape:
        strides = tuple(stride for _, stride in broadcast_dims(input.meta, shape))
        input = view_of(input, shape, strides, names=(None, None, *input.names)[-2:])
    dtype = result_type(input, vec1, vec2)
    _check_scalar("beta", beta, dtype)
    _check_scalar("alpha", alpha, dtype)
    if not beta:
        note(
            "read",
            f"beta is 0, so {label} is never read, and NaN in it cannot reach the result",
            skipped=True,
        )
    return _ADDR(input, column, vec2, out=out, beta=beta or None, alpha=alpha)


def _addr_reference(input: Any, vec1: Any, vec2: Any, beta: Number, alpha: Number) -> Any:
    if np.result_type(input, vec1, vec2) == np.bool_:
        return (input & bool(beta)) | (np.outer(vec1, vec2) & bool(alpha))
    return scaled_sum(input, np.outer(vec1.astype(np.result_type(input, vec1, vec2)), vec2), beta, alpha)


def _along_rows(grad: Tensor, vec2: Tensor) -> Tensor:
    return (grad * conj(vec2)).sum(1)


def _along_columns(grad: Tensor, vec1: Tensor) -> Tensor:
    return (grad * conj(vec1).unsqueeze(1)).sum(0)


define_op(
    "product",
    "The matrix of every product of an element of one vector and an element of another.",
    ["outer(Tensor self, Tensor vec2) -> Tensor"],
    _outer,
    lambda input, vec2: np.outer(input, vec2),
    forms=Form.FUNCTIONAL | Form.OUT,
    samples=(sample("m", "n"),),
    derivatives={"input": _along_rows, "vec2": lambda grad, input: _along_columns(grad, input)},
    tolerance_ulp=2,
    aliases=("ger",),
)
define_op(
    "product",
    "beta * input + alpha * outer(vec1, vec2). With beta=0, input is not read.",
    [f"addr(Tensor self, Tensor vec1, Tensor vec2, {SCALING}) -> Tensor"],
    _addr,
    _addr_reference,
    samples=scaling_samples("m n", "m", "n"),
    derivatives={
        "input": lambda grad, beta: scaled(grad, beta),
        "vec1": lambda grad, vec2, alpha: scaled(_along_rows(grad, vec2), alpha),
        "vec2": lambda grad, vec1, alpha: scaled(_along_columns(grad, vec1), alpha),
    },
    tolerance_ulp=4,
)
