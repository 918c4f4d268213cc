"""Acting on a module once the user's code has imported it."""

import sys
import warnings
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from importlib.machinery import ModuleSpec
from importlib.util import find_spec
from types import ModuleType
from typing import Any


class _Hook:
    def __init__(self, name: str, action: Callable[[Any], object]) -> None:
        self._name, self._action = name, action
        self._searching = False

    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        if name != self._name or self._searching:
            return None
        self._searching = True
        try:
            spec = find_spec(name)
        finally:
            self._searching = False
        if spec and spec.loader:
            execute = spec.loader.exec_module

            def execute_and_act(module: ModuleType) -> None:
                execute(module)
                self.remove()
                if parent := name.rpartition(".")[0]:  # as the import is about to
                    setattr(sys.modules[parent], name.rpartition(".")[2], module)
                self._action(module)

            spec.loader.exec_module = execute_and_act  # type: ignore[method-assign]
        return spec

    def remove(self) -> None:
        sys.meta_path[:] = [finder for finder in sys.meta_path if finder is not self]


def after_import(name: str, action: Callable[[Any], object]) -> Callable[[], None]:
    """At once, if it is imported already. Returns a function that calls the action off."""
    hook = _Hook(name, action)
    if name in sys.modules:
        action(sys.modules[name])
    else:
        sys.meta_path.insert(0, hook)
    return hook.remove


@contextmanager
def without_compiling(torch: Any) -> Iterator[None]:
    """Compiled code would hide its calls. The compiler takes seconds to import, so we wait for that."""
    warnings.filterwarnings("ignore", r"Using `torch\.compile\(module\)` when there are global hooks")
    with ExitStack() as undo:
        stay_eager = lambda _: undo.enter_context(torch.compiler.set_stance("force_eager"))  # noqa: E731
        undo.callback(after_import("torch._dynamo", stay_eager))
        yield
