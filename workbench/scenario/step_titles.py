"""The titles that a step can have. A step by any other title is absent from every call."""

from opscope.engine.dispatch.registry import OPS
from opscope.engine.dispatch.traits import Trait

# The kernel of an op that computes bears the op's name. These are the other steps; a test keeps them whole.
_OTHERS = frozenset({
    "arange", "centred dot", "check the divisor", "coordinates", "copy", "copy on write", "fill", "flip",
    "fuse", "index of the largest", "integers", "iterator", "leave out blocks", "linspace",
    "list positions", "log and unshift", "log_sigmoid", "max", "min", "mse", "mse_backward", "must copy",
    "normal", "pack", "prelu_backward", "product", "random", "read", "read first", "rebind", "resolve",
    "restride", "scale and shift", "scale by beta", "scatter beforehand", "search", "size depends on data",
    "size the result", "slope", "sort keys", "temporary", "transfer", "transpose to front", "triangle",
    "uniform", "variance", "vector_norm", "version", "weight", "weighted sum",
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
