"""The functions of CUDA's libdevice, and single PTX instructions, which Triton's interpreter lacks."""

import re
from collections.abc import Callable, Sequence
from functools import cache, reduce
from importlib import import_module
from types import SimpleNamespace
from typing import Any

import numpy as np
from triton.runtime.interpreter import TensorHandle

from opscope.workbench.accuracy.floats import Array
from opscope.workbench.diagnose.triton import runs
from opscope.workbench.diagnose.triton.memory import here

_IN_NUMPY = (
    "abs fabs floor ceil trunc rint sqrt cbrt exp exp2 expm1 log log2 log10 log1p sin cos tan sinh cosh tanh "
    "asin acos atan atan2 asinh acosh atanh pow fmod copysign isnan isinf isfinite signbit"
)
_IN_SCIPY = {
    **{name: name for name in ("erf", "erfc", "erfcx", "erfinv", "erfcinv", "exp10")},
    **{name: name for name in ("j0", "j1", "y0", "y1", "yn")},
    "jn": "jv", "lgamma": "gammaln", "tgamma": "gamma", "normcdf": "ndtr", "normcdfinv": "ndtri",
    "cyl_bessel_i0": "i0", "cyl_bessel_i1": "i1",
}  # fmt: skip


def _special(name: str) -> Callable[..., Array]:
    return lambda *args: getattr(import_module("scipy.special"), name)(*args)


def _norm(*sides: Array) -> Array:
    return reduce(np.hypot, sides)


def _round(x: Array) -> Array:
    return np.where(np.abs(x - np.trunc(x)) == 0.5, x + np.copysign(0.5, x), np.rint(x))


def _first_set_bit(x: Array) -> Array:
    return np.where(x, np.bitwise_count((x ^ (x - 1)).view(f"u{x.itemsize}")), 0)


_FUNCTIONS: dict[str, Callable[..., Array]] = {
    **{name: getattr(np, name) for name in _IN_NUMPY.split()},
    **{name: _special(theirs) for name, theirs in _IN_SCIPY.items()},
    **dict.fromkeys(("hypot", "norm3d", "norm4d"), _norm),
    **dict.fromkeys(("rhypot", "rnorm3d", "rnorm4d"), lambda *sides: 1 / _norm(*sides)),
    **dict.fromkeys(("nearbyint", "llrint"), np.rint),
    **dict.fromkeys(("round", "llround"), _round),
    **dict.fromkeys(("ldexp", "scalbn"), np.ldexp),
    **dict.fromkeys(("popc", "popcll"), lambda x: np.bitwise_count(x.view(f"u{x.itemsize}"))),
    **dict.fromkeys(("ffs", "ffsll"), _first_set_bit),
    **dict.fromkeys(("div", "divide"), np.divide),
    "add": np.add, "sub": np.subtract, "mul": np.multiply, "rcp": np.reciprocal, "llabs": np.abs,
    "finite": np.isfinite, "powi": np.pow, "ex2": np.exp2, "lg2": np.log2, "mov": np.copy,
    "rsqrt": lambda x: 1 / np.sqrt(x),
    "rcbrt": lambda x: 1 / np.cbrt(x),
    "fma": lambda x, y, z: x * y + z,
    "fdim": lambda x, y: np.maximum(x - y, 0),
    "saturate": lambda x: np.fmin(np.fmax(x, 0), 1),
    "sinpi": lambda x: np.sin(np.pi * np.fmod(x, 2)),
    "cospi": lambda x: np.cos(np.pi * np.fmod(x, 2)),
    "remainder": lambda x, y: x - y * np.rint(x / y),
}  # fmt: skip
_TO_INTEGER = {"rn": np.rint, "rz": np.trunc, "rd": np.floor, "ru": np.ceil}
_FUNCTIONS |= {
    f"{source}2{target}_{mode}": function
    for source in ("float", "double")
    for target in ("int", "uint", "ll", "ull")
    for mode, function in _TO_INTEGER.items()
}
_INSTRUCTION = re.compile(
    r"[\s{]*(\w+)(?:\.(?:approx|ftz|rn|full))*\.[fb]32\s+\$0((?:\s*,\s*\$\d)+)\s*;?[\s}]*"
)


@cache
def name_of(symbol: str) -> str:
    """`__nv_fast_expf` is `exp`, and `__nv_fdiv_rn` is `div`."""
    name = symbol.removeprefix("__nv_").removeprefix("fast_")
    bare = name.removesuffix("_rn")
    guesses = (name, bare, re.sub("[fd]$", "", bare), re.sub("^[fd]", "", bare), re.sub("^f|f$", "", bare))
    return next((guess for guess in guesses if guess in _FUNCTIONS), name)


def call(function: str, args: Sequence[Any], kind: Any, dtype: Any) -> Any:
    """It is worked out in float64, and rounded once."""
    if "_as_" in function:
        return TensorHandle(args[0].data.view(dtype), kind)
    if function == "nextafter":
        return TensorHandle(np.nextafter(args[0].data, args[1].data), kind)
    if function not in _FUNCTIONS:
        runs.current.give_up(f"the interpreter lacks libdevice's {function}, at {here()}")
    wide = [x.data.astype(np.float64) if x.dtype.scalar.is_floating() else x.data for x in args]
    return TensorHandle(_FUNCTIONS[function](*wide).astype(dtype), kind)


def assemble(text: str, args: Sequence[Any], kind: Any, dtype: Any) -> Any:
    """One float32 instruction, such as `tanh.approx.f32 $0, $1;`."""
    found = _INSTRUCTION.fullmatch(text)
    if not found or found[1] not in _FUNCTIONS or any(x.data.dtype != dtype for x in args):
        runs.current.give_up(f"the interpreter cannot run the assembly at {here()}")
    result = call(found[1], [args[int(n) - 1] for n in re.findall(r"\d", found[2])], kind, dtype)
    return SimpleNamespace(get_result=lambda _: result)
