"""The dispatcher's layers above a mode. PyTorch turns them off in it, but an op's inner calls need some."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import cache, reduce
from operator import or_
from typing import Any

from opscope.workbench.trace.describing import Schema

_LAZY_VALUES = ("Conjugate", "Negative", "ZeroTensor")
_ONCE_A_CALL = "PythonTLSSnapshot ADInplaceOrView AutocastCPU AutocastCUDA AutocastMPS AutocastXPU"
_AS_IT_IS = nullcontext()


def lazy_value_keys(torch: Any) -> list[Any]:
    """Without them, `x.conj() * y` within a kernel gives `x * y`."""
    return [getattr(torch._C.DispatchKey, name) for name in _LAZY_VALUES]


def as_called(torch: Any, schema: Schema) -> AbstractContextManager[None]:
    """The inner calls of a composite or foreach op are autocast, and count versions, as in a plain run."""
    if not (schema.is_composite or schema.is_foreach):
        return _AS_IT_IS
    torch.autocast_increment_nesting()  # the one sign of autocast that the mode leaves
    is_needed = torch.autocast_decrement_nesting() or schema.written
    return _restored(torch._C, schema.func) if is_needed else _AS_IT_IS


@contextmanager
def _restored(c: Any, func: Any) -> Iterator[None]:
    included, excluded = c._dispatch_tls_local_include_set(), c._dispatch_tls_local_exclude_set()
    with c._RestorePythonTLSSnapshot():
        wanted = _passed_through(c, func) - c._dispatch_tls_local_exclude_set()
        with c._ForceDispatchKeyGuard(included, excluded - wanted):
            yield


@cache
def _passed_through(c: Any, func: Any) -> Any:
    """A layer that has a kernel for the op has done its work already."""
    keys = [getattr(c.DispatchKey, name) for name in _ONCE_A_CALL.split()]
    passed = [x for x in keys if not c._dispatch_has_kernel_for_dispatch_key(func.name(), x)]
    return reduce(or_, map(c.DispatchKeySet, passed))
