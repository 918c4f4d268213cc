"""A PyTorch back end called `toy`, with two faults. Its memory is the CPU's, and it has only a few ops."""

import torch
from torch.utils._pytree import tree_map_only
from torch.utils.backend_registration import _setup_privateuseone_for_python_backend

_setup_privateuseone_for_python_backend("toy")
aten = torch.ops.aten


def mul(x, y):
    """The fault: it takes the second operand to be laid out like the first."""
    if isinstance(y, torch.Tensor) and x.shape == y.shape:
        y = y.as_strided(x.shape, x.stride())
    return x * y


def neg(x):
    """The fault: it works in its input."""
    return x.neg_().clone()


SOUND = (
    "as_strided copy_ view t permute expand add add_ sum mean mm addmm relu threshold_backward fill_ zero_"
)
KERNELS = {aten.mul: mul, aten.neg: neg} | {getattr(aten, name): None for name in SOUND.split()}


class Toy(torch.Tensor):
    def __new__(cls, cells):
        layout = (cells.shape, cells.stride(), cells.storage_offset())
        tensor = torch.Tensor._make_wrapper_subclass(cls, *layout, dtype=cells.dtype, device="toy:0")
        tensor.cells = cells
        return tensor

    @classmethod
    def __torch_dispatch__(cls, op, types, args=(), kwargs=None):
        first = args[0]
        args, kwargs = tree_map_only(Toy, lambda x: x.cells, (args, kwargs or {}))
        if op is aten._to_copy.default and str(kwargs.get("device")) == "cpu":
            return op(*args, **kwargs)
        if op.overloadpacket not in KERNELS:
            raise NotImplementedError(f"Could not run '{op.name()}' with arguments from the 'toy' backend.")
        result = (KERNELS[op.overloadpacket] or op)(*args, **kwargs)
        return first if result is args[0] else Toy(result)


@torch.library.impl("aten::empty_strided", "PrivateUse1")
def empty_strided(size, stride, dtype=None, **_):
    return Toy(torch.empty_strided(size, stride, dtype=dtype))


@torch.library.impl("aten::empty.memory_format", "PrivateUse1")
def empty(size, dtype=None, memory_format=None, **_):
    return Toy(torch.empty(size, dtype=dtype, memory_format=memory_format))
