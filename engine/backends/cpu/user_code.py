"""A user's Python scalar function inside a kernel. All of numba is open to it."""

import ctypes
from collections.abc import Callable
from functools import cache
from typing import Any

from numba import types

from opscope.engine.backends.cpu.numba_adapter import I64, Global, Site, UserFunction
from opscope.engine.backends.jobs import Launch
from opscope.engine.backends.numba_errors import cause_of
from opscope.engine.backends.printer import UserFunctions
from opscope.engine.core.errors import OpError

Function = Callable[..., Any]


def as_global(function: Function) -> Global:
    def build(site: Site, *args: Any) -> Any:
        raised, result = _compiled(function, tuple(site.types)).call(site, args)
        with site.builder.if_then(raised, likely=False):
            flag = site.builder.inttoptr(I64(ctypes.addressof(_raised(function))), I64.as_pointer())
            site.builder.store(I64(1), flag)
        return result

    return Global(
        f"{_name(function)} at {id(function):#x}", lambda *args: _compiled(function, args).result, build
    )


def checked(launch: Launch, functions: UserFunctions) -> Launch:
    """The launch, made to report an exception in one of the functions."""
    flags = [(function, _raised(function)) for _, function in functions]

    def run(*args: object) -> None:
        launch(*args)
        for function, flag in flags:
            if flag.value:
                flag.value = 0
                raise OpError("argument", f"`{_name(function)}` raised an exception for one of the elements")

    return run


def _name(function: Function) -> str:
    return getattr(function, "__name__", type(function).__name__)


@cache
def _raised(function: Function) -> ctypes.c_int64:
    return ctypes.c_int64()


@cache
def _compiled(function: Function, args: tuple[Any, ...]) -> UserFunction:
    call = f"`{_name(function)}({', '.join(map(str, args))})`"
    try:
        compiled = UserFunction(function, args)
    except Exception as error:  # numba raises many kinds, such as TypeError for a wrong count of arguments
        raise OpError("unsupported", f"numba cannot compile {call}: {cause_of(error)}") from None
    if not isinstance(compiled.result, types.Integer | types.Float | types.Boolean):
        raise OpError("unsupported", f"{call} must return one real number, not {compiled.result}")
    return compiled
