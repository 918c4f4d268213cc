"""The checks of a case that run it again elsewhere: on other backends, under a timer, or on a user's kernel.

Each is called only after the engine has run or planned the case. `case.program()` is the set-up and
the case as one program. Both `Skipped` and `MissingBackend` mean that the check cannot be made here.
"""

from opscope.workbench.scenario.case import Case, Kernel, Problem, SpeedBudget


class Skipped(Exception):
    """The case cannot be judged here. The message says why."""


def agreement_problems(case: Case, backend: str, device: str) -> list[Problem]:
    """How the engine on `device` disagrees with one of the backends of `against`."""
    from opscope.workbench.compare.diff import diff_program
    from opscope.workbench.compare.diff_report import ALL_NAN

    comparison = diff_program(case.program(), [backend], device, case.seed).comparisons[0]
    # A case may be about NaN. If it does not say so, its pass gets a remark.
    gaps = [text for text in comparison.not_compared if not text.endswith(ALL_NAN)]
    if gaps and not comparison.divergences:
        raise Skipped(f"not fully compared with {backend}: {gaps[0]}")
    problems = []
    for call in comparison.divergences[:1]:
        first, *others = (mismatch.message for mismatch in call.mismatches)
        worst = [element.describe(backend) for found in call.values for element in found.worst]
        message = f"`{call.span and call.span.text}` differs on {backend}: {first}"
        problems.append(Problem(("against",), message, (*others, *worst)))
    return problems


def speed_problems(case: Case, budget: SpeedBudget, device: str) -> list[Problem]:
    """How the last statement misses its speed budget. No other case runs meanwhile."""
    from opscope.workbench.compare.bench import Bench
    from opscope.workbench.compare.sides import side_named
    from opscope.workbench.compare.timing import BRISK

    rival = side_named(budget.against, device)
    row = Bench(device, effort=BRISK).row(case.name, case.program(), [rival], case.seed)
    if row.errors:
        return [Problem(("speed",), error) for error in row.errors]
    if row.is_busy:
        raise Skipped("the machine is too busy to judge a speed budget")
    row.target, speedup = budget, row.speedup(rival.name)
    assert speedup  # a rival that cannot be timed is among the row's errors
    if row.standing == "met":
        return []
    interval = f"{speedup.low:.2f} to {speedup.high:.2f}"
    measured = f"{speedup.ratio:.2f} times the speed of {rival.name} ({interval})"
    if row.standing == "unclear":
        raise Skipped(f"{measured} neither meets the budget of {budget.ratio:g} nor clearly misses it")
    return [Problem(("speed",), f"{measured}, where the budget is {budget.ratio:g}", tuple(row.notes))]


def kernel_problems(case: Case, kernel: Kernel, device: str) -> list[Problem]:
    """What the user's kernel gets wrong when it stands in for its op. The user has allowed loading it."""
    from importlib.util import find_spec

    from opscope.workbench.diagnose.contract import Contract
    from opscope.workbench.diagnose.report import Request
    from opscope.workbench.diagnose.rerun import rerun

    if kernel.arrays == "torch" and not find_spec("torch"):
        raise Skipped("torch is not installed")
    on_gpu = device == "cuda" and kernel.arrays != "numpy"
    request = Request(f"{kernel.path}:{kernel.function}", kernel.like, kernel.arrays, kernel.reference)
    request = request._replace(device=device if on_gpu else "cpu", timeout=case.timeout or request.timeout)
    contract = Contract(
        may_write=tuple(kernel.may_write), rtol=kernel.rtol, atol=kernel.atol, tf32=kernel.tf32
    )
    request = request._replace(example=kernel.example, grad=kernel.grad, contract=contract)
    faults, gap = rerun(request, case.program(), case.seed)
    if gap and not faults:
        raise Skipped(gap)
    return [
        Problem(
            ("kernel",),
            f"{found.cause} in `{found.operand}`" if found.operand else found.cause,
            (found.evidence,),
        )
        for found in faults
    ]
