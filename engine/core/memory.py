"""Raw memory on each device."""

import ctypes
import mmap
from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple, Protocol

from opscope.engine.core.device import CPU, CUDA_SIM, Device
from opscope.engine.core.errors import OpError
from opscope.engine.core.host import memory_limit
from opscope.engine.core.words import byte_size

_ALIGNMENT = 64
_HUGE_PAGE = 2 << 20
_LARGEST_ZEROED = 8 << 10  # up to here, zeroing takes less time than the call that avoids it
_SMALLEST_MAPPED = 2 * _HUGE_PAGE
_MOST_SPARE = 256 << 20

# A small block is a bytes object that nobody else sees. No other owner is as quick to make and to locate.
_BYTES_HEADER = bytes.__basicsize__ - 1
_uninitialised_bytes = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.c_void_p, ctypes.c_ssize_t)(
    ("PyBytes_FromStringAndSize", ctypes.pythonapi)
)


class Memory(Protocol):
    def allocate(self, nbytes: int) -> tuple[int, object]:
        """An address, and an object that keeps the memory alive for as long as it is referenced."""

    def copy(self, target: int, source: int, nbytes: int) -> None:
        """Copy between two addresses of this device, or between it and the host."""


class _Mapping(NamedTuple):
    address: int
    nbytes: int
    pages: mmap.mmap


class _Lease:
    """Owns a mapping, and hands it back when the last tensor that uses it goes."""

    def __init__(self, mapping: _Mapping, give_back: Callable[[_Mapping], None]) -> None:
        self._mapping, self._give_back = mapping, give_back

    def __del__(self) -> None:
        self._give_back(self._mapping)


class HostMemory:
    """Large blocks are mapped in huge pages. A few freed ones are kept, since fresh pages cost a fault each.

    A lease can end on any thread, even in the middle of `allocate`, so the spare list is changed only by
    single list operations, and never under a lock.
    """

    def __init__(self) -> None:
        self._spare: list[_Mapping] = []  # oldest first
        self._spare_limit = 0

    def allocate(self, nbytes: int) -> tuple[int, object]:
        try:
            if nbytes <= _LARGEST_ZEROED:
                block = b"\0" * (nbytes + _ALIGNMENT)
            elif nbytes < _SMALLEST_MAPPED:
                block = _uninitialised_bytes(None, nbytes + _ALIGNMENT)
            else:
                mapping = self._take(-(-nbytes // _HUGE_PAGE) * _HUGE_PAGE)
                return mapping.address, _Lease(mapping, self._keep)
        except (MemoryError, OSError):
            raise OpError("limit", f"cannot allocate {byte_size(nbytes)}: out of memory") from None
        return (id(block) + _BYTES_HEADER + _ALIGNMENT) & -_ALIGNMENT, block

    def copy(self, target: int, source: int, nbytes: int) -> None:
        ctypes.memmove(target, source, nbytes)

    @property
    def spare_bytes(self) -> int:
        return sum([mapping.nbytes for mapping in self._spare.copy()])

    def _take(self, nbytes: int) -> _Mapping:
        for mapping in reversed(self._spare.copy()):
            if mapping.nbytes == nbytes:
                with suppress(ValueError):  # another thread was quicker
                    self._spare.remove(mapping)
                    return mapping
        if nbytes > (limit := memory_limit()):
            raise OpError(
                "limit", f"cannot allocate {byte_size(nbytes)}: this machine has {byte_size(limit)}"
            )
        self._spare_limit = min(_MOST_SPARE, limit // 16)
        if nbytes > self._spare_limit:
            self._spare.clear()  # so that spare blocks add nothing to the peak of a really large job
        return _map(nbytes)

    def _keep(self, mapping: _Mapping) -> None:
        if mapping.nbytes <= self._spare_limit:
            self._spare.append(mapping)
            while self.spare_bytes > self._spare_limit:
                del self._spare[:1]


def _map(nbytes: int) -> _Mapping:
    pages = mmap.mmap(-1, nbytes + _HUGE_PAGE, flags=mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS)
    with suppress(AttributeError, OSError):  # not every system has huge pages
        pages.madvise(mmap.MADV_HUGEPAGE)
    start = ctypes.addressof(ctypes.c_char.from_buffer(pages))
    return _Mapping(-(-start // _HUGE_PAGE) * _HUGE_PAGE, nbytes, pages)


_HOST = HostMemory()

# A back end with memory of its own adds its provider here.
PROVIDERS: dict[Device, Callable[[], Memory]] = {CPU: lambda: _HOST, CUDA_SIM: lambda: _HOST}


def memory_of(device: Device) -> Memory:
    return PROVIDERS[device]()
