"""Recorded values: their files beside the scenario, and how closely a replay must match them."""

import hashlib
import io
import re
from pathlib import Path
from typing import Any

from opscope.engine.core.dtypes import DType
from opscope.engine.core.lazy import np
from opscope.engine.dispatch.registry import SPELLINGS
from opscope.engine.dispatch.traits import Trait
from opscope.workbench import files
from opscope.workbench.accuracy.evaluation import Evaluation
from opscope.workbench.accuracy.floats import Array
from opscope.workbench.accuracy.policies import beyond_rtol, one_for_all, recorded_result, to_scale
from opscope.workbench.compare.bounds import evaluation_of
from opscope.workbench.language import Call, parse, run_program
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
        evaluation = _evaluation(case, folder.parent)
        results = zip(case.expectations, case.call.results, case.values.results, strict=False)
        for position, (expected, result, name) in enumerate(results):
            if not expected or _may_differ_in_ties(case, position):
                continue
            expected["values"] = f"{folder.name}/{name}"
            if (dtype := dtype_of(result)).is_inexact:
                values = load_array(folder / name).reshape(result.shape)
                bounds = beyond_rtol(_bounds(case, evaluation, position, values, dtype), values, dtype)
                if (rounding := one_for_all(bounds, values)) is None:
                    names.add(saved := _save(bounds, folder))
                expected["rounding"] = f"{folder.name}/{saved}" if rounding is None else rounding
    return names


def remove_stale_values(folder: Path, kept: set[str]) -> None:
    """Delete what an earlier recording to the same file left."""
    for path in folder.glob("*.npy"):
        if _OUR_FILE.fullmatch(path.name) and path.name not in kept:
            path.unlink()


def _is_repeatable(case: RecordedCase) -> bool:
    op = SPELLINGS.get(case.call.op)
    return (
        op is not None
        and not op.has(Trait.CREATES, Trait.RANDOM)
        and not case.plan_only
        and not case.disagreement
    )


def _may_differ_in_ties(case: RecordedCase, position: int) -> bool:
    op = SPELLINGS[case.call.op]
    holds_positions = position > 0 or len(case.call.results) == 1
    return op.has(Trait.ANY_OF_TIES) and holds_positions and not case.call.args.get("stable")


def _evaluation(case: RecordedCase, folder: Path) -> Evaluation | None:
    """The reference for the recorded call. Its operands are loaded, and the call itself is not made."""
    op, found = SPELLINGS[case.call.op], []

    def hook(call: Call) -> Any:
        return found.append(evaluation_of(call)) if call.op is op else call.run()

    if not op.has(Trait.VIEWS, Trait.COPIES):
        run_program(parse(case.program, folder=folder), hook=hook)
    return found[0] if found else None


def _bounds(
    case: RecordedCase, evaluation: Evaluation | None, position: int, values: Array, dtype: DType
) -> Array:
    """Each element gets its own, so that an outlier loosens no other's."""
    if evaluation and len(evaluation.metas) == len(case.expectations):
        with np.errstate(all="ignore"):
            return recorded_result(evaluation, position, values, dtype)
    return 0 if SPELLINGS[case.call.op].has(Trait.VIEWS, Trait.COPIES) else to_scale(values, dtype).atol


def _save(bounds: Array, folder: Path) -> str:
    """Named by its contents, as the other files are."""
    np.save(data := io.BytesIO(), bounds)
    name = f"{hashlib.sha256(data.getvalue()).hexdigest()[:16]}.npy"
    files.write_bytes(folder / name, data.getvalue())
    return name
