"""`triton.language`, bound to the interpreter for the rest of the process.

Triton's interpreter binds it anew for each call, which is slow, and misses aliases such as `exp = tl.exp`.
"""

import operator
from collections.abc import Callable
from functools import wraps
from inspect import Signature, isfunction
from typing import Any

import triton.language as tl
from triton.language import core
from triton.language.extra import cuda, libdevice
from triton.language.semantic import TritonSemantic
from triton.runtime import interpreter

from opscope.workbench.diagnose.triton import folding, rewriting
from opscope.workbench.diagnose.triton.builder import Builder, numpy_dtype

BUILDER = Builder()
SEMANTIC = TritonSemantic(BUILDER)

_REFLECTED = ("mod", "and", "or", "xor", "lshift", "rshift")


def install() -> None:
    interpreter._get_np_dtype = numpy_dtype
    core.dtype.to_ir = lambda kind, builder: kind
    for owner in (tl, core, tl.math, tl.tensor, core.tensor_descriptor_base, cuda.libdevice):
        for name, member in list(vars(owner).items()):
            if isfunction(member) and "_semantic" in getattr(member, "signature", Signature()).parameters:
                setattr(owner, name, _bound(member))
    for name in vars(libdevice).keys() & vars(cuda.libdevice).keys():
        if not name.startswith("_"):
            setattr(libdevice, name, getattr(cuda.libdevice, name))
    libdevice.fast_tanhf = cuda.libdevice.tanh
    cuda.gdc_wait = cuda.gdc_launch_dependents = rewriting.nothing
    for name, function in _OURS.items():
        for owner in (tl, core, tl.tensor):
            if hasattr(owner, name):
                setattr(owner, name, function)
    tl.tensor.T = property(lambda tensor: SEMANTIC.permute(tensor, (1, 0)))
    _loosen_constants()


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
