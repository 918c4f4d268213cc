"""A kernel as optimised LLVM code, as assembly, or as object code."""

from types import FunctionType
from typing import Any

import llvmlite.binding as llvm

from opscope.engine.backends.cpu import intrinsics, machine, numba_adapter, rare_lanes, user_code
from opscope.engine.backends.cpu.language import Generated, Kernel
from opscope.engine.core.collector import collector_paused


def object_code(kernel: Kernel) -> tuple[bytes, list[str]]:
    """The code, and the names that it declares but does not define."""
    module = optimised(kernel)
    imports = [value.name for value in (*module.functions, *module.global_variables) if value.is_declaration]
    return machine.target_machine().emit_object(module), imports


def assembly(kernel: Kernel) -> str:
    return machine.target_machine().emit_assembly(optimised(kernel))


def optimised(kernel: Kernel) -> Any:
    with collector_paused():  # numba makes so many short-lived objects that collecting them is slow
        module = numba_adapter.lowered(_with_intrinsics(kernel), machine.ENTRY)
    tuning = llvm.create_pipeline_tuning_options(speed_level=2)
    tuning.loop_vectorization = tuning.slp_vectorization = True
    builder = llvm.create_pass_builder(machine.target_machine(), tuning)
    _run(builder.getModulePassManager(), module, builder)
    if rare_lanes.are_in(module):
        _run(rare_lanes.inlining(module), module, llvm.create_pass_builder(machine.target_machine(), tuning))
    return module


def _run(passes: Any, module: Any, builder: Any) -> None:
    passes.run(module, builder)
    # llvmlite's own clean-up never reaches this method, and would leak the passes for every kernel.
    llvm.newpassmanagers.NewPassManager._dispose(passes)
    passes.detach()


def _with_intrinsics(kernel: Kernel) -> Any:
    if isinstance(kernel, Generated):
        users = {name: user_code.as_global(function) for name, function in kernel.user_functions}
        defined: dict[str, Any] = {}
        exec(
            compile(kernel.text, "<kernel>", "exec"),
            intrinsics.scope({"__name__": "kernels", **users}),
            defined,
        )
        return defined.popitem()[1]
    function = FunctionType(kernel.__code__, intrinsics.scope(kernel.__globals__))
    function.__annotations__ = kernel.__annotations__
    return function
