"""A whole check: probe the kernel, group its failures by cause, and shrink each to a finding."""

import time
from collections.abc import Callable
from contextlib import ExitStack

import numpy as np

from opscope.engine.core import dtypes
from opscope.engine.core.dtypes import DType
from opscope.engine.core.errors import UsageError, suggestion
from opscope.engine.core.words import counted
from opscope.workbench.diagnose import layouts
from opscope.workbench.diagnose.causes import diagnose
from opscope.workbench.diagnose.coverage import Fate
from opscope.workbench.diagnose.errors import InvalidCall
from opscope.workbench.diagnose.examples.learning import example_harness
from opscope.workbench.diagnose.grouping import grouped
from opscope.workbench.diagnose.harness import Harness, harnesses, start_process
from opscope.workbench.diagnose.libraries import is_wrong_library
from opscope.workbench.diagnose.probes import Probe
from opscope.workbench.diagnose.probing import Failure, ProbeRunner
from opscope.workbench.diagnose.process import KernelProcess
from opscope.workbench.diagnose.programs import program_text
from opscope.workbench.diagnose.report import CheckReport, Finding, Note, Request, Unsupported
from opscope.workbench.diagnose.repro import repro_script
from opscope.workbench.diagnose.shrinking import shrink
from opscope.workbench.diagnose.trials import Trial
from opscope.workbench.diagnose.triton.giants import is_giant, probe_giant

_USUAL_DTYPES = ("float32", "float16", "bfloat16", "float64", "int64", "int32", "int8", "uint8", "bool")
_SHRINKING_SECONDS = 12.0  # of work, for all findings
_MOST_CELLS = 4096


def check_kernel(
    request: Request, progress: Callable[[str], None] = lambda _: None, process: KernelProcess | None = None
) -> CheckReport:
    """`progress` may raise to cancel. Several checks can share a `process`. Bad usage raises OpError."""
    started, latest = time.monotonic(), ["loading the kernel"]

    def tell(message: str) -> None:
        latest[0] = message
        progress(message)

    asked = _asked_dtypes(request)
    _check_layouts(request)
    request.contract.check()
    with ExitStack() as stack, np.errstate(all="ignore"):
        process = process or stack.enter_context(start_process(request, lambda: progress(latest[0])))
        tell(latest[0])
        if request.example:
            harness = example_harness(request, process, tell)
        else:
            harness = _chosen(harnesses(request, process), asked)
        runner = ProbeRunner(harness, _claimed_dtypes(harness, asked), tell)
        runner.run()
        wraps, giant_notes = probe_giant(harness, runner.coverage.probes(Fate.COMPARED))
        groups = grouped(runner.failures + wraps)
        findings = [_finding(harness, group, _SHRINKING_SECONDS / len(groups), tell) for group in groups]
    raised = {x.trial.error["text"] for group in groups for x in group if x.trial.error}
    named = [] if "all" in request.dtypes else [dtype.name for dtype in asked]
    notes = runner.coverage.notes(named, request.layouts, has_failed=bool(findings))
    notes += harness.description.example.notes if harness.description.example else ()
    notes += [*giant_notes, *harness.interpreter.notes()]
    if harness.stalls:
        notes.append(Note(f"{counted(harness.stalls, 'call')} timed out, but returned in a new process."))
    return CheckReport(
        harness.request,
        findings,
        [
            Unsupported(tuple(labels), message)
            for message, labels in runner.refusals.items()
            if message not in raised
        ],
        tuple(dtype.name for dtype in runner.claimed if dtype in runner.accepted),
        runner.probes,
        dict(runner.coverage.reasons(Fate.SKIPPED, Fate.CUT_OFF)),
        harness.calls,
        time.monotonic() - started,
        runner.coverage.to_json(),
        notes,
        starts_wrong=runner.starts_wrong,
    )


def _asked_dtypes(request: Request) -> list[DType]:
    names = [name.removeprefix("torch.") for name in request.dtypes]
    if "all" in names:
        names = [*_USUAL_DTYPES, *(dtype.name for dtype in dtypes.ALL)]
    for name in names:
        if name not in dtypes.BY_NAME:
            raise UsageError(f"there is no dtype `{name}`{suggestion(name, dtypes.BY_NAME)}")
        if dtypes.BY_NAME[name].is_storage_only:
            raise UsageError(f"`check` cannot probe {name}, which the engine only stores and casts")
    return list(dict.fromkeys(dtypes.BY_NAME[name] for name in names))


