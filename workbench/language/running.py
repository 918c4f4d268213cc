"""One traced run of a program on the engine."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import engine
from engine.core.device import Device
from engine.core.errors import OpError
from engine.core.tensor import Tensor
from engine.dispatch.registry import FUNCTIONS
from engine.dispatch.trace import OpCall, Trace, tracing
from workbench.language.backend import Call, Hook
from workbench.language.engine_backend import EngineBackend
from workbench.language.interpreter import Interpreter
from workbench.language.parser import Program
from workbench.language.source import ProgramError


@dataclass
class Run:
    program: Program
    trace: Trace  # the position of each call is its Span
    plan_only: bool
    value: Any = None
    error: ProgramError | None = None
    variables: dict[str, Any] = field(default_factory=dict)
    setup_calls: int = 0  # how many of the trace's calls the set-up made

    @property
    def tensors(self) -> list[Tensor]:
        """The tensors of the last expression."""
        return list(_tensors_of(self.value))

    @property
    def calls(self) -> list[OpCall]:
        return self.trace.calls[self.setup_calls :]

    @property
    def main_call(self) -> OpCall | None:
        return main_call(self.calls)

    @property
    def warnings(self) -> list[str]:
        return [warning for call in self.calls for warning in call.warnings]


def main_call(calls: list[OpCall]) -> OpCall | None:
    """The call that a program is about: the refused one, or else the last that is more than a view."""
    telling = (call for call in reversed(calls) if call.error or call.op.family != "view" or call.main_step)
    return next(telling, calls[-1] if calls else None)


def run_program(
    program: Program,
    device: Device | str = "cpu",
    plan_only: bool = False,
    seed: int = 0,
    setup: Program | None = None,
    hook: Hook | None = None,
) -> Run:
    """Run `setup` and then `program`. What goes wrong is in the result, and is not raised."""
    with tracing() as trace:

        def traced(call: Call) -> Any:
            trace.position = call.span
            return hook(call) if hook else call.run()

        interpreter = Interpreter(EngineBackend(), traced, trace.label)
        run = Run(program, trace, plan_only, variables=interpreter.variables)
        try:
            with engine.default_device(device), engine.plan_only(plan_only):
                FUNCTIONS["manual_seed"](seed)
                if setup:
                    interpreter.run(setup)
                run.setup_calls = len(trace.calls)
                run.value = interpreter.run(program)
        except OpError as error:
            run.error = error if isinstance(error, ProgramError) else ProgramError(error.kind, str(error))
    return run


def _tensors_of(value: object) -> Iterator[Tensor]:
    if isinstance(value, Tensor):
        yield value
    elif isinstance(value, tuple | list):
        for item in value:
            yield from _tensors_of(item)
