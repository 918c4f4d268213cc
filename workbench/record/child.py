"""The script's process: `python SCRIPT ARG...`, but for a watcher that starts when torch is imported."""

import builtins
import os
import sys
from collections.abc import Callable
from importlib.machinery import ModuleSpec, SourceFileLoader
from importlib.util import find_spec
from types import ModuleType, TracebackType
from typing import Any

from opscope.workbench.record.watching import Watcher


class _AfterImport:
    """An import hook. Waiting for the script's own import lets it set PyTorch's variables beforehand."""

    def __init__(self, name: str, action: Callable[[Any], None]) -> None:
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
                sys.meta_path.remove(self)
                self._action(module)

            spec.loader.exec_module = execute_and_act  # type: ignore[method-assign]
        return spec


def main(pipe: int, values_folder: str, *command: str) -> None:
    sys.argv = list(command)
    path = os.path.join(os.getcwd(), sys.argv[0])
    if not sys.flags.safe_path:
        sys.path.insert(0, os.path.dirname(os.path.realpath(path)))
    sys.meta_path.insert(0, _AfterImport("torch", Watcher(pipe, path, values_folder).start))
    sys.excepthook = _report_without_our_frames
    script = sys.modules["__main__"] = ModuleType("__main__")
    loader = SourceFileLoader("__main__", path)
    vars(script).update(__file__=path, __cached__=None, __loader__=loader, __builtins__=builtins)
    exec(compile(loader.get_data(path), path, "exec", dont_inherit=True), vars(script))


def _report_without_our_frames(
    kind: type[BaseException], error: BaseException, traceback: TracebackType | None
) -> None:
    while traceback and traceback.tb_frame.f_code.co_filename in ("<string>", __file__):
        traceback = traceback.tb_next
    sys.__excepthook__(kind, error.with_traceback(traceback), traceback)
