"""Programs of one launch that meet at an address. Here they run in turn, but on a GPU in any order."""

from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from opscope.workbench.accuracy.floats import Array
from opscope.workbench.diagnose.triton.sightings import Location


class Access(NamedTuple):
    addresses: Array
    argument: Any
    program: tuple[int, ...]
    location: Location
    bits: Array = None  # that a store left there


class Clash(NamedTuple):
    store: Access
    rival: Access
    address: int


class _Lanes:
    """Those of many accesses, by address and then in the order in which they ran."""

    def __init__(self, accesses: list[Access]) -> None:
        addresses = np.concatenate([access.addresses for access in accesses])
        self.accesses, self.order = accesses, np.argsort(addresses, kind="stable")
        self.addresses = addresses[self.order]
        self.sources = np.repeat(np.arange(len(accesses)), [len(x.addresses) for x in accesses])[self.order]
        self.programs = np.array([hash(access.program) for access in accesses])[self.sources]

    def access(self, lane: int) -> Access:
        return self.accesses[self.sources[lane]]


def rival_stores(stores: list[Access]) -> Clash | None:
    """Two programs may well store the same value."""
    if all(a.program == b.program for a, b in pairwise(stores)):
        return None
    lanes = _Lanes(stores)
    bits = np.concatenate([store.bits.astype(np.uint64) for store in stores])[lanes.order]
    clashes = (np.diff(lanes.addresses) == 0) & (np.diff(bits) != 0) & (np.diff(lanes.programs) != 0)
    if not clashes.any():
        return None
    lane = int(clashes.argmax())
    return Clash(lanes.access(lane + 1), lanes.access(lane), int(lanes.addresses[lane]))


def rival_load(stores: list[Access], loads: list[Access]) -> Clash | None:
    """Only a suspicion, since the program may throw away what it loads."""
    written = {store.argument.address for store in stores}
    if not (loads := [load for load in loads if load.argument.address in written]):
        return None
    stored, loaded = _Lanes(stores), _Lanes(loads)
    nearest = np.searchsorted(stored.addresses, loaded.addresses).clip(max=len(stored.addresses) - 1)
    clashes = (stored.addresses[nearest] == loaded.addresses) & (stored.programs[nearest] != loaded.programs)
    if not clashes.any():
        return None
    lane = int(clashes.argmax())
    return Clash(stored.access(nearest[lane]), loaded.access(lane), int(loaded.addresses[lane]))
