"""Running one case in this process, and deciding its status."""

import time
from collections.abc import Callable, Iterator
from functools import partial

from opscope.engine.core.device import CUDA, META
from opscope.engine.core.errors import REJECTIONS, OpError
from opscope.engine.core.tensor import Tensor
from opscope.engine.cuda import is_available as has_gpu
from opscope.workbench.compare.conversions import MissingBackend
from opscope.workbench.language import ProgramError, Run, run_program
from opscope.workbench.language.engine_backend import describe_fault
from opscope.workbench.report import CaseReport, Json, status_of
from opscope.workbench.scenario import comparisons, expectations, pinning
from opscope.workbench.scenario.case import Case, Mark, Options, Problem, Verdict
from opscope.workbench.scenario.comparisons import Skipped
from opscope.workbench.scenario.document import Key
from opscope.workbench.scenario.values import is_all_nan, is_too_wide

_TORCH_DEVICE = "torch-device"  # its key in a table of marks


def judge(case: Case, options: Options) -> Verdict:
    started = time.perf_counter()
    options = options._replace(
        device=case.device or options.device, plan_only=case.plan_only or options.plan_only
    )
    try:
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
    if options.torch_device:  # a mark for all devices speaks of the engine
        reason = case.xfail.get(_TORCH_DEVICE, "") if isinstance(case.xfail, dict) else ""
    else:
        reason = _reason(case.xfail, case.device or options.device, "known to fail")
    report = verdict.report
    if not reason or report.status == "skipped" or verdict.is_malformed:
        return verdict
    verdict.reason, verdict.changes, verdict.cautions = reason, {}, []
    if report.status != "passed":
        report.status = "xfailed"
    elif options.plan_only and not case.plan_only:
        report.status, verdict.reason = "skipped", f"a known failure that planning does not show: {reason}"
    else:
        report.status = "failed"
        verdict.problems.append(Problem(("xfail",), f"this known failure passes; remove the mark ({reason})"))
    return verdict


def _reason(mark: Mark, device: str, default: str) -> str:
    if isinstance(mark, dict):
        return mark.get(device, "")
    return default if mark is True else mark or ""


def _check_runnable(case: Case, options: Options) -> None:
    device = _TORCH_DEVICE if options.torch_device else options.device
    if reason := _reason(case.skip, device, "marked as skipped"):
        raise Skipped(reason)
    if options.plan_only or options.torch_device:
        return
    if case.device == CUDA.type and not has_gpu():
        raise Skipped("needs a GPU")
    if case.kernel and not options.run_kernels:
        raise Skipped(f"it runs the code in {case.kernel.path.name}; pass --run-kernels to allow that")


def _observe(case: Case, options: Options) -> Verdict:
    _check_runnable(case, options)
    if options.torch_device:
        from opscope.workbench.scenario.porting import on_torch_device

        return on_torch_device(case, options.torch_device)
    try:
        verdict = _on_the_engine(case, options)
    except ProgramError as error:
        if error.span and error.span.source.origin == "setup":
            raise  # no expectation is about the set-up
        report = CaseReport.of_error(error, case.name)
        verdict = Verdict(report, expectations.problems_of(case.expect, None, report, case.path.parent))
    skips: list[str] = []
    if not (verdict.report.error and verdict.problems):
        verdict.problems += _comparison_problems(case, options, verdict, skips)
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
    run_with = partial(run_program, program, options.device, options.plan_only, case.seed, setup)
    watch = pinning.Poison()
    run = run_with(watch if options.updating else None, brief=not needs_all_calls)
    if options.plan_only and not case.plan_only and run.needs_values:
        raise Skipped("it reads values, which planning does not have")
    if (error := run.error) and error.span and error.span.source is setup.source:
        raise error
    report = CaseReport.of(run, case.name)
    verdict = Verdict(report, expectations.problems_of(case.expect, run, report, case.path.parent))
    if options.updating:
        pinning.propose(case, run, verdict, run_with if watch.found_any else None)
    for key, table, position in expectations.tensor_tables(case.expect, run):
        if "values" in table:
            _remark_on_values((*key, "values"), table, run.tensors[position], case, verdict)
    _remark_on_nan(case, run, verdict)
    return verdict


def _remark_on_values(key: Key, table: Json, tensor: Tensor, case: Case, verdict: Verdict) -> None:
    if tensor.device is META:
        verdict.problems.append(Problem(key, "cannot be checked, since a meta tensor has no values"))
    elif not tensor.storage.has_data:
        verdict.problems += _without_data(key, case, verdict)
    elif not verdict.problems and is_too_wide(tensor, table, case.path.parent):
        verdict.unchecked["values"] = "the tolerance is so wide that zeros would pass too"


def _remark_on_nan(case: Case, run: Run, verdict: Verdict) -> None:
    """NaN that is written out in the case is meant. From a file, a backend or an update, it may not be."""
    why = "a result is NaN throughout, as it would be for many other ops"
    given = [table["values"] for table in (case.expect, *case.expect.get("results", ())) if "values" in table]
    is_unseen = any(str(values).endswith(".npy") for values in given) or (case.against and not given)
    is_pinned = any(key[-1] in ("values", "results") for key in verdict.changes)
    if (is_unseen or is_pinned) and any(map(is_all_nan, run.tensors)):
        if is_pinned:
            verdict.cautions.append(why)
        elif not verdict.problems:
            verdict.unchecked["values"] = why


def _without_data(key: Key, case: Case, verdict: Verdict) -> Iterator[Problem]:
    """A replay that only plans leaves the check to another. A case that only plans can never have it."""
    if case.plan_only:
        yield Problem(key, "cannot be checked, since a `plan_only` case has no data; remove one of the two")
    else:
        verdict.unchecked[str(key[-1])] = "--plan-only has no data"


def _comparison_problems(
    case: Case, options: Options, verdict: Verdict, skips: list[str]
) -> Iterator[Problem]:
    """A check that cannot be made here leaves its reason in `skips`, and the others are still made."""
    checks: list[tuple[str, Callable[..., list[Problem]], object]] = [
        *(("against", comparisons.agreement_problems, backend) for backend in case.against),
        ("kernel", comparisons.kernel_problems, case.kernel),
        ("speed", comparisons.speed_problems, case.speed),
    ]
    error = verdict.report.error
    for key, check, subject in checks:
        if not subject:
            continue
        if error and not (key == "against" and error.kind in REJECTIONS):  # a backend must refuse it too
            verdict.unchecked[key] = "the case ends in an error"
        elif key == "speed" and not options.enforce_speed:
            verdict.unchecked[key] = "pass --enforce-speed to measure it"
        # A case that only plans is still timed, so that a large benchmark costs nothing in a plain replay.
        elif options.plan_only and not (key == "speed" and case.plan_only):
            yield from _without_data((key,), case, verdict)
            if key == "kernel":
                skips.append("its kernel is not run under --plan-only")
        else:
            try:
                yield from check(case, subject, options.device)
            except (Skipped, MissingBackend) as skipped:
                skips.append(str(skipped))
