"""Timing the remedies of a trace's worst findings in PyTorch, on made-up operands of the same layout."""

import warnings
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from math import inf
from time import perf_counter, thread_time
from typing import Any

from opscope.engine.core import dtypes
from opscope.workbench.calls import Call, Symbol, TensorSpec, map_tensors, span_of
from opscope.workbench.compare.conversions import MissingBackend
from opscope.workbench.compare.machine import Clock
from opscope.workbench.compare.torch_backend import TorchBackend
from opscope.workbench.explain.remedies import Remedy, run_chain
from opscope.workbench.trace.findings.causes import likeness
from opscope.workbench.trace.findings.losses import Loss
from opscope.workbench.trace.findings.ranking import (
    LEAST_SECONDS_A_CALL,
    WORTH_A_REMEDY,
    narrowing_key,
    usable_remedies,
)
from opscope.workbench.trace.observations import Trace, Trial
from opscope.workbench.trace.report import TraceReport
from opscope.workbench.trace.summaries import CallSummary, Group

BUDGET_SECONDS = 1.0
WORTH_LOADING_TORCH = 1e-3  # seconds lost

_MOST_FINDINGS, _MOST_LATER_CALLS = 5, 8
_LONGEST_CALL_SECONDS = 1.0
_PROBE_SECONDS, _BUSY_CORES = 0.05, 0.5
_MOST_BYTES = 2**30
_ROUNDS, _SECONDS_A_RACE = range(2, 12), 0.06
_PATTERN = 65521  # random values, which then repeat; a prime, so that no two rows are alike

Run = Callable[[], Any]


def time_remedies(trace: Trace, *, least_seconds: float) -> None:
    """Fills `trace.trials`. PyTorch is loaded only if some finding loses `least_seconds` or more."""
    report = TraceReport(trace)
    worst = [
        loss
        for loss in sorted(report.leading_losses, key=lambda loss: -loss.seconds)
        if loss.seconds >= max(least_seconds, WORTH_A_REMEDY * report.leading.seconds)
        and loss.seconds >= LEAST_SECONDS_A_CALL * sum(charge.call.count for charge, _ in loss.own)
        and _can_be_repeated(loss.call)
        and (loss.remedies or loss.yardstick)
    ]
    if not worst or trace.ending.stopped_by:
        return
    try:
        bench = _Bench(TorchBackend())
    except MissingBackend:
        return
    with bench.apart_from_the_script():
        for loss in worst[:_MOST_FINDINGS]:
            if not trace.trials or bench.has_time_for(loss.call):
                remedies = [loss.yardstick] if loss.yardstick else usable_remedies(loss, report.lineage)
                trace.trials += bench.remedies(loss.call, remedies)
                trace.trials += bench.later_calls(loss) if loss.cause.is_promotion else []


def _can_be_repeated(call: CallSummary) -> bool:
    traced, specs = call.traced, call.operands.values()
    if "::" in traced.call.op or traced.error or traced.least_seconds > _LONGEST_CALL_SECONDS:
        return False
    if any(spec.kind or spec.device != "cpu" or spec.dtype not in dtypes.BY_NAME for spec in specs):
        return False
    return sum(len(span_of([x])) * dtypes.BY_NAME[x.dtype].itemsize for x in specs) <= _MOST_BYTES


def _idle_cores() -> float:
    """Those that other processes leave free just now."""
    clock = Clock()
    own, everyone = clock.own_cpu_seconds(), clock.all_cpu_seconds()
    clock.sleep(_PROBE_SECONDS)
    if everyone is None or (after := clock.all_cpu_seconds()) is None:
        return inf
    return len(clock.cores) - (after - everyone - (clock.own_cpu_seconds() - own)) / _PROBE_SECONDS


