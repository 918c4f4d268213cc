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