def _check_layouts(request: Request) -> None:
    for name in request.layouts:
        if name not in layouts.NAMES:
            hint = suggestion(name, layouts.NAMES) or f"; choose from {', '.join(layouts.NAMES)}"
            raise UsageError(f"there is no layout `{name}`{hint}")


def _claimed_dtypes(harness: Harness, asked: list[DType]) -> list[DType]:
    description = harness.description
    if description.example and (own := description.samples[0].dtype):
        return sorted(asked or [own], key=lambda dtype: dtype is not own)
    usual = [
        dtypes.BY_NAME[name] for name in _USUAL_DTYPES if (name, harness.arrays) != ("bfloat16", "numpy")
    ]
    claimed = [x for x in asked or usual if x in description.dtypes]
    if asked and not claimed:
        taken = ", ".join(map(str, description.dtypes))
        raise UsageError(f"{description.name} takes none of these dtypes, but {taken}")
    return sorted(claimed or description.dtypes, key=lambda dtype: dtype is not dtypes.float32)


def _chosen(choices: list[Harness], asked: list[DType]) -> Harness:
    """That of the likelier library, unless the functions fare better on the other."""
    troubles = {}
    for harness in choices if choices[1:] else ():
        dtype = _claimed_dtypes(harness, asked)[0]
        samples = [sample.in_dtype(dtype) for sample in harness.description.samples[:2]]
        samples += [samples[0].changing(name, layout=layouts.STEPPED) for name in [*samples[0].inputs][:1]]
        errors = [_error_of(harness, sample) for sample in (*samples, samples[0].aligned())]
        troubles[harness] = (all(errors), any(is_wrong_library(x, harness.arrays) for x in errors))
        if not any(troubles[harness]):
            break
    return min(troubles, key=troubles.__getitem__, default=choices[0])


def _error_of(harness: Harness, probe: Probe) -> str:
    try:
        error = harness.run(harness.build(probe)).error
    except InvalidCall as invalid:
        return str(invalid)
    return error["text"] if error else ""


def _finding(harness: Harness, group: list[Failure], seconds: float, tell: Callable[[str], None]) -> Finding:
    first = least = group[0]
    cause, deadline = first.diagnosis.cause, harness.clock() + seconds

    def still_fails(probe: Probe) -> bool:
        nonlocal least
        tell(f"shrinking {cause}")
        if harness.clock() >= deadline or not (trial := harness.attempt(probe)):
            return False
        if not trial.kinds & first.trial.kinds or _error_type(trial) != _error_type(first.trial):
            return False
        for found in diagnose(harness, trial, probe):
            if found[:2] == first.diagnosis[:2] and found.is_confirmed >= first.diagnosis.is_confirmed:
                least = Failure(probe, trial, found)
                return True
        return False

    if not is_giant(first.trial.call):
        shrink(first.probe, harness.description, still_fails)
    probe, trial, diagnosis = least
    operands = dict.fromkeys(failure.diagnosis.operand for failure in group)
    return Finding(
        cause,
        diagnosis.operand,
        diagnosis.evidence,
        program_text(harness.description, probe, trial.call),
        _wrong_cells(trial),
        tuple(name for name in operands if name and name != diagnosis.operand),
        len({id(failure.probe) for failure in group}),
        repro_script(harness, probe, trial, diagnosis),
        diagnosis.location,
        {
            name: meta
            for name, meta in zip(trial.results, trial.expectation.metas, strict=False)
            if name in trial.wrong and name not in trial.call.tensors
        },
    )


def _error_type(trial: Trial) -> str | None:
    return trial.error["types"][0] if trial.error else None


def _wrong_cells(trial: Trial) -> dict[str, tuple[int, ...]]:
    cells = {name: trial.call.tensors[name].cells(places) for name, places in trial.strays.items()}
    for name, meta in zip(trial.results, trial.expectation.metas, strict=False):
        if name not in trial.wrong:
            continue
        operand = trial.call.tensors.get(name)
        strides, offset = (operand.strides, operand.offset) if operand else (meta.strides, 0)
        own = np.argwhere(trial.wrong[name]) @ np.array(strides, np.int64) + offset
        cells[name] = np.union1d(own, cells.get(name, own))
    sizes = {name: operand.size for name, operand in trial.call.tensors.items()}
    return {
        name: tuple(int(cell) for cell in found[:_MOST_CELLS] if 0 <= cell < sizes.get(name, cell + 1))
        for name, found in cells.items()
    }
