"""What the interpreter saw during one call. Both processes use these, so nothing here imports Triton."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal, NamedTuple

DEFAULT_PROGRAMS = 2000  # for one call; each trip of a loop counts as one more

Fault = Literal["spilled", "overread", "wrapped", "raced"]
Kind = Fault | Literal["shared", "gap store", "gap load", "store", "load"]
FAULTS: tuple[Fault, ...] = ("spilled", "overread", "wrapped", "raced")

# Where to look for a cause that was found by other means, the likeliest first.
_BEHIND: dict[str, tuple[Kind, ...]] = {
    "out-of-bounds": ("spilled", "overread", "gap store", "gap load"),
    "index-overflow": ("wrapped",),
    "writes-input": ("store",),
    "output-strides": ("spilled", "gap store", "store"),
    "reads-output": ("load",),
    **dict.fromkeys(("input-strides", "storage-offset", "stride-zero"), ("overread", "gap load", "load")),
}


class Location(NamedTuple):
    file: str
    line: int

    def __str__(self) -> str:
        return f"{Path(self.file).name}:{self.line}"


class Sighting(NamedTuple):
    kind: Kind
    storage: int | None  # which of the call's storages; None for a tensor that the wrapper made
    location: Location
    sentence: str  # it names the program and the kernel's argument


class Orders(NamedTuple):
    """How to interpret one call."""

    programs: int = DEFAULT_PROGRAMS
    seconds: float = float("inf")
    tuning: int = 0  # n takes each autotuner's nth config. So does 0 the first, but without a timing run
    is_backwards: bool = False  # the last program runs first
    is_blank: bool = False  # tensors are on the meta device
    is_strict: bool = False  # a fault ends its launch with an AssertionError


@dataclass
class Interpretation:
    programs: int = 0
    kernels: set[str] = field(default_factory=set)
    sightings: list[Sighting] = field(default_factory=list)
    configs: int = 0  # the most that an autotuner had to choose from
    tuning: int = 0  # as it was ordered
    chosen: list[str] = field(default_factory=list)
    obstacle: str | None = None  # why the call was given up, through no fault of the kernel

    @property
    def faults(self) -> list[Sighting]:
        return [sighting for sighting in self.sightings if sighting.kind in FAULTS]

    @property
    def suspected_race(self) -> Sighting | None:
        return next((sighting for sighting in self.sightings if sighting.kind == "shared"), None)

    def behind(self, cause: str, storage: int | None) -> Sighting | None:
        """The access that a finding about this storage should point to."""
        if cause == "missing-mask":
            return next(iter(self.faults), None)
        own = {x.kind: x for x in reversed(self.sightings) if storage is not None and x.storage == storage}
        return next((own[kind] for kind in _BEHIND.get(cause, ()) if kind in own), None)
