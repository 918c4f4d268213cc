"""The gradients of a backward pass, and how much of them is rounding."""

from contextlib import nullcontext
from functools import partial
from typing import Any

from opscope.engine.core.device import Device
from opscope.engine.core.tensor import Tensor
from opscope.workbench.accuracy.floats import Array, widened
from opscope.workbench.compare.conversions import contents_of
from opscope.workbench.compare.lockstep import operands_of, run_call, run_with
from opscope.workbench.compare.rounding import Disturbing, rounding_bounds
from opscope.workbench.language import Call, Program

Key = tuple[int, int]  # which backward call, and which leaf


class Leaves:
    """The tensors that collect gradients, in the order in which a program first uses them."""

    def __init__(self) -> None:
        self._seen: dict[int, Tensor] = {}
        self._passes = 0

    def notice(self, call: Call) -> None:
        self._seen |= {id(x): x for x in operands_of(call) if x.requires_grad and x.is_leaf}

    def after_backward(self) -> dict[Key, Tensor]:
        self._passes += 1
        return {(self._passes, number): leaf for number, leaf in enumerate(self._seen.values())}


def rounding_of_gradients(program: Program, device: Device, seed: int) -> dict[Key, Array]:
    """How far each gradient moves when every backward call errs by as much as its op may."""
    observe = partial(_gradients, program, device, seed)
    return rounding_bounds(observe(nullcontext), observe)


def _gradients(program: Program, device: Device, seed: int, disturbing: Disturbing) -> dict[Key, Array]:
    leaves, found = Leaves(), {}

    def hook(call: Call) -> Any:
        leaves.notice(call)
        if call.name != "backward":
            return run_call(call)
        with disturbing():
            run_call(call)
        for key, leaf in leaves.after_backward().items():
            if leaf.grad is not None:
                found[key] = widened(contents_of(leaf.grad).values)
        return None

    run_with(program, device, seed, hook)
    return found
