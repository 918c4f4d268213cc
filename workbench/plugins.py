"""Python files that the user names on the command line. Nothing else makes opscope run code."""

import sys
import traceback
from collections.abc import Iterable
from importlib.machinery import SourceFileLoader
from importlib.util import module_from_spec, spec_from_loader
from pathlib import Path

from opscope.engine.core.errors import UsageError
from opscope.engine.dispatch.registry import load_postponed

_loaded: list[Path] = []


def load_plugins(paths: Iterable[Path] | None) -> None:
    """Execute each file, once in a process, so that its `engine.register` calls take effect."""
    for path in paths or ():
        load_postponed()
        if not path.is_file():
            raise UsageError(f"cannot load the plugin {path}: there is no such file")
        if path.resolve() not in _loaded:
            _execute(path)
            _loaded.append(path.resolve())


def loaded_plugins() -> list[Path]:
    """What a child process must load to have the same ops."""
    return list(_loaded)


def _execute(path: Path) -> None:
    name = f"opscope_plugin_{len(_loaded)}"
    loader = SourceFileLoader(name, str(path))
    spec = spec_from_loader(name, loader)
    assert spec
    sys.modules[name] = module = module_from_spec(spec)
    # Last, so that it finds its neighbours but an `engine.py` among them does not hide ours.
    sys.path.append(str(path.resolve().parent))
    stdout, sys.stdout = sys.stdout, sys.stderr  # what it prints is not our data
    try:
        loader.exec_module(module)
    except (Exception, SystemExit) as error:
        frames = [frame for frame in traceback.extract_tb(error.__traceback__) if frame.filename == str(path)]
        place = f"{path}:{frames[-1].lineno}" if frames else path
        raise UsageError(f"the plugin {place} raised {type(error).__name__}: {error}") from None
    finally:
        sys.stdout = stdout
