"""What the name that ATen calls an op by says of it: its public name, and facts that no record holds."""

from opscope.engine.dispatch.registry import OPS, SPELLINGS
from opscope.engine.dispatch.traits import Trait

FOREACH = "_foreach_"
_NOT_OPS = {
    "_local_scalar_dense": "item",
    **{f"sym_{name}": name for name in ("size", "stride", "numel", "storage_offset", "is_contiguous")},
}


def public_name(aten_name: str) -> str:
    """`softmax` for `_softmax`, `clamp_min_` for `_foreach_maximum_`. Most names are public already."""
    name = aten_name.removeprefix(FOREACH)
    for op in OPS.values():
        others = (op.foreach_name,) if name != aten_name else op.aten_names
        if name in (*others, f"__{op.operator}__"):
            return op.name
        if name in (*(f"{other}_" for other in others), f"__i{op.operator}__"):
            return f"{op.name}_"
    return _NOT_OPS.get(name, name)


def converts(name: str) -> bool:
    return name in SPELLINGS and SPELLINGS[name].has(Trait.CONVERTS)


def is_meant_to_copy(name: str) -> bool:
    """Whether a copy that PyTorch makes within this op is the op's very result."""
    return converts(name) or name in ("repeat_interleave", "pad", "fft_fftshift", "fft_ifftshift")


def resizes(name: str) -> bool:
    """PyTorch leaves the new elements uninitialised."""
    return name in ("resize_", "resize_as_")
