"""What to write in place of well-known parts of PyTorch and NumPy that programs lack."""

from collections.abc import Iterable

from opscope.engine.core.errors import suggestion
from opscope.engine.dispatch.torch_names import TRACE_HINT, in_torch

_INSTEAD = {
    ("array", "asarray", "from_numpy"): 'write tensor([...]), or load("x.npy")',
    ("numpy",): "leave it out, or use tolist()",
    ("data_ptr", "storage", "untyped_storage"): "`opscope explain` shows which tensors share memory",
    ("retain_grad",): "only leaves keep a gradient, so ask torch.autograd.grad() for it",
    ("set_default_dtype", "set_default_tensor_type"): "pass dtype= to each factory",
    ("set_default_device",): "leave devices out, and pass --device",
    ("Generator",): "use manual_seed(), and leave out generator=",
    ("testing",): "use allclose(), or put expectations in a scenario file",
    ("tensordot",): "use einsum()",
    ("hstack", "vstack", "dstack"): "use cat() or stack()",
    ("ravel",): "use contiguous().view(-1)",
    ("new",): "use new_empty() or new_tensor()",
    ("compile", "jit"): "programs run eagerly",
    ("format", "type", "isinstance"): "print the value itself",
}
_BY_NAME = {name: f"; {advice}" for names, advice in _INSTEAD.items() for name in names}


def hint(name: str, known: Iterable[str], *namespaces: str) -> str:
    """The end of a message about a missing name: what to write instead, or else the nearest known name.

    One that PyTorch has in any of `namespaces` is no typo.
    """
    if in_torch(name, *namespaces):
        return _BY_NAME.get(name, "") + TRACE_HINT
    return _BY_NAME.get(name) or suggestion(name, known)
