"""From many failed probes to one group for each root cause."""

from opscope.engine.core.dtypes import DType
from opscope.workbench.diagnose.causes import LAYOUT_CAUSES
from opscope.workbench.diagnose.probing import Failure
from opscope.workbench.diagnose.variations import GROUPS

_VAGUE = ("raises", "unexplained", "wrong-gradient")
_STRIDES = ("input-strides", "output-strides")


def grouped(failures: list[Failure]) -> list[list[Failure]]:
    """The failures of each cause, the most telling first, without those that echo another cause."""
    by_cause: dict[str, list[Failure]] = {}
    for failure in sorted(failures, key=_rank):
        if not _is_echo(failure, failures):
            by_cause.setdefault(failure.diagnosis.cause, []).append(failure)
    return list(by_cause.values())


def _rank(failure: Failure) -> tuple[bool, int, bool]:
    group = GROUPS.index(failure.probe.group)
    is_vague = failure.diagnosis.cause in _VAGUE and (failure.diagnosis.cause, group) != ("wrong-gradient", 0)
    return is_vague, group, not failure.diagnosis.is_confirmed


def _is_echo(failure: Failure, failures: list[Failure]) -> bool:
    others = (x for x in failures if x.diagnosis.cause != failure.diagnosis.cause)
    return any(_echoes(failure, other, failures) for other in others)


def _echoes(failure: Failure, source: Failure, failures: list[Failure]) -> bool:
    own, other = failure.diagnosis, source.diagnosis
    if own.layout_of and own.layout_of == other.layout_of and other.cause in LAYOUT_CAUSES:
        if own.cause not in (*LAYOUT_CAUSES, "index-overflow"):  # what the misplaced accesses went on to do
            return (other.cause == "storage-offset") == _is_offset(failure)
        if {own.cause, other.cause} == set(_STRIDES):  # of an in-place operand; some shapes fit both
            ours, theirs = (_confirmed(x.cause, failures) for x in (own, other))
            return theirs > ours or (theirs == ours and other.cause == "output-strides")
        return own.cause == "stride-zero" and other.cause in _STRIDES
    if own.cause in ("lost-write", "unwritten-output") and not own.layout_of:
        # Adding nothing to an output, or anything to NaN, leaves it as it was.
        is_idle = failure.probe.group in ("degenerate", "poison", "special")
        return (
            is_idle
            and other.cause in ("reads-output", "lost-write", "unwritten-output")
            and (other.cause == "reads-output" or _rank(source) < _rank(failure))
        )
    if (own.cause, other.cause) == ("beta-zero", "reads-output"):
        return own.operand == other.operand
    if (own.cause, other.cause) == ("stride-zero", "writes-input"):  # writes to shared cells pile up
        return own.operand == other.operand
    if own.cause == "crash" and failure.probe.group == "degenerate":  # an empty tensor's address is null
        return other.cause == "out-of-bounds"
    if {own.cause, other.cause} == {"promotion", "narrow-accumulator"}:  # a sum of one term is only a cast
        is_same_input = (
            _dtypes_of(failure) == _dtypes_of(source) and failure.trial.kinds == source.trial.kinds
        )
        return is_same_input and _rank(source) < _rank(failure)
    if (own.cause, other.cause) == ("missing-mask", "unwritten-output"):  # the same tail, less plain to see
        return True
    if own.cause == "race" and other.cause in (
        "out-of-bounds",
        "writes-input",
    ):  # into another program's part
        return own.location == other.location
    if (own.cause, other.cause) == ("special-values", "missing-mask"):  # the lanes past the end win
        return failure.probe.parent is source.probe.parent
    if (own.cause, other.cause) == ("unexplained", "missing-mask") and failure.probe.group == "size":
        return True
    is_alike = source.probe.group in ("plain", failure.probe.group) and bool(source.trial.wrong)
    return own.cause in _VAGUE[1:] and not own.is_confirmed and is_alike and other.cause not in _VAGUE


def _dtypes_of(failure: Failure) -> set[DType]:
    return {operand.dtype for operand in failure.trial.call.inputs.values()}


def _is_offset(failure: Failure) -> bool:
    return any(operand.offset for operand in failure.trial.call.tensors.values())


def _confirmed(cause: str, failures: list[Failure]) -> int:
    return sum(x.diagnosis.cause == cause and x.diagnosis.is_confirmed for x in failures)
