"""How far apart two backends' results of one call may be."""

from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from math import inf

from opscope.engine.core.device import CPU
from opscope.engine.core.errors import OpError
from opscope.engine.core.lazy import np
from opscope.engine.core.meta import tensor_meta
from opscope.engine.dispatch.binding import bind
from opscope.engine.dispatch.traits import Trait
from opscope.workbench.accuracy.evaluation import Evaluation, evaluate
from opscope.workbench.accuracy.floats import Array, distance, mismatches, widened
from opscope.workbench.accuracy.policies import (
    Tolerance,
    engine_kernel,
    other_device,
    other_library,
    to_scale,
)
from opscope.workbench.compare.conversions import Contents, contents_of
from opscope.workbench.compare.lockstep import operands_of
from opscope.workbench.compare.sides import Side
from opscope.workbench.language import Call
from opscope.workbench.language.backend import IN_PLACE_OPERATORS


class Bounds:
    """For one call, given with its operands as they were before it ran. Nothing is computed until asked."""

    def __init__(self, call: Call, side: Side, tolerance: Tolerance) -> None:
        self._call = call
        self._side = side
        self._tolerance = tolerance

    def allowed(self, position: int | None, ours: Contents, theirs: Array) -> Array:
        """The absolute error for each element of the result at `position`, or of another written tensor."""
        if self._tolerance.is_set:
            return self._tolerance.allowed(theirs, ours.dtype)
        only_moves = self._call.op is None and self._call.kind != "function"  # indexing, or `detach`
        if only_moves or self._call.has(Trait.VIEWS, Trait.COPIES):
            return self._undefined_casts(ours)
        evaluation = self._evaluation
        if evaluation and position is None:
            evaluation, position = _of_update(evaluation, ours), 0
        if position is None or not evaluation:
            return to_scale(theirs, ours.dtype).allowed(theirs, ours.dtype)
        if self._side.library != "engine":
            return other_library(evaluation, position, ours.values, theirs, ours.dtype)
        policy = engine_kernel if self._side.name == "reference" else other_device
        return policy(evaluation)[position]

    def reference_backs(self, position: int | None, result: Contents) -> bool | None:
        """Whether every element is as near to the reference as the op promises. None if there is none."""
        if position is None or not self._evaluation:
            return None
        expected, allowed = self._evaluation.expected()[position], engine_kernel(self._evaluation)[position]
        return not mismatches(result.values, expected, allowed).any()

    @cached_property
    def _evaluation(self) -> Evaluation | None:
        return evaluation_of(self._call)

    def _undefined_casts(self, ours: Contents) -> Array:
        """A float that an integer dtype cannot hold may become anything. All else is copied exactly."""
        sources = [x for x in operands_of(self._call) if x.dtype.is_inexact and ours.dtype.is_integer]
        if not sources:
            return 0.0
        values, (low, high) = widened(contents_of(sources[-1]).values).real, ours.dtype.bounds
        undefined = ~((values > low - 1) & (values < high + 1))
        with suppress(ValueError):
            return np.where(np.broadcast_to(undefined, ours.shape), inf, 0)
        return inf if undefined.any() else 0.0


def _of_update(evaluation: Evaluation, written: Contents) -> Evaluation | None:
    """The reference for the argument, of those that the op updates, that `written` is most like."""
    updates = evaluation.op.updates
    values = updates(**evaluation.arguments) if updates else {}
    gaps = {k: distance(x, written.values).sum() for k, x in values.items() if x.shape == written.shape}
    if not (updates and gaps):
        return None
    name, meta = min(gaps, key=gaps.__getitem__), tensor_meta(written.shape, None, written.dtype, CPU)
    op = replace(evaluation.op, reference=lambda **arguments: updates(**arguments)[name])
    return replace(evaluation, op=op, metas=(meta,))


def evaluation_of(call: Call) -> Evaluation | None:
    """The reference for a call that has not run yet, if there is one."""
    if (op := call.op) is None or op.reference is None:
        return None
    kwargs = {name: value for name, value in call.kwargs.items() if name != "requires_grad"}
    out = kwargs.pop("out", None)
    is_in_place = call.name.endswith("_") if call.kind == "method" else call.name in _IN_PLACE
    if kwargs.pop("inplace", False) or is_in_place:
        out = call.args[0]
    with suppress(OpError, ValueError):  # an operator may take operands in an order that no schema has
        arguments = bind(op, call.args, kwargs, as_method=call.kind in ("method", "property"))[1]
        evaluation = evaluate(op, arguments, tuple(out) if isinstance(out, list) else out)
        evaluation.expected()  # the reference may refuse these values
        return evaluation
    return None


_IN_PLACE = frozenset(IN_PLACE_OPERATORS.values())
