"""Every patch of numba-cuda, and every use of its internals. Importing this fails if NVVM does not load."""

import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import SimpleNamespace
from typing import Any

import numpy
from numba.cuda import compiler, dispatcher, types
from numba.cuda.core.compiler_lock import global_compiler_lock
from numba.cuda.cudadrv import nvvm

vars(numpy).setdefault("row_stack", numpy.vstack)  # numba-cuda compiles with this, which NumPy 2.5 dropped
nvvm.NVVM()


@contextmanager
def compiling_for(capability: tuple[int, int]) -> Iterator[None]:
    """numba-cuda asks the current GPU what to compile a device function for, so stand in for one."""
    with global_compiler_lock:
        real = dispatcher.get_current_device
        dispatcher.get_current_device = lambda: SimpleNamespace(compute_capability=capability)
        try:
            yield
        finally:
            dispatcher.get_current_device = real


def ptx(kernel: Callable[..., None], parameters: Any, capability: tuple[int, int], max_threads: int) -> str:
    """As compile_ptx, but with no contraction of a * b + c, so that the CPU and simulator round alike."""
    options = {"opt": 3, "fma": False}
    result = compiler.compile_cuda(kernel, types.void, parameters, nvvm_options=options, cc=capability)
    symbol = result.fndesc.llvm_func_name
    function = result.library.get_function(symbol)
    compiler.kernel_fixup(function, debug=False)
    nvvm.set_launch_bounds(function, max_threads)
    (text,) = result.library.get_asm_strs(cc=capability)
    # numba declares an unused variable for each function's Python environment.
    return re.sub(r".*NumbaEnv.*\n", "", text).replace(symbol, kernel.__name__)
