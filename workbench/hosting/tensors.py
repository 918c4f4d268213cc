"""The torch tensors among a call's arguments or results."""

from collections.abc import Iterable
from typing import Any


def tensors_in(torch: Any, values: Iterable[Any]) -> list[Any]:
    found = []
    for value in values:
        if isinstance(value, torch.Tensor):
            found.append(value)
        elif isinstance(value, list | tuple):
            found += tensors_in(torch, value)
    return found


def copied_to_numpy(torch: Any, tensor: Any, dtype: Any) -> Any:
    """In row-major order. It must be a copy: a storage that NumPy has seen can never be resized again."""
    copy = tensor.to("cpu", dtype, copy=True, memory_format=torch.contiguous_format)
    return torch._C.TensorBase.numpy(copy, force=copy.requires_grad)
