"""The titles that a step can have. A step by any other title is absent from every call."""

from opscope.engine.dispatch.registry import OPS
from opscope.engine.dispatch.traits import Trait

# The kernel of an op that computes bears the op's name. These are the other steps; a test keeps them whole.
_OTHERS = frozenset({
    "arange", "copy", "copy on write", "fill", "flip", "integers", "iterator", "linspace",
    "log and unshift", "max", "min", "mse", "mse_backward", "must copy", "normal", "pack", "product",
    "random", "read", "read first", "scale by beta", "size the result", "temporary", "transfer", "triangle",
    "uniform", "vector_norm", "version",
    "leave out blocks", "list positions", "scatter beforehand", "search", "size depends on data",
    "rebind", "restride", "sort keys", "transpose to front",
})  # fmt: skip


def known_titles() -> frozenset[str]:
    return _OTHERS.union(
        name
        for name, op in OPS.items()
        if op.has(Trait.PICKS)
        or (
            op.has(Trait.ELEMENTWISE, Trait.REDUCES, Trait.CONTRACTS)
            and not (op.has(Trait.COPIES) or op.composite)
        )
    )
