"""The gradients of a backward pass, and how much of them is rounding."""

from typing import Any

from opscope.engine.core.device import Device
from opscope.engine.core.lazy import np
from opscope.engine.core.tensor import Tensor
from opscope.engine.dispatch.calls import Out, substituting, tensors_in
from opscope.engine.dispatch.op import Op
from opscope.engine.dispatch.traits import Trait
from opscope.workbench.accuracy.evaluation import evaluate
from opscope.workbench.accuracy.floats import Array, rounded, ulp, widened
from opscope.workbench.accuracy.model import allowed_error
from opscope.workbench.compare.conversions import contents_of, overwrite
from opscope.workbench.compare.lockstep import operands_of, run_call, run_with
from opscope.workbench.language import Call, Program

_DISTURBED_RUNS = 4
_MARGIN = 3  # a few runs do not find the worst case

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
    """How far each gradient moves when every backward call errs by as much as its op may.

    A gradient comes from many calls whose terms can cancel, so its own size does not tell.
    """
    plain = _gradients(program, device, seed, None)
    random = np.random.default_rng(0)
    moves: dict[Key, Array] = dict.fromkeys(plain, 0.0)
    for _ in range(_DISTURBED_RUNS):
        disturbed = _gradients(program, device, seed, lambda *call: _disturbed(random, *call))
        with np.errstate(all="ignore"):
            moves = {key: np.fmax(moves[key], np.abs(disturbed.get(key, x) - x)) for key, x in plain.items()}
    return {key: _MARGIN * np.nan_to_num(move, posinf=0) for key, move in moves.items()}


def _gradients(program: Program, device: Device, seed: int, substitute: Any) -> dict[Key, Array]:
    leaves, found = Leaves(), {}

    def hook(call: Call) -> Any:
        leaves.notice(call)
        if call.name != "backward":
            return run_call(call)
        with substituting(substitute):
            run_call(call)
        for key, leaf in leaves.after_backward().items():
            if leaf.grad is not None:
                found[key] = widened(contents_of(leaf.grad).values)
        return None

    run_with(program, device, seed, hook)
    return found


def _disturbed(random: Any, op: Op, arguments: dict[str, Any], out: Out) -> Any:
    rounds = op.reference is not None and not op.has(Trait.VIEWS, Trait.COPIES, Trait.CREATES)
    with substituting(None):
        errors = allowed_error(evaluate(op, arguments, out), strict=False) if rounds else ()
        result = op.run(**arguments) if out is None else op.run(**arguments, out=out)
    given = {id(tensor.storage) for tensor in tensors_in(arguments.values())}
    for tensor, error in zip(tensors_in([result]), errors, strict=False):
        if tensor.dtype.is_inexact and (out is not None or id(tensor.storage) not in given):
            contents = contents_of(tensor)
            memory, values = contents.memory.copy(), widened(contents.values)
            move = np.maximum(error, ulp(values, tensor.dtype)) * random.choice((-1, 1), values.shape)
            contents.over(memory)[...] = rounded(values + np.where(values == 0, 0, move), tensor.dtype)
            overwrite(tensor, memory)
    return result
