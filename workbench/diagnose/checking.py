"""A whole check: probe the kernel, group its failures by cause, and shrink each to a finding."""

import time
from collections.abc import Callable
from contextlib import ExitStack
from itertools import islice

import numpy as np

from opscope.engine.core import dtypes
from opscope.engine.core.dtypes import DType
from opscope.engine.core.errors import OpError, suggestion
from opscope.workbench.diagnose import layouts
from opscope.workbench.diagnose.causes import diagnose
from opscope.workbench.diagnose.grouping import grouped
from opscope.workbench.diagnose.hunt import Failure, Hunt
from opscope.workbench.diagnose.probes import Probe, sample_probes
from opscope.workbench.diagnose.process import KernelProcess
from opscope.workbench.diagnose.programs import program_text
from opscope.workbench.diagnose.report import CheckReport, Finding, Request, Unsupported
from opscope.workbench.diagnose.repro import repro_script
from opscope.workbench.diagnose.rig import Rig, start_process
from opscope.workbench.diagnose.shrinking import shrink
from opscope.workbench.diagnose.trials import Trial

_USUAL_DTYPES = ("float32", "float16", "bfloat16", "float64", "int64", "int32", "int8", "uint8", "bool")
_SHRINKING_SECONDS = 5.0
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
    with ExitStack() as stack, np.errstate(all="ignore"):
        process = process or stack.enter_context(start_process(request, lambda: progress(latest[0])))
        tell(latest[0])
        rig = Rig(request, process)
        _choose_arrays(rig, asked)
        hunt = Hunt(rig, _claimed_dtypes(rig, asked), tell)
        hunt.run()
        groups = grouped(hunt.failures)
        findings = [_finding(rig, group, _SHRINKING_SECONDS / len(groups), tell) for group in groups]
    raised = {x.trial.error["text"] for group in groups for x in group if x.trial.error}
    return CheckReport(
        request._replace(arrays=rig.arrays),
        findings,
        [
            Unsupported(tuple(labels), message)
            for message, labels in hunt.refusals.items()
            if message not in raised
        ],
        tuple(dtype.name for dtype in hunt.claimed if dtype in hunt.accepted),
        hunt.probes,
        dict(hunt.skipped),
        rig.calls,
        time.monotonic() - started,
    )


def _asked_dtypes(request: Request) -> list[DType]:
    names = [name.removeprefix("torch.") for name in request.dtypes]
    if "all" in names:
        names = [*_USUAL_DTYPES, *(dtype.name for dtype in dtypes.ALL)]
    for name in names:
        if name not in dtypes.BY_NAME:
            raise OpError("syntax", f"there is no dtype `{name}`{suggestion(name, dtypes.BY_NAME)}")
    return list(dict.fromkeys(dtypes.BY_NAME[name] for name in names))


def _check_layouts(request: Request) -> None:
    for name in request.layouts:
        if name not in layouts.NAMES:
            hint = suggestion(name, layouts.NAMES) or f"; choose from {', '.join(layouts.NAMES)}"
            raise OpError("syntax", f"there is no layout `{name}`{hint}")


def _claimed_dtypes(rig: Rig, asked: list[DType]) -> list[DType]:
    op = rig.subject.op
    usual = [dtypes.BY_NAME[name] for name in _USUAL_DTYPES if (name, rig.arrays) != ("bfloat16", "numpy")]
    claimed = [x for x in asked or usual if x in op.dtypes] or ([] if asked else list(op.dtypes))
    if not claimed:
        raise OpError("syntax", f"{op.name} takes none of these dtypes, but {', '.join(map(str, op.dtypes))}")
    return sorted(claimed, key=lambda dtype: dtype is not dtypes.float32)


def _choose_arrays(rig: Rig, asked: list[DType]) -> None:
    """Keep the likelier library, unless the kernel raises on it and not on the other."""
    if len(rig.array_choices) == 1:
        return
    for arrays in rig.array_choices:
        rig.arrays = arrays
        probes = islice(sample_probes(rig.subject, _claimed_dtypes(rig, asked)[0]), 2)
        trials = [trial for probe in probes if (trial := _attempt(rig, probe))]
        if not trials or not all(trial.error for trial in trials):
            return
    rig.arrays = rig.array_choices[0]


def _attempt(rig: Rig, probe: Probe) -> Trial | None:
    try:
        return rig.attempt(rig.build(probe))
    except OpError:
        return None


def _finding(rig: Rig, group: list[Failure], seconds: float, tell: Callable[[str], None]) -> Finding:
    first = least = group[0]
    cause, deadline = first.diagnosis.cause, time.monotonic() + seconds

    def still_fails(probe: Probe) -> bool:
        nonlocal least
        tell(f"shrinking {cause}")
        if time.monotonic() > deadline or not (trial := _attempt(rig, probe)):
            return False
        if not trial.kinds & first.trial.kinds or _error_type(trial) != _error_type(first.trial):
            return False
        for found in diagnose(rig, trial, probe):
            if found[:2] == first.diagnosis[:2] and found.is_confirmed >= first.diagnosis.is_confirmed:
                least = Failure(probe, trial, found)
                return True
        return False

    shrink(first.probe, rig.subject, still_fails)
    probe, trial, diagnosis = least
    operands = dict.fromkeys(failure.diagnosis.operand for failure in group)
    return Finding(
        cause,
        diagnosis.operand,
        diagnosis.evidence,
        program_text(rig.subject, probe, trial.call),
        _wrong_cells(trial),
        tuple(name for name in operands if name and name != diagnosis.operand),
        len({id(failure.probe) for failure in group}),
        repro_script(rig, probe, trial, diagnosis),
    )


def _error_type(trial: Trial) -> str | None:
    return trial.error["types"][0] if trial.error else None


def _wrong_cells(trial: Trial) -> dict[str, tuple[int, ...]]:
    cells = {name: trial.call.operands[name].cells(places) for name, places in trial.strays.items()}
    for (name, _), meta in zip(trial.results.items(), trial.expectation.metas, strict=False):
        if name not in trial.wrong:
            continue
        operand = trial.call.operands.get(name)
        strides, offset = (operand.strides, operand.offset) if operand else (meta.strides, 0)
        own = np.argwhere(trial.wrong[name]) @ np.array(strides, np.int64) + offset
        cells[name] = np.union1d(own, cells.get(name, own))
    sizes = {name: operand.size for name, operand in trial.call.operands.items()}
    return {
        name: tuple(int(cell) for cell in found[:_MOST_CELLS] if 0 <= cell < sizes.get(name, cell + 1))
        for name, found in cells.items()
    }
