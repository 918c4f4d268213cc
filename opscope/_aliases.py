"""`engine` and `workbench` as second names for `opscope.engine` and `opscope.workbench`."""

import sys
from importlib import import_module
from importlib.machinery import ModuleSpec
from importlib.util import find_spec
from types import ModuleType


class _Alias:
    """Finds `engine.x`, and loads it as the very module `opscope.engine.x`, so that none runs twice."""

    def __init__(self, package: ModuleType, short_name: str) -> None:
        self._package, self._short_name = package, short_name

    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        if (
            name.partition(".")[0] != self._short_name
            or sys.modules.get(self._short_name) is not self._package
        ):
            return None
        if name.endswith(".__main__") or not find_spec(f"opscope.{name}"):  # `python -m` wants the file
            return None
        return ModuleSpec(name, self)  # type: ignore[arg-type]

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        sys.modules[module.__name__] = import_module(f"opscope.{module.__name__}")


def alias(short_name: str) -> None:
    """For a package's `__init__` to call when it finds itself imported by its short name."""
    package = sys.modules[short_name] = import_module(f"opscope.{short_name}")
    sys.meta_path.insert(0, _Alias(package, short_name))
