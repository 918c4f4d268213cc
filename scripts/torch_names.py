"""List the installed PyTorch's names that the engine lacks: `python scripts/torch_names.py`."""

import textwrap
from operator import attrgetter

import torch

from opscope.engine.dispatch.registry import FUNCTIONS, METHODS, PROPERTIES
from opscope.engine.dispatch.torch_names import ATEN, LISTS
from opscope.workbench.files import write_text

MODULES = ("nn", "nn.functional", "linalg", "special", "autograd", "cuda", "random")


def public(owner: object) -> set[str]:
    return {name for name in dir(owner) if not name.startswith("_")}


def lacking() -> dict[str, set[str]]:
    ops = (name.partition(".")[0].partition("::") for name in torch._C._dispatch_get_all_op_names())
    aten = {name for namespace, _, name in ops if namespace == "aten" and not name.startswith("__")}
    functions = {f"torch.{path}": public(attrgetter(path)(torch)) for path in MODULES}
    functions["torch"] = public(torch) | {name for name in aten if hasattr(torch, name)}
    functions[ATEN] = aten - functions["torch"] - METHODS.keys()
    names = {namespace: names - FUNCTIONS.keys() for namespace, names in functions.items()}
    return names | {"torch.Tensor": public(torch.Tensor) - METHODS.keys() - PROPERTIES.keys()}


if __name__ == "__main__":
    lists = (
        f"{key}:\n{textwrap.fill(' '.join(sorted(names)), 110)}" for key, names in sorted(lacking().items())
    )
    write_text(LISTS, "\n\n".join(lists) + "\n")
