"""What `--update` may pin: neither a typo, nor a breakage, nor whatever uninitialised memory holds."""

import zlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any

from opscope.engine.core.arrays import read_array
from opscope.engine.core.dtypes import DType
from opscope.engine.core.errors import REJECTIONS
from opscope.engine.core.lazy import np
from opscope.engine.core.memory import memory_of
from opscope.engine.core.tensor import Tensor
from opscope.engine.dispatch.calls import tensors_in
from opscope.engine.dispatch.traits import Role, Trait
from opscope.workbench.language import Call, Run
from opscope.workbench.language.backend import Hook
from opscope.workbench.report import MAX_REPORTED_VALUES, CaseReport
from opscope.workbench.scenario import snapshots
from opscope.workbench.scenario.case import Case, Verdict
from opscope.workbench.scenario.expectations import error_problems, expects_error, plain_value, tensor_tables

_BLOCK_BYTES = 2**16

# Zeros, ones, NaN or -1, huge numbers of either sign, and elements that differ from each other.
_FILLERS: tuple[Callable[[DType], bytes], ...] = (
    lambda _: b"\x00",
    lambda dtype: np.ones(1, dtype.numpy).tobytes(),
    lambda _: b"\xff",
    lambda _: b"\x7b",
    lambda _: b"\xfb",
    lambda _: np.random.default_rng(0).bytes(_BLOCK_BYTES),
)


@dataclass
class Poison:
    """A hook that notices memory which a call leaves uninitialised, and may fill it."""

    filler: Callable[[DType], bytes] | None = None
    found_any: bool = False
    reads: int = 0  # a checksum of all that the ops have read, if it fills

    def __call__(self, call: Call) -> Any:
        held = [(x.storage, x.storage.nbytes) for x in call.args[:1] if isinstance(x, Tensor)]
        for tensor in _inputs_of(call) if self.filler else ():
            if tensor.storage.has_data and tensor.numel():
                self.reads = zlib.crc32(read_array(tensor).tobytes(), self.reads)
        result = call.run()
        if isinstance(result, Tensor) and result.storage.has_data:
            if call.has(Trait.UNINITIALISED):
                self._fill(result, 0)
            elif held and held[0][0] is result.storage and "out" not in call.kwargs:
                self._fill(result, held[0][1])  # the room that a resize has added
        return result

    def _fill(self, tensor: Tensor, start: int) -> None:
        storage = tensor.storage
        self.found_any |= start < storage.nbytes
        if self.filler and start < storage.nbytes:
            block = np.resize(np.frombuffer(self.filler(tensor.dtype), np.uint8), _BLOCK_BYTES)
            for offset in range(start, storage.nbytes, _BLOCK_BYTES):
                nbytes = min(_BLOCK_BYTES, storage.nbytes - offset)
                memory_of(storage.device).copy(storage.address + offset, block.ctypes.data, nbytes)


def propose(case: Case, run: Run, verdict: Verdict, rerun: Callable[[Hook], Run] | None) -> None:
    """Give the verdict its changes and cautions. `rerun` is for a case that has uninitialised memory."""
    report, fills = _observed(run), [Poison(filler) for filler in _FILLERS]
    others = [_observed(rerun(fill)) for fill in fills] if rerun else []
    if objection := _objection(case, run, report, others):
        verdict.cautions.append(f"not updated: {objection}")
        return
    # No filling shows that `empty(4) == 3` could be true, so it is enough that an op has read such memory.
    is_read = any(fill.reads != fills[0].reads for fill in fills)
    results = [
        result | {"values": None}
        if is_read or any(other.results[k] != result for other in others)
        else result
        for k, result in enumerate(report.results)
    ]
    verdict.changes = snapshots.changes(case, run, replace(report, results=results), verdict.problems)
    if value_varies := report.value is not None and (is_read or any(x.value != report.value for x in others)):
        verdict.changes.pop(("value",), None)
    if value_varies or results != report.results:
        verdict.cautions.append("its result depends on uninitialised memory, so the values are not written")
    given = {k for _, table, k in tensor_tables(case.expect, run) if "values" in table}
    for k, tensor in enumerate(run.tensors):
        if (
            tensor.storage.has_data
            and tensor.numel() > MAX_REPORTED_VALUES
            and k not in given
            and not case.against
        ):
            verdict.cautions.append(
                f"a result has {tensor.numel():,} values and at most {MAX_REPORTED_VALUES} are written, "
                "so none is checked; give `against`, or a .npy file as `expect.values`"
            )
    if any(error_problems(case.expect, report.error)):
        verdict.cautions.append(
            f"it now expects an error of the kind `{report.error.kind}`: {report.error}"
            if report.error
            else "it expected an error, and now expects a result"
        )


def _observed(run: Run) -> CaseReport:
    return replace(CaseReport.of(run), value=plain_value(run))


def _inputs_of(call: Call) -> list[Tensor]:
    """The tensors whose values an op reads."""
    if call.op is None or call.has(Trait.VIEWS, Trait.CREATES):
        return []
    args = call.args[len(call.op.arguments_with(Role.OVERWRITTEN)) :]
    return tensors_in([*args, *(value for name, value in call.kwargs.items() if name != "out")])


def _objection(case: Case, run: Run, report: CaseReport, others: list[CaseReport]) -> str | None:
    error = report.error
    if any(list(_outline(other)) != list(_outline(report)) for other in others):
        return "what it does depends on uninitialised memory"
    if error is None or not any(error_problems(case.expect, error)):
        return None
    if error.kind not in REJECTIONS:
        return f"its error is no rejection of an op call: {error}"
    if error.kind == "argument" and not any(call.error and call.arguments for call in run.calls):
        return f"the arguments fit no form of the op, which looks like a typo: {error}"
    if case.expect and not expects_error(case.expect):
        return f"it should run, but raises `{error.kind}`; if that is right, delete its `expect` and update"
    return None


def _outline(report: CaseReport) -> Iterator[object]:
    """All that a case observes but its values."""
    yield report.error and (report.error.kind, str(report.error))
    yield report.plan, report.warnings
    yield from (result | {"values": None} for result in report.results)
