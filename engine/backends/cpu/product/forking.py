"""Keeping `fork` out of BLAS calls.

OpenBLAS stops its threads before a fork. A call that another thread has in progress would then wait for
them for ever, and the child would inherit its locks. So a fork first lets such calls finish.
"""

import os
import time
from collections.abc import Callable
from threading import Lock, get_ident

_gate = Lock()
_callers: set[int] = set()


def delaying_fork(function: Callable[..., object]) -> Callable[..., None]:
    """`function`, which any number of threads may run at once, but never across a fork."""

    def call(*arguments: object) -> None:
        try:
            with _gate:
                _callers.add(get_ident())
            function(*arguments)
        finally:
            _callers.discard(get_ident())

    return call


def _close_gate() -> None:
    _gate.acquire()
    while _callers - {get_ident()}:
        time.sleep(0.001)


os.register_at_fork(before=_close_gate, after_in_parent=_gate.release, after_in_child=_gate._at_fork_reinit)  # type: ignore[attr-defined]
