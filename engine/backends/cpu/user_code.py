"""A user's Python scalar function inside a kernel. All of numba is open to it."""

import ctypes
from collections.abc import Callable, Iterable
from functools import cache
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import compiler
from numba.core.registry import cpu_target

from opscope.engine.backends.cpu.intrinsics import I64, Global, Site
from opscope.engine.backends.jobs import Launch
from opscope.engine.backends.numba_errors import cause_of
from opscope.engine.core.errors import OpError

Function = Callable[..., Any]


def as_global(function: Function) -> Global:
    def typing(*args: Any) -> Any:
        return _compiled(function, args).signature.return_type

    def build(site: Site, *args: Any) -> Any:
        builder, compiled = site.builder, _compiled(function, tuple(site.types))
        status, result = site.context.call_conv.call_function(
            builder, _callee(site, compiled), site.result, site.types, args
        )
        with builder.if_then(status.is_error, likely=False):
            builder.store(
                I64(1), builder.inttoptr(I64(ctypes.addressof(_raised(function))), I64.as_pointer())
            )
        return result

    return Global(f"{_name(function)} at {id(function):#x}", typing, build)


def checked(launch: Launch, functions: Iterable[Function]) -> Launch:
    """The launch, made to report an exception in one of the functions."""
    flags = [(function, _raised(function)) for function in functions]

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
def _compiled(function: Function, args: tuple[Any, ...]) -> Any:
    flags = compiler.Flags()
    flags.nrt = flags.no_cpython_wrapper = flags.no_cfunc_wrapper = True
    flags.error_model = "numpy"
    contexts = cpu_target.typing_context, cpu_target.target_context
    call = f"`{_name(function)}({', '.join(map(str, args))})`"
    try:
        compiled = compiler.compile_extra(
            *contexts, getattr(function, "py_func", function), args, None, flags, {}
        )
    except Exception as error:  # numba raises many kinds, such as TypeError for a wrong count of arguments
        raise OpError("unsupported", f"numba cannot compile {call}: {cause_of(error)}") from None
    result = compiled.signature.return_type
    if not isinstance(result, types.Integer | types.Float | types.Boolean):
        raise OpError("unsupported", f"{call} must return one real number, not {result}")
    return compiled


def _callee(site: Site, compiled: Any) -> Any:
    """Link the function in, for LLVM to inline and vectorise, unless it needs numba's own linker."""
    description, library = compiled.fndesc, compiled.library
    if not any("unresolved" in value.name for value in library._get_module_for_linking().global_variables):
        site.context.add_linking_libs([library])
        return site.context.declare_function(site.builder.module, description)
    signature = site.context.call_conv.get_function_type(description.restype, description.argtypes)
    address = library.get_pointer_to_function(description.llvm_func_name)
    return site.builder.inttoptr(I64(address), ir.PointerType(signature))
