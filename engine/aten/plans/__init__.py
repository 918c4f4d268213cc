"""ATen's plan for each op. Importing a module of this package declares its plans, so it needs no listing."""

from importlib import import_module
from pkgutil import iter_modules

for _module in iter_modules(__path__):
    import_module(f"{__name__}.{_module.name}")
