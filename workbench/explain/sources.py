"""Which of a call's steps are ATen's and which the engine's own."""

from typing import NamedTuple

from opscope.engine.aten.predicting import predict
from opscope.engine.dispatch.trace import OpCall, Step


class SourcedSteps(NamedTuple):
    aten: tuple[Step, ...]  # what ATen is predicted to do, less its passes over single numbers
    engine: tuple[Step, ...]  # what the engine did. One that ATen takes too has ATen's `source`
    featured: Step | None  # the iterator of ATen's that says most about the call


def sourced_steps(call: OpCall) -> SourcedSteps:
    aten = [step for step in predict(call).steps if not _is_trivial(step)]
    sources, free, featured = {}, list(range(len(aten))), None
    # The main step chooses first, since a step that prepares it may happen to have the same loops.
    for step in sorted(call.steps, key=lambda step: step is not call.main_step):
        twin = next((k for k in free if _identity(aten[k]) == _identity(step)), None)
        sources[id(step)] = step.source or ("engine" if twin is None else "predicted")
        if twin is not None:
            free.remove(twin)
            if step is call.main_step and step.stages:
                featured = aten[twin] = _with_stages_of(step, aten[twin])
    always = [step for step in call.steps if step.source == "predicted"]
    featured = featured or max((step for step in aten if step.stages), key=_weight, default=None)
    engine = tuple(step._replace(source=sources[id(step)]) for step in call.steps)
    return SourcedSteps((*always, *aten), engine, featured)


def _is_trivial(step: Step) -> bool:
    return step.plan is not None and step.plan.numel <= 1 and step.purpose != "loop" and bool(step.inside)


def _identity(step: Step) -> object:
    if not step.stages:
        return step.title, step.skipped, step.job is None and step.purpose != "kernel"
    last = step.stages[-1]
    operands = [(op.role, op.dtype, op.stride_bytes) for op in last.plan.operands]
    return last.name, last.outcome == "refused", last.plan.shape, operands


def _with_stages_of(engines: Step, atens: Step) -> Step:
    """The engine's stages are the same, and have the dims' names and the program's own operands."""
    return atens if atens.purpose in ("copy", "cast") else atens._replace(stages=engines.stages)


def _weight(step: Step) -> tuple[bool, bool, int]:
    """A refusal first, then the op's own work, then the largest."""
    plan = step.stages[-1].plan
    return step.plan is None, step.purpose == "loop", plan.numel * len(plan.operands)
