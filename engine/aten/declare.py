"""Saying what ATen does for an op. A test holds every plan to the iterators that PyTorch is seen to build."""

from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

from opscope.engine.dispatch.op import Op
from opscope.engine.dispatch.trace import OpCall
from opscope.engine.dispatch.traits import Trait

Function = TypeVar("Function", bound=Callable[..., Any])


class Declaration(NamedTuple):
    function: Callable[..., Any] | None  # None if the op's own `run` takes ATen's steps
    holds_on_gpu: bool


class Unknown(Exception):
    """Raised by a plan for the calls that it does not cover. Its message says which those are."""


DECLARED: dict[str, Declaration] = {}
LENIENCIES: dict[str, Callable[[OpCall], bool]] = {}
_AS_ENGINE = Declaration(None, holds_on_gpu=True)


def plan(*names: str, gpu: bool = False) -> Callable[[Function], Function]:
    """Declare that for these ops ATen does what the function does, on the CPU and, with `gpu`, there too.

    The function names what it needs: any bound argument, `out` (the tensor to write, or None), `result`
    (the first result, already laid out), `results` and `name`. It gets tensors without data or dim names,
    and may call public ops, which follow their own plans, and the functions of `engine.aten.steps`.
    A copy counts as hidden unless it goes to a result, or to a tensor that the function returns.
    """

    def decorate(function: Function) -> Function:
        _declare(names, Declaration(function, gpu))
        return function

    return decorate


def as_engine(*names: str, gpu: bool = True) -> None:
    """Declare that ATen takes the very steps, and makes the very calls, that these ops' `run` does."""
    _declare(names, Declaration(None, gpu))


def lenient(*names: str) -> Callable[[Function], Function]:
    """Declare a test of whether ATen accepts a call of these ops that the engine has refused."""

    def decorate(function: Function) -> Function:
        LENIENCIES.update(dict.fromkeys(names, function))
        return function

    return decorate


def _declare(names: tuple[str, ...], declaration: Declaration) -> None:
    for name in names:
        assert name not in DECLARED, f"{name} has two plans"
        DECLARED[name] = declaration


def declaration_of(op: Op) -> Declaration | None:
    """Undeclared, a view or a lone pointwise kernel is taken to be ATen's, and nothing else is."""
    if op.has(Trait.USER_CODE):
        return None
    is_plain = op.has(Trait.VIEWS) or (op.pointwise and not op.composite)
    return DECLARED.get(op.name, _AS_ENGINE if is_plain else None)
