"""The values that one call of a program read and produced."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from opscope.engine.core.arrays import read_array
from opscope.engine.core.errors import OpError
from opscope.engine.core.lazy import np
from opscope.engine.core.meta import TensorMeta
from opscope.engine.core.tensor import Tensor
from opscope.engine.dispatch.trace import TensorInfo, Trace, running_trace
from opscope.workbench.language import Call, Program, run_program


class Values(NamedTuple):
    label: str
    meta: TensorMeta
    array: "np.ndarray[Any, Any]"
    is_result: bool
    extremes: tuple[Any, Any] | None  # of the finite values; of a complex tensor, their magnitudes
    nans: int
    infinities: int


def _values(info: TensorInfo, array: Any, *, is_result: bool) -> Values:
    real = np.abs(array) if array.dtype.kind == "c" else array
    real = real.astype("float32") if info.meta.dtype.is_narrow else real
    finite, nans = real[np.isfinite(real)], int(np.isnan(real).sum())
    extremes = (finite.min().item(), finite.max().item()) if finite.size else None
    return Values(info.label, info.meta, array, is_result, extremes, nans, real.size - finite.size - nans)


@dataclass
class CallValues:
    tensors: list[Values] = field(default_factory=list)  # the inputs before the call, then its results
    error: OpError | None = None


class _Captured(BaseException):
    """Ends the run, so that no later call changes what was seen."""


def values_of(program: Program, number: int, device: str, progress: Callable[[str], None]) -> CallValues:
    """Run a program up to and including its call `number`, which counts from 1."""
    seen = CallValues()

    def watch(tensor: Tensor, info: TensorInfo) -> None:
        trace: Trace = running_trace()
        if len(trace.calls) > number:
            raise _Captured
        if len(trace.calls) < number:
            return
        array, is_result = read_array(tensor), trace.current is None
        if not is_result and trace.calls[-1].spelling.endswith(("_", ".out")):
            array = array.copy()
        if is_result or info.label not in [values.label for values in seen.tensors]:
            seen.tensors.append(_values(info, array, is_result=is_result))

    def run(call: Call) -> Any:
        if len(running_trace().calls) >= number:
            raise _Captured
        running_trace().on_tensor = watch
        progress(f"running {call.name}")
        return call.run()

    with suppress(_Captured):
        seen.error = run_program(program, device, hook=run).error
    return seen
