"""Raw memory on each device."""

import ctypes
from collections.abc import Callable
from typing import Protocol

from engine.core.device import CPU, CUDA_SIM, Device
from engine.core.errors import OpError
from engine.core.lazy import np

_ALIGNMENT = 64


class Memory(Protocol):
    def allocate(self, nbytes: int) -> tuple[int, object]:
        """An address, and an object that keeps the memory alive for as long as it is referenced."""

    def copy(self, target: int, source: int, nbytes: int) -> None:
        """Copy between two addresses of this device, or between it and the host."""


class HostMemory:
    def allocate(self, nbytes: int) -> tuple[int, object]:
        try:
            block = np.empty(nbytes + _ALIGNMENT, np.uint8)
        except (MemoryError, ValueError):
            raise OpError("limit", f"cannot allocate {nbytes / 2**30:,.1f} GiB of memory") from None
        return -(-block.ctypes.data // _ALIGNMENT) * _ALIGNMENT, block

    def copy(self, target: int, source: int, nbytes: int) -> None:
        ctypes.memmove(target, source, nbytes)


_HOST = HostMemory()

# A back end with memory of its own adds its provider here.
PROVIDERS: dict[Device, Callable[[], Memory]] = {CPU: lambda: _HOST, CUDA_SIM: lambda: _HOST}


def memory_of(device: Device) -> Memory:
    return PROVIDERS[device]()
