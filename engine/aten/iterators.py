"""One of ATen's iterators, and what it is for. An observed one has the same form as a predicted one."""

from dataclasses import dataclass

from opscope.engine.dispatch.trace import Purpose, Source
from opscope.engine.iterator.plan import Plan, Stage

COPY_OP, FILL_OP = "copy_", "fill_"


@dataclass(frozen=True)
class AtenIterator:
    stages: tuple[Stage, ...]
    inside: tuple[str, ...] = ()  # the inner ops that led to it, outermost first
    count: int = 1  # how often the call builds its like
    purpose: Purpose = "loop"

    @property
    def source(self) -> Source:
        return "predicted"

    @property
    def plan(self) -> Plan | None:
        return self.stages[-1].plan if self.stages and self.stages[-1].outcome != "refused" else None


def purpose_of(inside: tuple[str, ...], plan: Plan, *, has_temporary: bool) -> Purpose:
    """`has_temporary`: it writes a tensor that is gone after the call, or reads the whole of one."""
    if inside[-1:] == (FILL_OP,):
        return "fill"
    if inside[-1:] != (COPY_OP,) or not has_temporary:
        return "loop"
    return "copy" if len({operand.dtype for operand in plan.operands}) == 1 else "cast"
