"""GPU memory, from a pool: the driver's own allocation and release are slow, and stall the GPU."""

from collections import defaultdict
from collections.abc import Callable
from functools import cache
from typing import Any

from opscope.engine.backends.cuda import streams
from opscope.engine.backends.cuda.driver import Gpu, gpu
from opscope.engine.backends.cuda.program import power_of_two_from
from opscope.engine.core.errors import OpError
from opscope.engine.core.strides import ceil_div
from opscope.engine.core.words import byte_size

_SMALLEST_BYTES = 512


class _Lease:
    """Keeps a block in use. Dropping it calls nothing in the driver, so any thread may, even at exit."""

    __slots__ = ("_address", "_free")

    def __init__(self, address: int, free: list[int]) -> None:
        self._address, self._free = address, free

    def __del__(self) -> None:
        self._free.append(self._address)


class DeviceMemory:
    def __init__(self, device: Gpu) -> None:
        self._gpu = device
        self._free: defaultdict[int, list[int]] = defaultdict(list)  # addresses, by block size

    def allocate(self, nbytes: int) -> tuple[int, object]:
        size = block_bytes(nbytes)
        free = self._free[size]
        try:
            address = free.pop()
        except IndexError:
            address = self._new_block(size)
        return address, _Lease(address, free)

    def copy(self, target: int, source: int, nbytes: int) -> None:
        """The driver tells host addresses from device ones. Host memory may be reused on return, so wait."""
        if nbytes:
            self._gpu.call("cuMemcpyAsync", target, source, nbytes, streams.current)
            self._gpu.call("cuStreamSynchronize", streams.current)

    def release(self) -> None:
        """Give the unused blocks back to the driver."""
        streams.synchronize()
        for free in list(self._free.values()):
            while True:
                try:
                    address = free.pop()
                except IndexError:
                    break
                self._gpu.call("cuMemFree", address)

    def _new_block(self, size: int) -> int:
        try:
            if size < 2**63:
                return int(with_room(self._gpu.call, "cuMemAlloc", size))
        except OpError as error:
            if error.kind != "limit":
                raise
        raise OpError("limit", f"cannot allocate {byte_size(size)} of memory on the {self._gpu.name}")


def with_room(function: Callable[..., Any], *arguments: object) -> Any:
    """Make a call that may need GPU memory. If there is none, empty the pool and make it again."""
    try:
        return function(*arguments)
    except OpError as error:
        if error.kind != "limit":
            raise
    device_memory().release()
    return function(*arguments)


def block_bytes(nbytes: int) -> int:
    """Sizes are rounded up by an eighth at most, so that similar tensors can share blocks."""
    step = max(_SMALLEST_BYTES, power_of_two_from(nbytes) // 16)
    return max(1, ceil_div(nbytes, step)) * step


@cache
def device_memory() -> DeviceMemory:
    return DeviceMemory(gpu())
