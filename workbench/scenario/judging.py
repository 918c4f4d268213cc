"""Running one case in this process, and deciding its status."""

import time
from collections.abc import Callable, Iterator

from opscope.engine.backends import backend_of
from opscope.engine.core.device import CUDA
from opscope.engine.core.errors import OpError
from opscope.workbench.language import ProgramError, run_program
from opscope.workbench.language.engine_backend import describe_fault
from opscope.workbench.report import CaseReport, status_of
from opscope.workbench.scenario import comparisons, expectations, snapshots
from opscope.workbench.scenario.case import Case, Mark, Options, Problem, Verdict
from opscope.workbench.scenario.comparisons import Skipped


def judge(case: Case, options: Options) -> Verdict:
    started = time.perf_counter()
    options = options._replace(
        device=case.device or options.device, plan_only=case.plan_only or options.plan_only
    )
    try:
        _check_runnable(case, options)
        verdict = _observe(case, options)
    except Skipped as skipped:
        verdict = Verdict(CaseReport(case.name, "skipped"), reason=str(skipped))
    except OpError as error:
        verdict = broken(case, error)
    except MemoryError:
        verdict = broken(case, OpError("limit", "out of memory"))
    except Exception as error:
        verdict = broken(case, OpError("internal", describe_fault(error)))
    verdict.seconds = time.perf_counter() - started
    return with_known_failure(verdict, case, options)


def broken(case: Case, error: OpError) -> Verdict:
    """The verdict on a case that could not be judged."""
    return Verdict(CaseReport(case.name, "error", error), [expectations.unexpected(error)])


def with_known_failure(verdict: Verdict, case: Case, options: Options) -> Verdict:
    """A known failure must fail: once it passes, the mark would only hide its return."""
    reason = _reason(case.xfail, case.device or options.device, "known to fail")
    report = verdict.report
    if not reason or report.status == "skipped" or verdict.is_malformed:
        return verdict
    verdict.reason, verdict.changes = reason, {}
    if report.status != "passed":
        report.status = "xfailed"
    elif options.plan_only and not case.plan_only:
        report.status, verdict.reason = "skipped", f"a known failure that planning does not show: {reason}"
    else:
        report.status = "failed"
        verdict.problems.append(Problem(("xfail",), f"this known failure passes; remove the mark ({reason})"))
    return verdict


def has_gpu() -> bool:
    return bool(vars(backend_of(CUDA))["is_available"]())


def _reason(mark: Mark, device: str, default: str) -> str:
    if isinstance(mark, dict):
        return mark.get(device, "")
    return default if mark is True else mark or ""


def _check_runnable(case: Case, options: Options) -> None:
    if reason := _reason(case.skip, options.device, "marked as skipped"):
        raise Skipped(reason)
    if options.plan_only:
        return
    if case.device == CUDA.type and not has_gpu():
        raise Skipped("needs a GPU")
    if case.kernel and not options.run_kernels:
        raise Skipped(f"it runs the code in {case.kernel.path.name}; pass --run-kernels to allow that")


def _observe(case: Case, options: Options) -> Verdict:
    try:
        verdict = _on_the_engine(case, options)
    except ProgramError as error:
        if error.span and error.span.source.origin == "setup":
            raise  # no expectation is about the set-up
        problems = list(expectations.error_problems(case.expect, error))
        verdict = Verdict(CaseReport.of_error(error, case.name), problems)
    skips: list[str] = []
    if not verdict.report.error:
        verdict.problems += _comparison_problems(case, options, skips)
    if verdict.problems:
        is_unexpected = verdict.report.error and any(not problem.key for problem in verdict.problems)
        verdict.report.status = status_of(verdict.report.error) if is_unexpected else "failed"
    else:
        verdict.report.status, verdict.reason = "skipped" if skips else "passed", "; ".join(skips)
    return verdict


def _on_the_engine(case: Case, options: Options) -> Verdict:
    """Raises ProgramError for a case that does not parse, or whose set-up fails."""
    setup, program = case.parts()
    needs_all_calls = options.updating or "call" in case.expect or "backward" in case.expect
    run = run_program(program, options.device, options.plan_only, case.seed, setup, brief=not needs_all_calls)
    if error := run.error:
        if options.plan_only and not case.plan_only and "metadata only" in str(error):
            raise Skipped("it reads values, which planning does not have")
        if error.span and error.span.source is setup.source:
            raise error
    report = CaseReport.of(run, case.name)
    problems = expectations.problems_of(case.expect, run, report, case.path.parent)
    changes = snapshots.changes(case, options, run, report, problems) if options.updating else {}
    return Verdict(report, problems, changes=changes)


def _comparison_problems(case: Case, options: Options, skips: list[str]) -> Iterator[Problem]:
    """A check that cannot be made here leaves its reason in `skips`, and the others are still made."""
    checks: list[tuple[Callable[..., list[Problem]], object]] = [
        *((comparisons.agreement_problems, backend) for backend in case.against),
        (comparisons.kernel_problems, case.kernel),
    ]
    if options.plan_only:
        checks = []
    # A case that only plans is still timed, so that a large benchmark costs nothing in a plain replay.
    if options.enforce_speed and (case.plan_only or not options.plan_only):
        checks.append((comparisons.speed_problems, case.speed))
    for check, subject in checks:
        try:
            yield from check(case, subject, options.device) if subject else ()
        except Skipped as skipped:
            skips.append(str(skipped))
