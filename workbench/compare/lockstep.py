"""Running a program on the engine with a job of ours around each call."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

from opscope.engine.core import dtypes
from opscope.engine.core.device import Device
from opscope.engine.core.errors import OpError
from opscope.engine.core.lazy import np
from opscope.engine.core.tensor import Tensor
from opscope.engine.dispatch.calls import tensors_in
from opscope.engine.dispatch.traits import Trait
from opscope.workbench.compare.conversions import map_tensors, overwrite
from opscope.workbench.language import Call, Hook, Program, Run, run_program

Progress = Callable[[str], None]

_FILLER = 0x5A  # as bytes of any dtype, a finite number that no op is likely to produce


def no_progress(message: str) -> None:
    pass


class _Interruption(BaseException):
    """Carries an exception past the interpreter, which would blame it on the program."""


def run_with(program: Program, device: Device | str, seed: int, hook: Hook) -> Run:
    """As `run_program`. An exception other than an OpError that `hook` raises comes out as it is."""

    def guarded(call: Call) -> Any:
        try:
            return hook(call)
        except (OpError, MemoryError):
            raise
        except Exception as error:
            raise _Interruption(error) from None

    try:
        return run_program(program, device, seed=seed, hook=guarded)
    except _Interruption as interruption:
        raise interruption.args[0] from None


def run_call(call: Call) -> Any:
    """The call's result. Every failure is an OpError, and `empty` holds the same bytes in every run."""
    try:
        result = call.run()
    except (OpError, MemoryError):
        raise
    except Exception as error:
        raise OpError(*call.backend.describe_error(error)) from error
    if isinstance(result, Tensor) and call.has(Trait.UNINITIALISED) and result.storage.has_data:
        filler = 1 if result.dtype is dtypes.bool_ else _FILLER
        overwrite(result, np.full(result.storage.nbytes, filler, np.uint8))
    return result


def is_drawn(call: Call) -> bool:
    """Whether the call's values are random or undefined, so that no two backends agree on them."""
    return call.has(Trait.RANDOM, Trait.UNINITIALISED)


def is_view(call: Call) -> bool:
    return call.name in ("getitem", "detach", "data", "grad") or call.has(Trait.VIEWS)


def operands_of(call: Call) -> list[Tensor]:
    """The engine tensors that a call is given, each once."""
    return list({id(x): x for x in tensors_in((*call.args, *call.kwargs.values()))}.values())


def with_tensors(call: Call, swap: Callable[[Any], Any]) -> Call:
    return replace(call, args=map_tensors(call.args, swap), kwargs=map_tensors(call.kwargs, swap))
