"""A kernel-debugging workbench. This name works in any folder, also beside an `engine.py` of your own."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from opscope import engine

__all__ = ["engine"]


def __getattr__(name: str) -> Any:
    """Each part loads on first use, so that `import opscope` costs nothing."""
    if name == "engine":
        return import_module("opscope.engine")
    raise AttributeError(f"module 'opscope' has no attribute {name!r}")
