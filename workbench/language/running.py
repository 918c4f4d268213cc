"""One traced run of a program on the engine."""

import ast
import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from opscope import engine
from opscope.engine.core.device import Device
from opscope.engine.core.errors import OpError
from opscope.engine.core.tensor import Tensor
from opscope.engine.dispatch.interceptors import intercepting
from opscope.engine.dispatch.registry import FUNCTIONS, SPELLINGS, load_postponed
from opscope.engine.dispatch.sizes import assumes_a_size
from opscope.engine.dispatch.trace import OpCall, Trace, tracing
from opscope.engine.dispatch.traits import Trait
from opscope.workbench.language.backend import Call, Hook
from opscope.workbench.language.engine_backend import EngineBackend
from opscope.workbench.language.expressions import Printer
from opscope.workbench.language.interpreter import Interpreter
from opscope.workbench.language.parser import Program
from opscope.workbench.language.source import ProgramError


@dataclass
class Run:
    program: Program
    trace: Trace  # the position of each call is its Span
    plan_only: bool
    again: "Callable[[Hook], Run]"  # the same run, with another hook
    value: Any = None
    error: ProgramError | None = None
    variables: dict[str, Any] = field(default_factory=dict)
    setup_calls: int = 0  # how many of the trace's calls the set-up made

    @property
    def tensors(self) -> list[Tensor]:
        """The tensors of the last expression."""
        return [leaf for leaf in _leaves(self.value) if isinstance(leaf, Tensor)]

    @property
    def beside_tensors(self) -> list[Any]:
        """All else that it holds."""
        return [leaf for leaf in _leaves(self.value) if not isinstance(leaf, Tensor)]

    @property
    def ends_in_print(self) -> bool:
        last = self.program.statements[-1:]
        while last and isinstance(last[0], ast.With):
            last = tuple(last[0].body[-1:])
        match last:
            case [ast.Expr(value=ast.Call(func=ast.Name(id="print")))]:
                return True
        return False

    @property
    def calls(self) -> list[OpCall]:
        return self.trace.calls[self.setup_calls :]

    @property
    def needs_values(self) -> bool:
        """Whether planning fell short: it was stopped by a read, or had to assume a size."""
        return bool(self.error and self.error.needs_values) or any(map(assumes_a_size, self.trace.calls))

    @property
    def main_call(self) -> OpCall | None:
        return main_call(self.calls)

    @property
    def last_call(self) -> OpCall | None:
        """The main call if the last statement that does anything made it, and else the very last call."""
        main, statements = self.main_call, self.program.statements
        if not (main and main.position and statements):
            return main
        start = self.program.span(statements[preamble_length(self.program)])
        is_earlier = (main.position.line, main.position.column) < (start.line, start.column)
        return self.calls[-1] if is_earlier else main

    def calls_written_as(self, call: OpCall) -> list[OpCall]:
        """All that one operator or function of the program made: `2 / x` is a reciprocal and a product."""
        if call.is_backward:
            return [call]
        return [other for other in self.calls if other.position == call.position and not other.is_backward]

    @property
    def warnings(self) -> list[str]:
        return [warning for call in self.calls for warning in call.warnings]


def main_call(calls: list[OpCall]) -> OpCall | None:
    """The call that a program is about: the refused one, or else the last that is more than a view."""
    telling = filter(_is_telling, reversed(calls))
    last, before = next(telling, calls[-1] if calls else None), next(telling, None)
    return before if last and before and _stores_back(last, before) else last


def _stores_back(call: OpCall, before: OpCall) -> bool:
    """`x[i] += y` ends by copying `x[i]` onto itself, which does nothing."""
    is_idle_copy = call.op.has(Trait.ASSIGNS) and not (call.main_step or call.error)
    return is_idle_copy and before.spelling.endswith("_") and call.position == before.position


def _is_telling(call: OpCall) -> bool:
    return bool(call.error or not call.op.has(Trait.VIEWS) or call.main_step)


def run_program(
    program: Program,
    device: Device | str = "cpu",
    plan_only: bool = False,
    seed: int = 0,
    setup: Program | None = None,
    hook: Hook | None = None,
    *,
    brief: bool = False,
    printer: Printer | None = None,
) -> Run:
    """Run `setup` and then `program`. What goes wrong is in the result, and is not raised.

    A traced call is planned afresh, which is most of a small program's time. So with `brief`, the trace
    may lack the calls before the last statement; the main call, the warnings and the error are the same.
    """

    def attempt(untraced: int | None = None, printer: Printer | None = None) -> Run:
        """`untraced` is how many statements go unrecorded, after all of the set-up."""
        with tracing() as trace:

            def traced(call: Call) -> Any:
                trace.position = call.span
                return hook(call) if hook else call.run()

            interpreter = Interpreter(EngineBackend(), traced, trace.label, printer)
            again = partial(run_program, program, device, plan_only, seed, setup)
            run = Run(program, trace, plan_only, again, variables=interpreter.variables)
            preamble, rest = program.split(untraced or 0)
            try:
                with engine.default_device(device), engine.plan_only(plan_only):
                    FUNCTIONS["manual_seed"](seed)
                    with intercepting(Trace, trace if untraced is None else None):
                        for part in (setup, preamble):
                            if part and part.statements:
                                interpreter.run(part)
                    run.setup_calls = len(trace.calls)
                    run.value = interpreter.run(rest)
            except OpError as error:
                run.error = error if isinstance(error, ProgramError) else ProgramError.of(error)
        return run

    if brief:
        with warnings.catch_warnings(record=True, action="always") as untraced_warnings:
            run = attempt(preamble_length(program))
        if not untraced_warnings and any(map(_is_telling, run.calls)):
            return run
        del run
    run = attempt(printer=printer)
    # It may have named an op that was not loaded.
    return attempt(printer=printer) if run.error and load_postponed() else run


def preamble_length(program: Program) -> int:
    """How many statements come before the last one that does more than name a value."""
    for count in reversed(range(len(program.statements))):
        statement = program.statements[count]
        if not (isinstance(statement, ast.Expr) and _only_names(statement.value)):
            return count
    return 0


def _only_names(node: ast.expr) -> bool:
    """True of `x` and `x.grad`, and not of `x.T` or `x.max(0).values`."""
    if isinstance(node, ast.Attribute):
        return node.attr not in SPELLINGS and _only_names(node.value)
    return isinstance(node, ast.Name)


def _leaves(value: object) -> Iterator[Any]:
    if isinstance(value, tuple | list):
        for item in value:
            yield from _leaves(item)
    else:
        yield value
