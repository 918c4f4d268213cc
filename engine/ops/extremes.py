"""Largest and smallest elements, and where they are: amax, max, argmax and their opposites."""

from collections.abc import Callable
from typing import Any, Literal, NamedTuple

from opscope.engine.core import dtypes
from opscope.engine.core.dtypes import DType
from opscope.engine.core.errors import OpError
from opscope.engine.core.lazy import np
from opscope.engine.core.meta import TensorMeta
from opscope.engine.core.tensor import Tensor
from opscope.engine.dispatch.calls import run_bound
from opscope.engine.dispatch.interceptors import BoundCall
from opscope.engine.dispatch.op import Like, Op, Sample
from opscope.engine.dispatch.reduction import Dims, Reduction, Types, reduced_dims
from opscope.engine.dispatch.registry import FUNCTIONS, OPS
from opscope.engine.dispatch.traits import Role
from opscope.engine.ops.reducing import OVER_DIMS, OVER_ONE_DIM, along, axes, define_reduction, over, spread

Side = Literal["max", "min"]
_WORDS = {"max": "largest", "min": "smallest"}


class ValuesAndIndices(NamedTuple):
    values: Tensor
    indices: Tensor


def _ordered_types(name: str, result: DType | None = None) -> Callable[[DType, DType | None], Types]:
    def types(input: DType, _: DType | None) -> Types:
        if input.is_complex or (result and input is dtypes.bool_):
            raise OpError("dtype", f"{name} is not defined for {input} tensors")
        return Types(input, dtypes.uint8 if input is dtypes.bool_ else input.opmath, result or input)

    return types


def _shared_among_ties(
    grad: Tensor, input: Tensor, input_meta: TensorMeta, result: Tensor, dim: Dims = None
) -> Tensor:
    ties = spread(result, input_meta, dim).eq(input)
    return spread(grad, input_meta, dim) / ties.sum(reduced_dims(input_meta, over(dim)), keepdim=True) * ties


def shared_among_ties_or_nans(grad: Tensor, input: Tensor, result: Tensor) -> Tensor:
    ties = (input == result) | (input.isnan() & result.isnan())
    return (grad / ties.sum()).where(ties, 0)


def _scatter_to_indices(
    grad: tuple[Tensor, None], input_meta: TensorMeta, result1: Tensor, dim: int | str
) -> Tensor:
    if not input_meta.ndim:
        return grad[0]
    position = along(input_meta, dim)
    line = FUNCTIONS["arange"](input_meta.shape[position], device=input_meta.device)
    positions = line.view(-1, *[1] * (input_meta.ndim - position - 1))
    chosen = positions == spread(result1, input_meta, dim)
    return FUNCTIONS["where"](
        chosen, spread(grad[0], input_meta, dim), 0, out=grad[0].new_empty(input_meta.shape)
    )


def _extreme_reference(side: Side, input: Any, dim: Dims, keepdim: bool) -> Any:
    return getattr(np, side)(input, axis=axes(input, dim), keepdims=keepdim)


def _position_reference(side: Side, input: Any, dim: Dims, keepdim: bool) -> Any:
    axis = dim if input.ndim else None
    return np.asarray(getattr(np, f"arg{side}")(input, axis=axis, keepdims=keepdim), np.int64)


def _define_extreme(side: Side) -> None:
    name = f"a{side}"
    kernel = Reduction(name, side, _ordered_types(name), needs_elements=True)
    define_reduction(
        f"The {_WORDS[side]} element over some dims, or all. NaN wins.",
        [f"{name}(Tensor self, Dim[1]? dim=[], bool keepdim=False) -> Tensor"],
        lambda input, dim, keepdim, out=None: kernel(input, over(dim), keepdim, None, out),
        lambda input, dim, keepdim: _extreme_reference(side, input, dim, keepdim),
        dtypes=dtypes.REALS,
        samples=(Sample(Like()), *OVER_DIMS),
        derivatives={"input": _shared_among_ties},
    )


def _define_position(side: Side) -> None:
    name: Any = f"arg{side}"
    types = _ordered_types(name, dtypes.int64)
    kernel = Reduction(name, name, types, finish=lambda value, position, **_: position, needs_elements=True)
    define_reduction(
        f"The position of the first {_WORDS[side]} element along a dim, or in row-major order.",
        [f"{name}(Tensor self, Dim? dim=None, bool keepdim=False) -> Tensor"],
        lambda input, dim, keepdim, out=None: kernel(input, dim, keepdim, None, out),
        lambda input, dim, keepdim: _position_reference(side, input, dim, keepdim),
        dtypes=dtypes.INTEGERS + dtypes.FLOATS,
        samples=(Sample(Like()), Sample(Like(), keepdim=True), *OVER_ONE_DIM),
        roles={"out": Role.INDEX},
    )


def _overloads(side: Side, reference: Callable[..., Any]) -> tuple[Op, Op]:
    """`max(x)` and `max(x, dim)`, which save different tensors for their gradients."""
    types = _ordered_types(side)
    of_all = Reduction(
        side, side, lambda input, out: types(input, None)._replace(result=out or input), needs_elements=True
    )
    with_position = Reduction(
        side,
        "argmax" if side == "max" else "argmin",
        types,
        finish=lambda value, position, **_: (value, position),
        outputs=("values", "indices"),
        needs_elements=True,
    )

    def run_all(input: Tensor, out: Tensor | None = None) -> Tensor:
        return of_all(input, dtype=None if out is None else out.dtype, out=out)

    def run_dim(input: Tensor, dim: int | str, keepdim: bool, out: Any = None) -> ValuesAndIndices:
        return ValuesAndIndices(*with_position(input, dim, keepdim, None, out))

    return (
        Op(side, "reduction", "", (), run_all, reference, derivatives={"input": shared_among_ties_or_nans}),
        Op(side, "reduction", "", (), run_dim, reference, derivatives={"input": _scatter_to_indices}),
    )


def _define_overloaded(side: Side) -> None:
    def reference(input: Any, other: Any = None, dim: Dims = None, keepdim: bool = False) -> Any:
        if other is not None:
            return getattr(np, f"{side}imum")(input, other)
        values = _extreme_reference(side, input, dim, keepdim)
        return values if dim is None else (values, _position_reference(side, input, dim, keepdim))

    of_all, along_dim = _overloads(side, reference)

    def run(out: Any = None, **arguments: Any) -> Any:
        op = along_dim if "dim" in arguments else OPS[f"{side}imum"] if "other" in arguments else of_all
        return run_bound(BoundCall(op, arguments, None)) if out is None else op.run(**arguments, out=out)

    define_reduction(
        f"The {_WORDS[side]} element of all; of one dim, with its position; or of two tensors.",
        (
            f"{side}(Tensor self, Tensor other) -> Tensor",
            f"{side}(Tensor self, Dim dim, bool keepdim=False) -> (Tensor values, Tensor indices)",
            f"{side}(Tensor self) -> Tensor",
        ),
        run,
        reference,
        dtypes=dtypes.REALS,
        samples=(Sample(Like()), *OVER_ONE_DIM, Sample(Like(), Like("n"))),
        composite=True,
        roles={"indices": Role.INDEX},
    )


for _side in ("max", "min"):
    _define_extreme(_side)
    _define_position(_side)
    _define_overloaded(_side)
