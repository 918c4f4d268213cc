"""Keeping `fork` out of compiling, loading and BLAS calls.

A child would inherit their locks, held by threads that it does not have. OpenBLAS also stops its threads
before a fork, and a call in progress would wait for them for ever. So a fork first lets such work finish.
"""

import os
import time
from collections.abc import Callable
from functools import wraps
from threading import Lock, get_ident
from typing import ParamSpec, TypeVar

from opscope import _startup

# The hook that is registered last runs first. numba logs, so ours must wait before logging takes its lock.
if not _startup.postpones_ops:  # `explain` never forks
    import logging  # noqa: F401

P = ParamSpec("P")
R = TypeVar("R")

_gate = Lock()
_callers: set[int] = set()


def delaying_fork(function: Callable[P, R]) -> Callable[P, R]:
    """`function`, which any number of threads may run at once, but never across a fork."""

    @wraps(function)
    def call(*args: P.args, **kwargs: P.kwargs) -> R:
        if (caller := get_ident()) in _callers:  # a fork may be waiting for it, with the gate closed
            return function(*args, **kwargs)
        try:
            with _gate:
                _callers.add(caller)
            return function(*args, **kwargs)
        finally:
            _callers.discard(caller)

    return call


def _close_gate() -> None:
    _gate.acquire()
    while _callers - {get_ident()}:
        time.sleep(0.001)


os.register_at_fork(before=_close_gate, after_in_parent=_gate.release, after_in_child=_gate._at_fork_reinit)  # type: ignore[attr-defined]
