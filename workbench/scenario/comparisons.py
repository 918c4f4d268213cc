"""The checks of a case that run it again elsewhere: on other backends, under a timer, or on a user's kernel.

Each is called only with data, and only after the engine has run the case. `case.program()` is the set-up and
the case as one program. Raise `Skipped` where something that the check needs is not installed.
"""

from engine.core.errors import OpError
from workbench.scenario.case import Case, Kernel, Problem, SpeedBudget


class Skipped(Exception):
    """The case cannot be judged here. The message says why."""


def agreement_problems(case: Case, backend: str, device: str) -> list[Problem]:
    """How the engine on `device` disagrees with one of the backends of `against`."""
    raise OpError("unsupported", "this build cannot compare backends")


def speed_problems(case: Case, budget: SpeedBudget, device: str) -> list[Problem]:
    """How the last statement misses its speed budget. No other case runs meanwhile."""
    raise OpError("unsupported", "this build cannot time cases")


def kernel_problems(case: Case, kernel: Kernel, device: str) -> list[Problem]:
    """What the user's kernel gets wrong when it stands in for its op. The user has allowed loading it."""
    raise OpError("unsupported", "this build cannot run kernels")
