"""Trying the remedies of a plan's findings, and measuring what they gain."""

from collections.abc import Callable, Iterator
from math import ceil
from typing import Any, NamedTuple

from opscope import engine
from opscope.engine.core.tensor import Tensor
from opscope.engine.dispatch.trace import OpCall, TensorInfo
from opscope.workbench.compare.contenders import Field
from opscope.workbench.compare.conversions import tensors_within
from opscope.workbench.compare.lockstep import operands_of, with_tensors
from opscope.workbench.compare.speedups import LOOSE_MARGIN, Speedup
from opscope.workbench.compare.timing import Timer
from opscope.workbench.explain.findings import findings_of
from opscope.workbench.explain.findings.finding import Finding
from opscope.workbench.explain.remedies import Remedy
from opscope.workbench.explain.tensors import tensors_of
from opscope.workbench.language import Call
from opscope.workbench.report import Json

_MOST_TRIALS = 3
_BATCH = 32

Runs = tuple[Callable[[], Any], Callable[[], Any], Callable[[], Any]]  # as it is, remedied, and with the copy


class Trial(NamedTuple):
    """Speeds are multiples of the call's speed as it stands."""

    remedy: Remedy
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
                finding.code == known.code and finding.operand == known.operand for known in advice.findings
            ):
                continue
            advice.findings.append(finding)
            remedy, tried = finding.remedy, [trial.remedy for trial in advice.trials]
            if remedy and remedy not in tried and len(tried) < _MOST_TRIALS:
                advice.trials.extend(_tried(field, timer, call, traced, remedy))
    return advice


def _tried(field: Field, timer: Timer, call: Call, traced: OpCall, remedy: Remedy) -> Iterator[Trial]:
    if any(tensor.requires_grad for tensor in operands_of(call)):
        return  # a copy would leave out the cost of recording the call
    with field.subject.side.active():
        runs = _batched(call) if remedy.action == "batch" else _converted(field, call, traced, remedy)
        if runs is None:
            return
        for run in runs:
            run()  # compiles
    race = timer.race([field.contender(field.subject, run=run) for run in runs], "trying a remedy")
    # The copy lies elsewhere in memory, which by itself moves a time.
    yield Trial(remedy, race.speedup(1, 0, LOOSE_MARGIN), race.speedup(2, 0, LOOSE_MARGIN))


def _converted(field: Field, call: Call, traced: OpCall, remedy: Remedy) -> Runs | None:
    def is_described(tensor: Tensor, info: TensorInfo) -> bool:
        place = (tensor.meta, tensor.offset, field.trace.storage_id(tensor.storage))
        return info.label == remedy.operand and place == (info.meta, info.offset, info.storage_id)

    infos = tensors_of(traced).values()
    operand = next((x for x in operands_of(call) if any(is_described(x, info) for info in infos)), None)
    if operand is None:
        return None
    is_written = any(is_described(operand, info) for info in traced.results)
    ready = remedy.apply(operand)
    remedied = with_tensors(call, lambda tensor: ready if tensor is operand else tensor).bound()
    is_read = any(operand is tensor for tensor in tensors_within(call.args))

    def with_copy() -> None:
        if is_read:
            ready.copy_(operand)
        remedied()
        if is_written:
            operand.copy_(ready)

    return call.bound(), remedied, with_copy


def _batched(call: Call) -> Runs | None:
    """Many calls of a pointwise op, against one call on their stacked operands."""
    operands = operands_of(call)
    if not (call.op and call.op.pointwise) or any(x.has_names() or not x.ndim for x in operands):
        return None
    rank = max(tensor.ndim for tensor in operands)
    pieces = {id(x): [x[(None,) * (rank - x.ndim)]] * _BATCH for x in operands}
    stacks = {key: engine.stack(piece) for key, piece in pieces.items()}
    single, batched = call.bound(), with_tensors(call, lambda tensor: stacks[id(tensor)]).bound()

    def one_by_one() -> None:
        for _ in range(_BATCH):
            single()

    def with_copy() -> None:
        for key, piece in pieces.items():
            engine.stack(piece, out=stacks[key])
        batched()

    return one_by_one, batched, with_copy
