"""What `F.` holds in a program: every function of the engine, and `unfold` and `fold` for images."""

from typing import Any

from opscope.engine.core.errors import suggestion
from opscope.engine.dispatch.registry import FUNCTIONAL_NAMES, FUNCTIONS
from opscope.engine.dispatch.torch_names import TRACE_HINT, in_torch


def __getattr__(name: str) -> Any:
    if function := FUNCTIONS.get(FUNCTIONAL_NAMES.get(name, name)):
        return function
    hint = TRACE_HINT if in_torch(name, "torch.nn.functional") else suggestion(name, __dir__())
    raise AttributeError(f"engine.nn.functional has no `{name}`{hint}")


def __dir__() -> list[str]:
    return sorted({*FUNCTIONS, *FUNCTIONAL_NAMES})
