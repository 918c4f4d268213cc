"""Per-thread switches that change how op calls run."""

import threading
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Any

from opscope.engine.core.device import CPU, Device, as_device


class _Modes(threading.local):
    plan_only = False  # new storage has no data and no kernel runs
    grad_enabled = True
    default_device = CPU
    in_backward = False
    observer: Any = None  # the engine.dispatch.trace.Trace being recorded
    launches: Any = None  # a list, while engine.dispatch.shortcuts watches a call
    substitute: Any = None  # (op, arguments, out) -> result; runs in place of the op's own code


modes = _Modes()


@contextmanager
def switched(**settings: object) -> Iterator[None]:
    """Set modes for the length of a block."""
    before = {name: getattr(modes, name) for name in settings}
    vars(modes).update(settings)
    try:
        yield
    finally:
        vars(modes).update(before)


def forbid_shortcut() -> None:
    """Say that the call in progress does something that repeating its launch alone would leave out."""
    if modes.launches is not None:
        modes.launches.append(None)


def plan_only(enabled: bool = True) -> AbstractContextManager[None]:
    """Make tensors of metadata alone: calls are checked and planned, and touch no data."""
    return switched(plan_only=enabled)


def default_device(device: Device | str) -> AbstractContextManager[None]:
    """Put the tensors of factories that name no device on `device`."""
    return switched(default_device=as_device(device))
