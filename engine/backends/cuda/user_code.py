"""A user's Python scalar function inside a CUDA kernel."""

import dis
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from opscope.engine.backends.cuda.program import Kernel
from opscope.engine.backends.numba_errors import cause_of
from opscope.engine.core.errors import OpError


def plain_functions(kernel: Kernel) -> dict[str, Callable[..., Any]]:
    """The user's functions by their names in the source, without any numba decorator."""
    functions = {name: getattr(function, "py_func", function) for name, function in kernel.user_functions}
    for function in functions.values():
        steps = dis.get_instructions(function) if hasattr(function, "__code__") else ()
        if any(step.opname == "RAISE_VARARGS" for step in steps):
            # On a GPU the thread would just stop, and leave its elements unwritten.
            raise OpError(
                "unsupported",
                f"`{function.__name__}` has a raise or assert, which a CUDA kernel cannot report",
            )
    return functions


@contextmanager
def blamed_for_errors(kernel: Kernel) -> Iterator[None]:
    """Report numba's refusal of a kernel that calls a user's function. Any other kernel must compile."""
    try:
        yield
    except Exception as error:  # numba raises many kinds
        if not kernel.user_functions or isinstance(error, OpError):
            raise
        names = ", ".join(
            f"`{getattr(function, '__name__', name)}`" for name, function in kernel.user_functions
        )
        raise OpError("unsupported", f"numba cannot compile {names} for CUDA: {cause_of(error)}") from None
