"""PyTorch's own ops as kernels to check: `add`, `add_` and so on are attributes of this module."""

import torch


def __getattr__(name):
    if name.startswith("__"):
        raise AttributeError(name)
    homes = (torch, torch.nn.functional, torch.ops.aten)
    function = next((getattr(home, name) for home in homes if hasattr(home, name)), None)
    if name == "linalg_vector_norm":
        return torch.linalg.vector_norm
    if name in ("T", "mT"):
        return lambda *args: getattr(args[0], name)
    if hasattr(torch.Tensor, name) and (name.endswith("_") or not hasattr(torch, name)):
        return lambda *args, **kwargs: getattr(args[0], name)(*args[1:], **kwargs)
    if function is None:
        raise AttributeError(name)
    if name == "_softmax_backward_data":  # its out= has another name
        return lambda *args, out=None, **kwargs: function(*args, **kwargs, grad_input=out)
    if not hasattr(torch, name) and hasattr(torch.ops.aten, name):  # torch.nn.functional has no out=
        aten = getattr(torch.ops.aten, name)
        return lambda *args, **kwargs: (aten if "out" in kwargs else function)(*args, **kwargs)
    return function
