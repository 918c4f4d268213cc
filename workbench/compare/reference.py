"""The reference back end: each op's NumPy reference at float64, rounded once.

The engine still plans every call, so layouts, names and rejections are its own. No kernel runs.
"""

from contextlib import AbstractContextManager
from typing import Any

from opscope.engine.core.arrays import write_array
from opscope.engine.core.errors import OpError
from opscope.engine.core.memory import memory_of
from opscope.engine.core.modes import modes, plan_only
from opscope.engine.dispatch.calls import Out, substituting, tensors_in
from opscope.engine.dispatch.op import Op
from opscope.engine.dispatch.traits import Role, Trait
from opscope.workbench.accuracy.evaluation import evaluate, needs_a_run, run_op
from opscope.workbench.accuracy.floats import rounded


def substitute(op: Op, arguments: dict[str, Any], out: Out) -> Any:
    """For `substituting`. Views, factories and ops without a reference run as usual."""
    inputs = list(tensors_in(arguments.values()))
    # Gradients flow through the calls that a composite op makes, so those must be seen.
    is_recorded = op.composite and any(tensor.storage.tracked for tensor in inputs)
    is_random = any(arguments[name] for name in op.arguments_with(Role.CHANCE))
    if (
        op.reference is None
        or is_random
        or op.has(Trait.VIEWS, Trait.CREATES)
        or is_recorded
        or modes.plan_only
    ):
        return run_op(op, arguments, out)
    before_the_run = evaluate(op, arguments, out) if needs_a_run(op, arguments) else None
    with plan_only(not before_the_run), substituting(None):
        result = run_op(op, arguments, out)
    results = list(tensors_in([result]))
    if out is None and not before_the_run and all(tensor.storage.has_data for tensor in results):
        return result  # an input itself, or a view of one
    if not all(tensor.device.on_host for tensor in results):
        raise OpError("device", "the reference computes on the host; leave the tensors on cpu")
    evaluation = before_the_run or evaluate(op, arguments, out)
    for name, values in op.updates(**evaluation.arguments).items() if op.updates else ():
        write_array(arguments[name])[...] = rounded(values, arguments[name].dtype)
    for tensor, values in zip(results, evaluation.expected(), strict=True):
        if not (storage := tensor.storage).has_data:
            storage.address, storage.owner = memory_of(storage.device).allocate(storage.nbytes)
        write_array(tensor)[...] = values
    return result


def reference_mode() -> AbstractContextManager[None]:
    """A block in which this thread's op calls are answered by the reference."""
    return substituting(substitute)
