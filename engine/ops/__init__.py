"""The op library. Importing a module of this package defines its ops, so a new file needs no listing."""

from functools import partial
from importlib import import_module
from pkgutil import iter_modules

from opscope.engine.dispatch.registry import POSTPONED

# These may load late, so other ops reach theirs by name or as methods, and import none of them.
_RARER = {
    "complex_numbers", "float_formats", "foreach", "indexing", "matrices", "networks", "optimisers",
    "piecewise_activations", "smooth_activations", "sorting", "special", "summaries",
}  # fmt: skip

for _module in iter_modules(__path__):
    _load = partial(import_module, f"{__name__}.{_module.name}")
    POSTPONED.append(_load) if _module.name in _RARER else _load()
