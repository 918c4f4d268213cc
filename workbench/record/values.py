"""Recorded values: their files beside the scenario, and how closely a replay must match them."""

import re
from pathlib import Path
from typing import Any

from opscope.engine.core.dtypes import DType
from opscope.engine.dispatch.op import Op
from opscope.engine.dispatch.registry import SPELLINGS
from opscope.engine.dispatch.traits import Trait
from opscope.workbench import files
from opscope.workbench.accuracy.policies import may_cancel_in_torch, to_scale
from opscope.workbench.language.arrays import load_array
from opscope.workbench.record.cases import RecordedCase
from opscope.workbench.trace.operands import dtype_of

_OUR_FILE = re.compile(r"[0-9a-f]{16}\.npy")


def values_folder_of(output: Path) -> Path:
    return output.with_name(f"{output.stem}.values")


def attach_values(cases: list[RecordedCase], scratch: Path, folder: Path) -> set[str]:
    """Expect PyTorch's results, and put the files that the cases name into `folder`. Returns their names."""
    checked = [case for case in cases if _is_repeatable(case)]
    names = {name for case in cases for name in case.values.storages}
    names |= {name for case in checked for name in case.values.results}
    for name in names:
        files.write_bytes(folder / name, (scratch / name).read_bytes())
    for case in checked:
        results = zip(case.expectations, case.call.results, case.values.results, strict=True)
        for expected, result, name in results:
            expected["values"] = f"{folder.name}/{name}"
            expected |= _tolerance(SPELLINGS[case.call.op], dtype_of(result), folder / name)
    return names


def remove_stale_values(folder: Path, kept: set[str]) -> None:
    """Delete what an earlier recording to the same file left."""
    for path in folder.glob("*.npy"):
        if _OUR_FILE.fullmatch(path.name) and path.name not in kept:
            path.unlink()


def _is_repeatable(case: RecordedCase) -> bool:
    op = SPELLINGS.get(case.call.op)
    return op is not None and not op.has(Trait.CREATES) and not case.plan_only and not case.disagreement


def _tolerance(op: Op, dtype: DType, results: Path) -> dict[str, Any]:
    """Each element gets its own bound, so that an outlier loosens no other's."""
    if not dtype.is_inexact:
        return {}
    if not may_cancel_in_torch(op):
        return {"tolerance": "rounding"}
    return {"tolerance": "rounding", "atol": float(f"{to_scale(load_array(results), dtype).atol:.1e}")}
