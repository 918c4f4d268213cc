"""What the script's process is told before it starts."""

from dataclasses import dataclass, field
from typing import Literal

from opscope.engine.core.errors import UsageError
from opscope.workbench.trace.numerics.records import Recompute

TIMER = "__timed_loops__"  # what `%timeit` becomes a loop over


@dataclass(frozen=True)
class Inspections:
    """What is to be done with each call's values."""

    numerics: Recompute | None = None
    saves_case: bool = False
    against_engine: bool = False


def is_against_engine(against: object) -> bool:
    if against not in (None, "engine"):
        raise UsageError(f"a trace can run against `engine` only, not {against!r}")
    return against is not None


@dataclass(frozen=True)
class Launch:
    kind: Literal["file", "module", "text"]
    code: str | None = (
        None  # the Python in pasted text, line for line; None for a file that is Python as it is
    )
    is_session: bool = False  # it had prompts
    supplies_imports: bool = False
    journal: str = ""
    with_values: bool = False
    inspections: Inspections = field(default_factory=Inspections)
