"""The findings of a check, saved as cases that rerun the kernel."""

import os
from pathlib import Path

from opscope.workbench.diagnose.report import CheckReport
from opscope.workbench.scenario.appending import append_case
from opscope.workbench.scenario.loading import load_scenario


def save_findings(report: CheckReport, path: Path) -> int:
    """Append a case for each finding that the file lacks. Returns how many were added."""
    request = report.request
    keys = ("kernel", "like", "reference", "example", "grad", "arrays")
    given = {key: x for key in keys if (x := getattr(request, key))}
    for key in given.keys() & {"kernel", "reference", "example"}:
        file, _, name = given[key].rpartition(":")
        if file.endswith(".py"):
            given[key] = f"{Path(os.path.relpath(file, path.parent)).as_posix()}:{name}"
    contract = request.contract
    given |= {key: x for key in ("rtol", "atol") if (x := getattr(contract, key)) is not None}
    given |= {key: x for key, x in (("may_write", list(contract.may_write)), ("tf32", contract.tf32)) if x}
    added = 0
    for finding in report.findings:
        cases = load_scenario(path).cases if path.exists() and path.stat().st_size else []
        title = f"{request.kernel.rpartition(':')[2]}: {finding.title}"
        namesakes = [case for case in cases if case.name.startswith(title)]
        if not any(case.run == finding.program for case in namesakes):
            name = f"{title} ({len(namesakes) + 1})" if namesakes else title
            append_case(path, name, finding.program, description=finding.evidence, **given)
            added += 1
    return added
