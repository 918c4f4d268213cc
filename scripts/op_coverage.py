"""How many of ATen's ops the engine has, by PyTorch's own tags: `python scripts/op_coverage.py`."""

import torch

from opscope.engine.dispatch.aten_names import public_name
from opscope.engine.dispatch.registry import FUNCTIONS, METHODS

TITLES = {torch.Tag.core: "Core ATen", torch.Tag.pointwise: "Pointwise"}


def tagged(tag: torch.Tag) -> set[str]:
    """Without overloads. An in-place form counts with its op."""
    schemas = (x for x in torch._C._jit_get_all_schemas() if x.name.startswith("aten::"))
    overloads = {(x.name.removeprefix("aten::"), x.overload_name or "default") for x in schemas}
    names = {
        name for name, overload in overloads if tag in getattr(getattr(torch.ops.aten, name), overload).tags
    }
    return {name for name in names if not (name.endswith("_") and name[:-1] in names)}


def missing(names: set[str]) -> list[str]:
    return sorted(name for name in names if public_name(name) not in FUNCTIONS | METHODS)


if __name__ == "__main__":
    for tag, title in TITLES.items():
        lacking = missing(names := tagged(tag))
        print(
            f"{title}: {len(names) - len(lacking)} of {len(names)}. Missing: {', '.join(lacking) or 'none'}"
        )
