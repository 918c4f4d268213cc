"""How the engine's own kernels escape costs that PyTorch pays. Each answer follows "The engine"."""

from opscope.engine.backends import backend_of
from opscope.engine.backends.jobs import PointwiseJob, ReductionJob
from opscope.engine.core.device import META
from opscope.engine.dispatch.trace import OpCall
from opscope.workbench.explain.tensors import tensors_of

_BY_KERNEL = {
    ("strided-access", "tiled transpose"): "works in tiles that use whole cache lines, so it loses less",
    ("short-inner-loop", "short rows"): "joins the runs end to end, so it loses less",
    ("short-inner-loop", "interleaved reduction"): "joins the runs end to end, so it loses less",
    ("short-inner-loop", "outer reduction"): "runs its vectors across the outputs, so it loses less",
}


def from_finding(call: OpCall, code: str) -> str | None:
    step = call.main_step
    if not (step and step.job and step.device) or step.device is META:
        return None
    if code != "cast-temporary":
        return _BY_KERNEL.get((code, backend_of(step.device).schedule(step.job, step.device).kernel))
    walked = step.job.nest.operands if isinstance(step.job, PointwiseJob | ReductionJob) else ()
    given = {info.meta.dtype for info in tensors_of(call).values() if info.meta.numel > 1}
    return "converts in registers, with no copy" if given <= {x.dtype for x in walked} else None
