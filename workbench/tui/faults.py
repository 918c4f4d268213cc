"""Turning any failure into an error that can be shown, so that none ends the app."""

import os

from opscope.engine.core.errors import OpError
from opscope.workbench.language.engine_backend import describe_fault


def as_error(failure: Exception) -> OpError:
    if isinstance(failure, OpError):
        return failure
    if isinstance(failure, MemoryError):
        return OpError("limit", "out of memory")
    if os.environ.get("OPSCOPE_TRACEBACK"):
        raise failure
    return OpError("internal", describe_fault(failure))
