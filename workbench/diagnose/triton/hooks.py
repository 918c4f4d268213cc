"""The child's way in. Nothing changes, and Triton is not loaded, until the user's code imports it."""

import builtins
import sys
from functools import cache
from importlib.util import find_spec
from typing import Any

from opscope.workbench.diagnose.triton import runs
from opscope.workbench.diagnose.triton.sightings import Interpretation

# PyTorch imports Triton for its compiler, which says nothing about the kernel.
_BYSTANDERS = ("torch", "triton", "opscope")
_ASKED = "torch.utils._triton"  # whether there is Triton, by a wrapper that would else not import it


@cache
def interpret_once_imported() -> None:
    real_import = builtins.__import__

    def importing(
        name: str, globals: Any = None, locals: Any = None, fromlist: Any = (), level: int = 0
    ) -> Any:
        module = real_import(name, globals, locals, fromlist, level)
        if not level and (name.partition(".")[0] == "triton" or (name == _ASKED and find_spec("triton"))):
            importer = str((globals or {}).get("__name__")).partition(".")[0]
            if importer not in _BYSTANDERS:
                interpret().clients.add(importer)
        return module

    builtins.__import__ = importing


def interpret_if_in_use() -> None:
    """For a copy of the user's process, in which Triton may have been imported already."""
    for name, module in list(sys.modules.items()) if "triton" in sys.modules else ():
        package, names = name.partition(".")[0], getattr(module, "__dict__", {})
        if package not in _BYSTANDERS and names.get("triton") is sys.modules["triton"]:
            interpret().clients.add(package)


@cache
def interpret() -> Any:
    """From now on every Triton kernel of this process is interpreted. Returns the stand-in for its GPU."""
    from opscope.workbench.diagnose.triton import gpu, language, launching

    language.install()
    launching.install()
    return gpu.install()


def interpret_strictly(*, config: int, backwards: bool, meta: bool) -> None:
    """For the user's own process, in which a fault is an exception."""
    interpret()
    interpret_if_in_use()
    interpret_once_imported()
    runs.begin(runs.UNLIMITED._replace(tuning=config, is_backwards=backwards, is_blank=meta, is_strict=True))


def end_call() -> Interpretation | None:
    """What was seen since `runs.begin`. None if Triton is not in use."""
    seen = runs.current.seen
    runs.begin()
    return seen if interpret.cache_info().currsize else None
