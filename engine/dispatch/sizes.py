"""Sizes that depend on data, such as the count of elements that a mask picks."""

from opscope.engine.core.device import CPU
from opscope.engine.core.modes import modes
from opscope.engine.core.tensor import Tensor
from opscope.engine.dispatch.trace import OpCall, note

TITLE = "size depends on data"


def measured(count: Tensor, what: str, assumed: int) -> int:
    """The value of a 0-dim tensor, which is `what`. Planning has no values, and goes on with `assumed`."""
    wait = "" if count.device is CPU else "; the host waits for the GPU to learn it"
    if modes.plan_only:
        note(
            TITLE,
            f"{what} is known only from the values, so this plan assumes {assumed:,}{wait}",
            skipped=True,
        )
        return assumed
    size = count.item()
    note(TITLE, f"{what} is {size:,}{wait}")
    return size


def assumes_a_size(call: OpCall) -> bool:
    return any(step.title == TITLE and step.skipped for step in call.steps)
