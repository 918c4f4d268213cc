"""An op's NumPy reference at float64, for one call. The engine plans it, and no kernel runs."""

import warnings
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache, cached_property
from inspect import signature
from typing import Any

from opscope.engine.core.arrays import read_array
from opscope.engine.core.dtypes import NUMBER_DTYPES, REALS, DType
from opscope.engine.core.errors import OpError
from opscope.engine.core.lazy import np
from opscope.engine.core.meta import TensorMeta
from opscope.engine.core.modes import grad_mode, plan_only
from opscope.engine.core.storage import Storage
from opscope.engine.core.tensor import Tensor, dim_index, flipped
from opscope.engine.dispatch.calls import Out, each_of, substituting, tensors_in
from opscope.engine.dispatch.op import Op
from opscope.engine.dispatch.sizes import assumes_a_size
from opscope.engine.dispatch.trace import OpCall, tracing
from opscope.engine.dispatch.traits import Trait
from opscope.engine.iterator.plan import Plan
from opscope.workbench.accuracy.floats import Array, rounded, widened


@dataclass(frozen=True)
class Evaluation:
    """One call, as the reference sees it."""

    op: Op
    arguments: dict[str, Any]  # what `op.reference` is given: private, widened arrays in place of tensors
    metas: tuple[TensorMeta, ...]  # of the results
    common_dtype: DType | None  # what a pointwise op computes in
    # By the size of a step: how far the results move with the inputs. It takes many runs of the reference.
    moves: dict[float, list[Array]] = field(default_factory=dict, init=False, compare=False, repr=False)

    def exact(self, **changes: Any) -> tuple[Array, ...]:
        """The unrounded results, for these arguments or with some of them replaced."""
        return self._run(changes) if changes else self._unchanged

    @cached_property
    def _unchanged(self) -> tuple[Array, ...]:
        return self._run({})

    def _run(self, changes: dict[str, Any]) -> tuple[Array, ...]:
        assert self.op.reference
        arguments = self.arguments | changes
        extras = (
            {"result_dtype": self.common_dtype or self.metas[0].dtype, "result_metas": self.metas}
            if self.metas
            else {}
        )
        arguments |= {name: extras[name] for name in extras.keys() & _parameters(self.op.reference)}
        is_integer = self.common_dtype is not None and self.common_dtype.is_integer
        floating_errors = np.errstate(all="ignore", divide="raise" if is_integer else "ignore")
        try:
            with floating_errors, warnings.catch_warnings(action="ignore"):
                results = self.op.reference(**arguments)
        except FloatingPointError:
            raise OpError("argument", "integer division by zero") from None
        several = results if isinstance(results, tuple | list) else (results,)
        return tuple(np.broadcast_to(x, meta.shape) for x, meta in zip(several, self.metas, strict=True))

    def expected(self) -> tuple[Array, ...]:
        """The results in their own dtypes."""
        return tuple(
            rounded(rounded(exact, self.precision_of(meta, exact)), meta.dtype)
            for exact, meta in zip(self.exact(), self.metas, strict=True)
        )

    def precision_of(self, meta: TensorMeta, exact: Array) -> DType:
        """The dtype that a result has before it is cast to an `out=` tensor of another."""
        joins_parts = exact.dtype.kind == "c" and self.common_dtype in REALS
        if self.common_dtype is None or exact.dtype.kind == "b" or joins_parts:
            return meta.dtype
        return self.common_dtype


def evaluate(op: Op, arguments: Mapping[str, Any], out: Out = None) -> Evaluation:
    """Prepare the reference for a bound call. Nothing is written; a call that the engine refuses raises."""
    if op.reference is None:
        raise OpError("unsupported", f"{op.name} has no reference")
    metas, plan = _plan(op, arguments, out)
    arguments = _with_numbered_dims(arguments)
    if plan is None or (common := plan.common_dtype) is None or op.pointwise is None:
        wide = {name: each_of(x, Tensor, lambda t: widened(read_array(t))) for name, x in arguments.items()}
        return Evaluation(op, wide, metas, None)
    return Evaluation(op, _promoted_arguments(op, arguments, plan, common), metas, common)


def needs_a_run(op: Op, arguments: Mapping[str, Any]) -> bool:
    """Planning can only assume a size that depends on data, so there the engine has to run to find it."""
    if not op.has(Trait.SIZED_BY_DATA):
        return False
    with plan_only(), substituting(None), tracing() as trace, grad_mode(False), suppress(OpError):
        trace.current = call = OpCall(op, op.name, position=None, is_backward=False)
        op.run(**arguments)
    return assumes_a_size(call)


def run_op(op: Op, arguments: Mapping[str, Any], out: Out) -> Any:
    return op.run(**arguments) if out is None else op.run(**arguments, out=out)


def _plan(op: Op, arguments: Mapping[str, Any], out: Out) -> tuple[tuple[TensorMeta, ...], Plan | None]:
    """The results' metadata and the main plan, from stand-ins that alias each other as the tensors do."""
    storages: dict[int, Storage] = {}
    stand_ins: dict[int, Tensor] = {}
    measures = needs_a_run(op, arguments)

    def stand_in(tensor: Tensor) -> Tensor:
        if id(real := tensor.storage) not in storages:
            blank = Storage(tensor.device, real.nbytes, 0, None)
            storages[id(real)] = real.lazy_clone() if measures else blank
        storage = storages[id(real)]
        return stand_ins.setdefault(
            id(tensor), flipped(Tensor(storage, tensor.meta, tensor.offset), tensor._flips)
        )

    with plan_only(not measures), substituting(None), tracing() as trace:
        trace.current = call = OpCall(op, op.name, position=None, is_backward=False)
        result = run_op(
            op,
            {k: each_of(x, Tensor, stand_in) for k, x in arguments.items()},
            each_of(out, Tensor, stand_in),
        )
    return tuple(tensor.meta for tensor in tensors_in([result])), call.main_step and call.main_step.plan


def _promoted_arguments(op: Op, arguments: Mapping[str, Any], plan: Plan, common: DType) -> dict[str, Any]:
    """Operands rounded to the common dtype, and other numbers to the dtype of its arithmetic."""
    kernel = op.pointwise
    numbers_are_operands = any(operand.is_number for operand in plan.inputs)
    promoted = dict(arguments)
    for name, value in arguments.items():
        is_number = type(value) in NUMBER_DTYPES
        if isinstance(value, Tensor) or (is_number and numbers_are_operands and name in kernel.inputs):
            array = np.asarray(value) if is_number else read_array(value)
            keeps_precision = kernel.exact_numbers and name == kernel.inputs[-1] and array.size == 1
            target = common.opmath if keeps_precision else common
            promoted[name] = widened(array if name in kernel.masks else rounded(widened(array), target))
        elif isinstance(value, float | complex) and common.is_inexact:
            target = common.opmath if isinstance(value, complex) else common.opmath.real
            promoted[name] = rounded(value, target).item()
    return promoted


def _with_numbered_dims(arguments: Mapping[str, Any]) -> dict[str, Any]:
    """Arrays have no dim names, so a dim that is given by name becomes its position."""
    named = [tensor for tensor in tensors_in(arguments.values()) if tensor.has_names()]

    def numbered(dim: Any) -> Any:
        if isinstance(dim, tuple):
            return tuple(map(numbered, dim))
        return dim_index(named[0], dim) if isinstance(dim, str) else dim

    return {name: numbered(x) if named and name.startswith("dim") else x for name, x in arguments.items()}


@cache
def _parameters(reference: Callable[..., Any]) -> frozenset[str]:
    return frozenset(signature(reference).parameters)