class _Bench:
    def __init__(self, backend: TorchBackend) -> None:
        self._backend, self._torch = backend, backend.torch
        self._idle_cores = _idle_cores()
        self._deadline = perf_counter() + BUDGET_SECONDS

    @contextmanager
    def apart_from_the_script(self) -> Iterator[None]:
        """A region's trials run in the user's process, whose modes and random numbers they must not touch."""
        torch = self._torch
        with ExitStack() as stack:
            stack.enter_context(warnings.catch_warnings(action="ignore"))
            for mode in (torch._C._DisableTorchDispatch, torch._C.DisableTorchFunction, torch.no_grad):
                stack.enter_context(mode())
            stack.enter_context(torch.autocast("cpu", enabled=False))
            stack.callback(torch.set_rng_state, torch.get_rng_state())
            stack.callback(self._use_threads, torch.get_num_threads())
            yield

    def has_time_for(self, call: CallSummary) -> bool:
        return perf_counter() + 2 * _ROUNDS[0] * call.traced.least_seconds < self._deadline

    def remedies(self, call: CallSummary, remedies: list[Remedy]) -> list[Trial]:
        def runs() -> Iterator[Run]:
            given = self._arguments(call.traced.call)
            yield self._bound(call, given)
            for remedy in remedies:
                yield from self._remedied(call, given, remedy)

        as_it_is, *times = self._race(call, runs) or [0]
        pairs = zip(remedies, times[::2], times[1::2], strict=False)
        return [Trial(call.number, remedy.key, as_it_is, changed, copy) for remedy, changed, copy in pairs]

    def later_calls(self, loss: Loss) -> Iterator[Trial]:
        """Those that a promotion widens, each in the narrow dtype."""
        wide, narrow = loss.dtypes
        calls = Group([charge.call for charge in loss.later if not charge.is_measured])
        for _, group in calls.split(likeness)[:_MOST_LATER_CALLS]:
            call = group.costliest

            def runs(call: CallSummary = call) -> Iterator[Run]:
                for version in (call.traced.call, _narrowed(call.traced.call, wide, narrow)):
                    yield self._bound(call, self._arguments(version))

            if _can_be_repeated(call) and self.has_time_for(call) and (times := self._race(call, runs)):
                yield Trial(call.number, narrowing_key(loss), *times)

    def _race(self, call: CallSummary, make_runs: Callable[[], Iterator[Run]]) -> list[float]:
        """The least time of each run, or nothing if PyTorch refuses the made-up values."""
        threads = call.traced.threads or self._torch.get_num_threads()
        # Threads that wait for a busy core stall for milliseconds, which hides any gain.
        is_busy = self._idle_cores < min(threads, len(Clock().cores)) - _BUSY_CORES
        clock = thread_time if is_busy else perf_counter
        self._use_threads(1 if is_busy else threads)
        try:
            runs = list(make_runs())
            least, began = [inf] * len(runs), perf_counter()
            for number in range(1, _ROUNDS.stop):
                for position, run in enumerate(runs):
                    start = clock()
                    run()
                    least[position] = min(least[position], clock() - start)
                if number >= _ROUNDS.start and perf_counter() > min(began + _SECONDS_A_RACE, self._deadline):
                    break
        except (RuntimeError, IndexError, TypeError, ValueError, AttributeError, MemoryError):
            return []
        return least

    def _use_threads(self, threads: int) -> None:
        if threads != self._torch.get_num_threads():
            self._torch.set_num_threads(threads)

    def _remedied(self, call: CallSummary, given: dict[str, Any], remedy: Remedy) -> tuple[Run, Run]:
        """The changed call, and the preparing of its operand."""
        name, _, position = (remedy.argument or "").removesuffix("]").partition("[")
        operand = given[name][int(position)] if position else given[name]
        ready = run_chain(remedy.prepare, operand, self._backend)

        def prepare() -> None:
            run_chain(remedy.prepare, operand, self._backend)

        if remedy.instead:
            return lambda: run_chain(remedy.instead, ready, self._backend), prepare

        def swapped(value: Any) -> Any:
            return [*map(swapped, value)] if isinstance(value, list) else ready if value is operand else value

        return self._bound(call, {key: swapped(value) for key, value in given.items()}), prepare

    def _bound(self, call: CallSummary, given: dict[str, Any]) -> Run:
        traced = call.traced
        op = getattr(getattr(self._torch.ops.aten, traced.call.op), traced.overload or "default")
        args, kwargs = [given[x] for x in traced.call.args], {x: given[x] for x in traced.call.kwargs}
        return lambda: op(*args, **kwargs)

    def _arguments(self, call: Call) -> dict[str, Any]:
        """Operands that are the very same tensor stay so. Others get memory of their own."""
        tensors = {
            spec: self._tensor(call, name, spec)
            for spec, name in {x: k for k, x in call.operands.items()}.items()
        }

        def live(value: Any) -> Any:
            if isinstance(value, TensorSpec):
                return tensors[value]
            if isinstance(value, Symbol):
                return getattr(self._torch, value.text.removeprefix("torch."), None)
            return list(map(live, value)) if isinstance(value, tuple) else value

        return {name: live(value) for name, value in call.arguments.items()}

    def _tensor(self, call: Call, name: str, spec: TensorSpec) -> Any:
        torch, size = self._torch, len(span_of([spec]))
        dtype, count = getattr(torch, spec.dtype), max(min(size, _PATTERN), 1)
        if dtype.is_floating_point or dtype.is_complex:
            pattern = torch.rand(count, device="cpu") + 0.5
        else:
            pattern = torch.randint(*_integers(call, name, spec), (count,), device="cpu")
        return pattern.to(dtype).repeat(-(-size // count)).as_strided(spec.shape, spec.strides)


def _integers(call: Call, name: str, spec: TensorSpec) -> tuple[int, int]:
    """A range of values that the op takes. An index stays within the dim that it indexes."""
    if spec.dtype == "bool":
        return 0, 2
    first, table = next(iter(call.operands.items()))
    if name == first or name == "other":
        return 1, 100
    argument, _, position = name.removesuffix("]").partition("[")
    dim = int(position) if position else call.scalars.get("dim", 0 if first == "weight" else None)
    if (
        argument in ("index", "indices")
        and isinstance(dim, int)
        and -len(table.shape) <= dim < len(table.shape)
    ):
        return 0, max(table.shape[dim], 1)
    return 0, 1


def _narrowed(call: Call, wide: str, narrow: str) -> Call:
    def narrowed(arguments: dict[str, Any]) -> dict[str, Any]:
        changed = map_tensors(lambda x: x._replace(dtype=narrow) if x.dtype == wide else x, arguments)
        return {
            k: Symbol(f"torch.{narrow}") if x == Symbol(f"torch.{wide}") else x for k, x in changed.items()
        }

    return replace(call, args=narrowed(call.args), kwargs=narrowed(call.kwargs))
