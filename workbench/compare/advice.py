"""Trying the remedies of a program's findings: in PyTorch if it is installed, or else on the engine."""

from collections.abc import Callable, Iterator
from importlib.util import find_spec
from math import ceil
from typing import Any, NamedTuple

from opscope.engine.core.device import CPU
from opscope.engine.core.errors import OpError
from opscope.engine.core.tensor import Tensor
from opscope.engine.dispatch.trace import OpCall, TensorInfo
from opscope.workbench.compare.contenders import Entrant, Field
from opscope.workbench.compare.conversions import tensors_within
from opscope.workbench.compare.lockstep import operands_of, with_tensors
from opscope.workbench.compare.machine import using_threads
from opscope.workbench.compare.mirror import Mirror
from opscope.workbench.compare.sides import Side, side_named
from opscope.workbench.compare.speedups import LOOSE_MARGIN, Speedup
from opscope.workbench.compare.timing import Timer
from opscope.workbench.explain.findings import findings_of
from opscope.workbench.explain.findings.finding import Finding
from opscope.workbench.explain.remedies import Remedy, run_chain
from opscope.workbench.explain.tensors import tensors_of
from opscope.workbench.language import Call
from opscope.workbench.report import Json

_MOST_TRIALS = 3
_BATCH = 32

Runs = list[Callable[[], Any]]  # as it is, remedied, and with the copy if there is one


class Trial(NamedTuple):
    """Speeds are multiples of the call's speed as it stands."""

    remedy: Remedy
    backend: str  # where it was timed
    prepared: Speedup  # with the operand already converted
    with_copy: Speedup  # converting it for every call

    @property
    def break_even_calls(self) -> int | None:
        """How many calls must use one copy to pay for it. None if the remedy gains nothing."""
        if self.prepared.verdict != "faster":
            return None
        copy, saved = 1 / self.with_copy.ratio - 1 / self.prepared.ratio, 1 - 1 / self.prepared.ratio
        return max(1, ceil(copy / saved))

    def to_json(self) -> Json:
        return {
            "remedy": self.remedy.to_json(),
            "backend": self.backend,
            "prepared": self.prepared.to_json(),
            "with_copy": self.with_copy.to_json(),
            "break_even_calls": self.break_even_calls,
        }


class Advice(NamedTuple):
    findings: list[Finding]
    trials: list[Trial]


def advise(field: Field, timer: Timer) -> Advice:
    advice = Advice([], [])
    for call, traced in field.traced:
        for finding in () if traced.is_backward else findings_of(traced):
            if any(
                (finding.code, finding.operand) == (known.code, known.operand) for known in advice.findings
            ):
                continue
            advice.findings.append(finding)
            for remedy in finding.remedies:
                tried = [trial.remedy for trial in advice.trials]
                if remedy not in tried and len(tried) < _MOST_TRIALS:
                    advice.trials.extend(_tried(field, timer, call, traced, remedy))
    return advice


def trial_side(field: Field) -> Side:
    """Findings are about PyTorch, and the engine's kernels often escape them."""
    own = field.subject.side
    return side_named("torch") if own.device is CPU and find_spec("torch") else own


def _tried(field: Field, timer: Timer, call: Call, traced: OpCall, remedy: Remedy) -> Iterator[Trial]:
    if any(tensor.requires_grad for tensor in operands_of(call)):
        return  # a copy would leave out the cost of recording the call
    try:
        side = trial_side(field)
        mirror = None if side is field.subject.side else Mirror(side, CPU)
        theirs = mirror.translated(call) if mirror else call
        with side.active():
            if remedy.argument:
                operands = [
                    mirror.twin(x) if mirror else x for x in _operands(field, call, traced, remedy.argument)
                ]
                runs = _remedied(theirs, traced, remedy, operands) if operands else []
            else:
                runs = _batched(theirs)
            for run in runs:
                run()  # compiles
    except (OpError, RuntimeError, TypeError):
        return  # that backend cannot make the call
    if not runs:
        return
    where = "PyTorch" if mirror else "the engine"
    with using_threads(timer.threads):  # torch may only just have been loaded
        contenders = [field.contender(Entrant(side), run=run) for run in runs]
        race = timer.race(contenders, f"trying a remedy in {where}")
    # The copy lies elsewhere in memory, which by itself moves a time.
    yield Trial(
        remedy, side.name, race.speedup(1, 0, LOOSE_MARGIN), race.speedup(len(runs) - 1, 0, LOOSE_MARGIN)
    )


def _operands(field: Field, call: Call, traced: OpCall, argument: str) -> list[Tensor]:
    """The tensor that is an argument of the traced call, or all those of a list."""
    given = {(x.meta, x.offset, field.trace.storage_id(x.storage)): x for x in operands_of(call)}
    infos = [info for name, info in tensors_of(traced).items() if argument in (name, name.partition("[")[0])]
    places = [(info.meta, info.offset, info.storage_id) for info in infos]
    return [given[place] for place in places] if all(place in given for place in places) else []


def _remedied(call: Call, traced: OpCall, remedy: Remedy, operands: list[Any]) -> Runs:
    info = tensors_of(traced).get(remedy.argument or "")
    operand, backend = operands[0] if info else operands, call.backend
    ready = run_chain(remedy.prepare, operand, backend)

    def instead() -> Any:
        return run_chain(remedy.instead, ready, backend)

    remedied = (
        instead if remedy.instead else with_tensors(call, lambda x: ready if x is operand else x).bound()
    )
    is_written = isinstance(info, TensorInfo) and any(x.storage_id == info.storage_id for x in traced.results)
    is_read = not info or any(operand is tensor for tensor in tensors_within(call.args))

    def with_copy() -> None:
        if is_read:
            run_chain(remedy.prepare, operand, backend)
        remedied()
        if is_written:
            operands[0].copy_(ready)

    return [call.bound(), remedied, *[with_copy] * bool(remedy.prepare)]


def _batched(call: Call) -> Runs:
    """Many calls of a pointwise op, against one call on their stacked operands."""
    operands = list({id(x): x for x in tensors_within((call.args, tuple(call.kwargs.values())))}.values())
    if not (call.op and call.op.pointwise) or any(
        not x.ndim or any(getattr(x, "names", ())) for x in operands
    ):
        return []
    rank, stack = max(tensor.ndim for tensor in operands), call.backend.resolve("function", "stack")
    pieces = {id(x): [x[(None,) * (rank - x.ndim)]] * _BATCH for x in operands}
    stacks = {key: stack(piece) for key, piece in pieces.items()}
    single, batched = call.bound(), with_tensors(call, lambda tensor: stacks[id(tensor)]).bound()

    def one_by_one() -> None:
        for _ in range(_BATCH):
            single()

    def with_copy() -> None:
        for key, piece in pieces.items():
            stack(piece, out=stacks[key])
        batched()

    return [one_by_one, batched, with_copy]
