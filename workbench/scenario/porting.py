"""A case on a PyTorch device. The CPU's result takes the place of the case's expectations."""

from opscope.workbench.compare.call_diff import quoted
from opscope.workbench.compare.torch_device import compare_on_device
from opscope.workbench.language import ProgramError
from opscope.workbench.report import CaseReport
from opscope.workbench.scenario.case import Case, Problem, Verdict
from opscope.workbench.scenario.comparisons import Skipped


def on_torch_device(case: Case, device: str) -> Verdict:
    """Raises Skipped, and ProgramError for a case that does not parse."""
    if case.plan_only or case.device or case.kernel:
        key = "plan_only" if case.plan_only else "device" if case.device else "kernel"
        raise Skipped(f"a case with `{key}` is not for a PyTorch device")
    try:
        calls = compare_on_device(case.program(), device, case.seed)
    except ProgramError as error:
        if error.is_malformed:
            raise
        raise Skipped(f"PyTorch cannot run it on the CPU: {error}") from None
    verdict = Verdict(CaseReport(case.name, "passed"))
    for compared in calls:
        if compared.differences:
            first, *others = compared.differences
            message = f"{quoted(compared.call)} differs on {device}: {first}"
            verdict.report.status = "failed"
            verdict.problems.append(Problem(("run",), message, (*others, *compared.elements)))
        elif compared.remark:
            verdict.unchecked["values"] = compared.remark
    gaps = [compared.gap for compared in calls if compared.gap]
    if not verdict.problems and (gaps or not calls):
        raise Skipped(gaps[0] if gaps else "its last statement calls no op")
    return verdict
