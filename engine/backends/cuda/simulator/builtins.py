"""What the names in a kernel's source mean in the simulator.

Data are NumPy scalars, which wrap and round as the GPU does. Indices and addresses are Python ints.
"""

import math
from collections.abc import Callable, Sequence
from fractions import Fraction
from functools import cache
from typing import Any

import numpy as np

from opscope.engine.backends.cuda.program import Kernel, Step
from opscope.engine.backends.cuda.simulator.memory import GlobalMemory
from opscope.engine.backends.cuda.user_code import blamed_for_errors, plain_functions
from opscope.engine.backends.printer import TYPE_NAMES
from opscope.engine.core import dtypes
from opscope.engine.scalar.expression import MATHS


def namespace(kernel: Kernel, memory: GlobalMemory) -> dict[str, Any]:
    """The globals for a kernel's source, but for `cuda` and the user's functions."""
    accesses = {
        each.name: (memory.loader if each.verb == "load" else memory.storer)(each.dtype, each.width)
        for each in kernel.accesses
    }
    return _common_names() | accesses


def user_functions(kernel: Kernel) -> dict[str, Any]:
    """Compiled for the CPU, since in plain Python `math.log(0)` raises where a GPU gives an infinity."""
    if not kernel.user_functions:
        return {}
    import numba

    def compiled(function: Any) -> Callable[..., Any]:
        with blamed_for_errors(kernel):
            jitted = numba.njit(function, error_model="numpy")

        @blamed_for_errors(kernel)
        def call(*args: Any) -> Any:
            return np.float64(result) if isinstance(result := jitted(*args), float) else np.int64(result)

        return call

    return {name: compiled(function) for name, function in plain_functions(kernel).items()}


def arguments(step: Step, addresses: Sequence[int], scalars: Sequence[Any]) -> list[Any]:
    typed = (dtype.numpy.type(scalar) for dtype, scalar in zip(step.kernel.scalars, scalars, strict=False))
    return [*step.addresses(addresses), *typed, *step.geometry]


def _maths(name: str) -> Callable[..., Any]:
    """Computed in float64 and rounded once. The GPU's own result may differ in the last places."""
    function = getattr(math if name in ("erf", "erfc") else np, name)
    return lambda *args: type(args[0])(function(*map(np.float64, args)))


def _fma(a: Any, b: Any, c: Any) -> Any:
    if not (math.isfinite(a) and math.isfinite(b)) or a == 0 or b == 0:
        return a * b + c
    if not math.isfinite(c):
        return c
    exact = Fraction(float(a)) * Fraction(float(b)) + Fraction(float(c))
    try:
        rounded = float(exact)
    except OverflowError:
        return type(a)(math.inf if exact > 0 else -math.inf)
    if type(a) is np.float32 and rounded != exact and not np.float64(rounded).view(np.int64) & 1:
        # Rounding to odd first keeps the second rounding, to float32, from erring.
        rounded = math.nextafter(rounded, math.inf if exact > rounded else -math.inf)
    return type(a)(rounded)


def _quotient(a: Any, b: Any) -> Any:
    size = abs(int(a)) // abs(int(b))
    return type(a)(size if (a < 0) == (b < 0) else -size)


def _truncation(kind: Any) -> Callable[[Any], Any]:
    """As the GPU's conversion: it saturates, and NaN gives the lowest value, or 0 from float32 to int32."""
    lowest, highest = int(np.iinfo(kind).min), int(np.iinfo(kind).max)

    def truncate(x: Any) -> Any:
        if x != x:
            return kind(0 if (type(x), kind) == (np.float32, np.int32) else lowest)
        return kind(int(max(lowest, min(highest, float(x)))))

    return truncate


def _index32(n: int) -> int:
    return (n + 2**31) % 2**32 - 2**31


@cache
def _common_names() -> dict[str, Any]:
    numbers = {name: np.dtype("bool" if name == "boolean" else name).type for name in TYPE_NAMES}
    bfloat16 = dtypes.bfloat16.numpy.type
    return {
        **numbers,
        **{name: _maths(name) for name in MATHS},
        **{f"bits_as_{name}": lambda x, kind=kind: x.view(kind) for name, kind in numbers.items()},
        "device": lambda function: function,
        "inf": math.inf,
        "nan": math.nan,
        "index32": _index32,
        "index64": int,
        "min32": min,
        "fast_quotient": lambda n, multiplier, shift: ((n * multiplier >> 32) + n) % 2**32 >> shift,
        "fma": _fma,
        "quotient": _quotient,
        "modulo": lambda a, b: a - _quotient(a, b) * b,
        "where": lambda condition, a, b: a if condition else b,
        "truncate_to_int32": _truncation(np.int32),
        "truncate_to_int64": _truncation(np.int64),
        "from_float16": lambda bits: np.float32(bits.view(np.float16)),
        "to_float16": lambda x: np.float16(x).view(np.uint16),
        "from_bfloat16": lambda bits: (np.uint32(bits) << 16).view(np.float32),
        "to_bfloat16": lambda x: bfloat16(x).view(np.uint16),
    }
