"""ATen's plan for each op. Importing a module of this package declares its plans, so it needs no listing."""

from functools import partial
from importlib import import_module
from pkgutil import iter_modules

from opscope.engine.dispatch.registry import POSTPONED

_FOR_RARER_OPS = {"indexing", "sorting"}  # they load when those ops do

for _module in iter_modules(__path__):
    _load = partial(import_module, f"{__name__}.{_module.name}")
    POSTPONED.append(_load) if POSTPONED and _module.name in _FOR_RARER_OPS else _load()
