"""Recorded values: their files beside the scenario, and how closely a replay must match them."""

import re
from pathlib import Path
from typing import Any

from opscope.engine.core.errors import OpError
from opscope.engine.core.lazy import np
from opscope.engine.dispatch.calls import substituting
from opscope.engine.dispatch.op import Op
from opscope.engine.dispatch.registry import SPELLINGS
from opscope.engine.dispatch.traits import Trait
from opscope.workbench import files
from opscope.workbench.accuracy.evaluation import evaluate
from opscope.workbench.accuracy.model import allowed_error
from opscope.workbench.accuracy.policies import dtype_default
from opscope.workbench.language import Call, parse, run_program
from opscope.workbench.record.cases import RecordedCase
from opscope.workbench.record.operands import dtype_of

_OUR_FILE = re.compile(r"[0-9a-f]{16}\.npy")


def values_folder_of(output: Path) -> Path:
    return output.with_name(f"{output.stem}.values")


def attach_values(cases: list[RecordedCase], scratch: Path, folder: Path) -> set[str]:
    """Expect PyTorch's results, and put the files that the cases name into `folder`. Returns their names."""
    checked = [case for case in cases if _is_repeatable(case)]
    names = {name for case in cases for name in case.call.storage_files}
    names |= {name for case in checked for name in case.call.result_files}
    for name in names:
        files.write_bytes(folder / name, (scratch / name).read_bytes())
    for case in checked:
        results = zip(case.expectations, case.call.results, case.call.result_files, strict=True)
        bounds = _rounding_bounds(case, folder.parent)
        for position, (expected, result, name) in enumerate(results):
            expected["values"] = f"{folder.name}/{name}"
            if bounds and bounds[position] > (dtype_default(dtype_of(result)).atol or np.inf):
                expected["atol"] = float(f"{bounds[position]:.1e}")
    return names


def remove_stale_values(folder: Path, kept: set[str]) -> None:
    """Delete what an earlier recording to the same file left."""
    for path in folder.glob("*.npy"):
        if _OUR_FILE.fullmatch(path.name) and path.name not in kept:
            path.unlink()


def _is_repeatable(case: RecordedCase) -> bool:
    op = SPELLINGS.get(case.call.op)
    return op is not None and not op.has(Trait.CREATES) and not case.plan_only and not case.disagreement


def _rounding_bounds(case: RecordedCase, folder: Path) -> list[float]:
    """How far apart two honest results may lie: each of the two is allowed its error."""
    subject = SPELLINGS[case.call.op]
    bounds: list[float] = []

    def measure(op: Op, arguments: dict[str, Any], out: Any) -> Any:
        for bound in allowed_error(evaluate(op, arguments, out), strict=False):
            bounds.append(2 * float(np.max(bound, initial=0, where=np.isfinite(bound))))
        raise OpError("limit", "the call need not run")

    def hook(call: Call) -> Any:
        with substituting(measure if call.span.line > case.program.count("\n") else None):
            return call.run()

    if subject.tolerance_ulp:
        run_program(parse(case.program, folder=folder), hook=hook)
    return bounds
