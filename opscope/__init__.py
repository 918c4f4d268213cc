"""A kernel-debugging workbench. This name works in any folder, also beside an `engine.py` of your own."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from os import PathLike

    from opscope import engine
    from opscope.workbench.live_check import check
    from opscope.workbench.live_explain import explain
    from opscope.workbench.region import Region

__all__ = ["check", "engine", "explain", "interpret_triton", "trace"]


def trace(
    file: "str | PathLike[str] | None" = None,
    *,
    values: bool = False,
    numerics: bool = False,
    against: str | None = None,
) -> "Region":
    """Watch the PyTorch calls of a `with` block. `file` keeps them, and `values` their tensors too.

    `numerics` finds where a NaN began. `against="engine"` makes each call on the engine too.
    """
    from opscope.workbench.region import Region

    return Region(file, values=values, numerics=numerics, against=against)


def interpret_triton(*, config: int = 0, backwards: bool = False, meta: bool = False) -> None:
    """Run this process's Triton kernels on the CPU from now on, as `check` does.

    A stray access, a racing store or an int32 wrap raises AssertionError. `config` picks each autotuner's nth
    config, `backwards` runs the last program first, and `meta` makes tensors for "cuda" on the meta device.
    """
    from opscope.workbench.diagnose.triton.hooks import interpret_strictly

    interpret_strictly(config=config, backwards=backwards, meta=meta)


def __getattr__(name: str) -> Any:
    """Each part loads on first use, so that `import opscope` costs nothing."""
    if name == "engine":
        return import_module("opscope.engine")
    if name in ("check", "explain"):
        return getattr(import_module(f"opscope.workbench.live_{name}"), name)
    raise AttributeError(f"module 'opscope' has no attribute {name!r}")
