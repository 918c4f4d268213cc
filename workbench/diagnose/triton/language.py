"""`triton.language`, bound to the interpreter for the rest of the process.

Triton's interpreter binds it anew for each call, which is slow, and misses aliases such as `exp = tl.exp`.
"""

import operator
from collections.abc import Callable
from functools import wraps
from inspect import isfunction, signature
from typing import Any

import triton.language as tl
from triton.language import core
from triton.language.extra import cuda, libdevice
from triton.runtime import interpreter

from opscope.workbench.diagnose.triton import folding, rewriting, shortcuts
from opscope.workbench.diagnose.triton.builder import Builder, numpy_dtype

BUILDER = Builder()
SEMANTIC = shortcuts.Semantic(BUILDER)

_REFLECTED = ("mod", "and", "or", "xor", "lshift", "rshift")
_successors: dict[int, tuple[Any, Any]] = {}  # by the identity of what was replaced, which is kept alive


def install() -> None:
    interpreter._get_np_dtype = numpy_dtype
    core.dtype.to_ir = lambda kind, builder: kind
    classes = {x for x in vars(core).values() if isinstance(x, type) and issubclass(x, core.base_value)}
    for owner in (tl, core, tl.math, cuda.libdevice, *classes):
        for name, member in list(vars(owner).items()):
            is_in_language = owner in classes or core.is_builtin(member)
            if isfunction(member) and is_in_language and "_semantic" in signature(member).parameters:
                _replace(owner, name, _bound(member))
    for name in vars(libdevice).keys() & vars(cuda.libdevice).keys():
        if isfunction(getattr(libdevice, name)):
            _replace(libdevice, name, getattr(cuda.libdevice, name))
    _replace(libdevice, "fast_tanhf", cuda.libdevice.tanh)
    for name, function in _OURS.items():
        for owner in (tl, core, tl.tensor, cuda):
            if hasattr(owner, name):
                _replace(owner, name, function)
    tl.tensor.T = property(lambda tensor: SEMANTIC.permute(tensor, (1, 0)))
    _loosen_constants()
    shortcuts.remember_types()


def _replace(owner: Any, name: str, successor: Any) -> None:
    original = getattr(owner, name)
    if original is not successor:
        _successors[id(original)] = original, successor
    setattr(owner, name, successor)


def rebind_aliases(function: Any) -> None:
    """A kernel that was imported before `install` may know a function by a name of its own."""
    for name in function.__code__.co_names:
        while id(function.__globals__.get(name)) in _successors:
            function.__globals__[name] = _successors[id(function.__globals__[name])][1]


def _bound(builtin: Callable[..., Any]) -> Callable[..., Any]:
    @wraps(builtin)
    def call(*args: Any, _semantic: Any = None, **kwargs: Any) -> Any:
        return builtin(*args, _semantic=SEMANTIC, **kwargs)

    return call


def _static_assert(cond: Any, msg: Any = "", **_: Any) -> None:
    if not rewriting.truth(cond):
        raise AssertionError(rewriting.plain(msg) or "a tl.static_assert does not hold")


def _hint(input: Any, values: Any, **_: Any) -> Any:
    return input


_OURS = {
    "reduce": folding.reduce,
    "associative_scan": folding.associative_scan,
    "map_elementwise": folding.map_elementwise,
    "range": rewriting.counting,
    "static_range": rewriting.unrolled,
    "static_assert": _static_assert,
    **dict.fromkeys(("static_print", "device_print", "device_assert"), rewriting.nothing),
    **dict.fromkeys(("gdc_wait", "gdc_launch_dependents"), rewriting.nothing),
    **dict.fromkeys(("multiple_of", "max_contiguous", "max_constancy"), _hint),
}


def _loosen_constants() -> None:
    """The compiler unwraps a `tl.constexpr` before it meets anything else. Here it must cope by itself."""

    def new(kind: type, value: Any = None) -> Any:
        return value if isinstance(value, tl.tensor) else object.__new__(kind)

    def attribute(constant: Any, name: str) -> Any:
        if name.startswith("_") or name == "value":
            raise AttributeError(name)
        return getattr(constant.value, name)

    def reflected(function: Any) -> Any:
        return lambda constant, other: tl.constexpr(function(other, constant.value))

    tl.constexpr.__new__, tl.constexpr.__getattr__ = staticmethod(new), attribute
    tl.constexpr.__float__ = lambda constant: float(constant.value)
    tl.constexpr.__len__ = lambda constant: len(constant.value)
    for name in _REFLECTED:
        setattr(tl.constexpr, f"__r{name}__", reflected(getattr(operator, f"__{name}__")))
