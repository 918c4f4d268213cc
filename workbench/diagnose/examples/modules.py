"""A pair of torch modules as two functions with the same weights.

This runs in the kernel's process. A repro holds a copy of its functions, so they import what they need.
"""

from typing import Any


def paired(kernel: Any, reference: Any, init_inputs: Any) -> tuple[Any, Any, dict[str, str]]:
    """Copies of the two, and the reference's name for each parameter of the kernel that they share."""
    import copy

    import torch

    def made(given: Any) -> Any:
        if isinstance(given, type) and issubclass(given, torch.nn.Module):
            torch.manual_seed(0)
            return given(*init_inputs())
        return copy.deepcopy(given) if isinstance(given, torch.nn.Module) else given

    kernel, reference = made(kernel), made(reference)
    if not (isinstance(kernel, torch.nn.Module) and isinstance(reference, torch.nn.Module)):
        return kernel, reference, {}
    ours, theirs = dict(kernel.named_parameters()), dict(reference.named_parameters())
    names = dict(zip(ours, ours if ours.keys() == theirs.keys() else theirs, strict=False))
    if len(ours) != len(theirs) or any(ours[k].shape != theirs[name].shape for k, name in names.items()):
        return kernel, reference, {}
    generator = torch.Generator().manual_seed(0)
    with torch.no_grad():
        for key, name in names.items():
            weight = theirs[name]
            # Fresh ones and zeros would hide a kernel that ignores them.
            if weight.is_floating_point() and weight.numel() and weight.min() == weight.max():
                weight += (torch.rand(weight.shape, generator=generator) / 2).to(weight)
            ours[key].copy_(weight)
        buffers = dict(reference.named_buffers())
        for name, buffer in kernel.named_buffers():
            if name in buffers and buffer.shape == buffers[name].shape:
                buffer.copy_(buffers[name])
    return kernel, reference, names
