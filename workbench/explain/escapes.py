"""How the engine's own kernels escape costs that PyTorch pays. Each answer follows "The engine"."""

from opscope.engine.backends import backend_of
from opscope.engine.backends.jobs import PointwiseJob, ReductionJob
from opscope.engine.core.device import META
from opscope.engine.core.dtypes import DType
from opscope.engine.dispatch.trace import Step


def from_strides(step: Step) -> str | None:
    is_tiled = _kernel(step) == "tiled transpose"
    return "works in tiles that use whole cache lines, so it loses less" if is_tiled else None


def from_short_loop(step: Step, *, is_reduced: bool) -> str | None:
    """`is_reduced` says that the short loop runs along a reduced dim."""
    kernel = _kernel(step)
    if kernel in ("short rows", "interleaved reduction"):
        return "joins the runs end to end, so it loses less"
    if kernel == "outer reduction" and is_reduced:
        return "runs its vectors across the outputs instead, so it loses less"
    return None


def from_cast(step: Step, dtype: DType) -> str | None:
    walked = step.job.nest.operands if isinstance(step.job, PointwiseJob | ReductionJob) else ()
    return "converts in registers, with no copy" if any(op.dtype is dtype for op in walked) else None


def _kernel(step: Step) -> str:
    if not (step.job and step.device) or step.device is META:
        return ""
    return backend_of(step.device).schedule(step.job, step.device).kernel
