"""The values that one call of a program read and produced."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from engine.core.arrays import read_array
from engine.core.errors import OpError
from engine.core.lazy import np
from engine.core.meta import TensorMeta
from engine.core.modes import modes, switched
from engine.dispatch.calls import Out, tensors_in
from engine.dispatch.op import Op
from engine.dispatch.trace import label_of
from workbench.language import Call, Program, run_program


class Values(NamedTuple):
    label: str
    meta: TensorMeta
    array: "np.ndarray[Any, Any]"
    is_result: bool


@dataclass
class CallValues:
    tensors: list[Values] = field(
        default_factory=list
    )  # the inputs as they were before the call, then results
    error: OpError | None = None


class _Captured(BaseException):
    """Ends the run, so that no later call changes what was seen."""


def values_of(program: Program, number: int, device: str, progress: Callable[[str], None]) -> CallValues:
    """Run a program up to and including its call `number`, which counts from 1."""
    seen, inside = CallValues(), False

    def watch(op: Op, arguments: dict[str, Any], out: Out) -> Any:
        nonlocal inside
        keywords = arguments if out is None else {**arguments, "out": out}
        if inside or len(modes.observer.calls) != number:
            return op.run(**keywords)
        inside = True
        for name, value in arguments.items():
            for tensor in tensors_in([value]):
                array = read_array(tensor) if out is None else read_array(tensor).copy()
                seen.tensors.append(Values(label_of(tensor, name), tensor.meta, array, False))
        for tensor in tensors_in([op.run(**keywords)]):
            seen.tensors.append(Values(label_of(tensor, "result"), tensor.meta, read_array(tensor), True))
        raise _Captured

    def report(call: Call) -> Any:
        progress(f"running {call.name}")
        return call.run()

    try:
        with switched(substitute=watch):
            seen.error = run_program(program, device, hook=report).error
    except _Captured:
        pass
    return seen
