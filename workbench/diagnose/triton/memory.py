"""The memory of one launch: which argument each access belongs to, and what is wrong with it.

A pointer carries the number of its argument in its top bits. So it is known after any arithmetic, and an
overrun into a neighbouring tensor is still an overrun.
"""

import os
import sys
from math import prod
from typing import Any, NamedTuple

import numpy as np
import triton
from triton._C.libtriton import interpreter as native

from opscope.engine.core.strides import extent
from opscope.engine.core.words import counted
from opscope.workbench.accuracy.floats import Array
from opscope.workbench.diagnose.triton import races, runs
from opscope.workbench.diagnose.triton.sightings import Kind, Location, Sighting

Program = tuple[int, ...]

TRITON_FOLDER = os.path.dirname(triton.__file__) + os.sep
_MACHINERY = (TRITON_FOLDER, os.path.dirname(__file__) + os.sep)
_TAG_BIT = 52
_HALF_TAG = 2 ** (_TAG_BIT - 1)


def is_machinery(file: str) -> bool:
    return file.startswith(_MACHINERY)


def here() -> Location:
    """The line of the kernel that is running."""
    frame = sys._getframe(1)
    while frame.f_back and is_machinery(frame.f_code.co_filename):
        frame = frame.f_back
    return Location(frame.f_code.co_filename, frame.f_lineno)


class Wrap(NamedTuple):
    """An int32 result that did not fit."""

    location: Location
    exact: int
    wrapped: int


class Argument:
    def __init__(self, name: str, tensor: Any, number: int) -> None:
        storage = tensor.untyped_storage()
        self.name, self.shape, self.strides = name, tuple(tensor.shape), tensor.stride()
        self.itemsize, self.tag, self.is_blank = tensor.element_size(), number << _TAG_BIT, tensor.is_meta
        self.address = address = 0 if self.is_blank else storage.data_ptr()
        self.start, self.end = self.tag + address, self.tag + address + storage.nbytes()
        self.first = self.start + tensor.storage_offset() * self.itemsize
        self.storage = runs.current.storages.get(storage._cdata if self.is_blank else address)
        self.has_gaps = prod(self.shape) * self.itemsize != storage.nbytes()

    def element(self, address: int) -> int:
        return (int(address) - self.first) // self.itemsize

    def owns(self, addresses: Array) -> Array:
        rest = (addresses - self.first) // self.itemsize
        for stride, size in sorted(zip(self.strides, self.shape, strict=True), reverse=True):
            rest = rest - np.clip(rest // max(stride, 1), 0, size - 1) * stride
        return rest == 0

    def __str__(self) -> str:
        is_plain = extent(self.shape, self.strides) == prod(self.shape)
        layout = "" if is_plain else f" and strides {self.strides}"
        return f"`{self.name}`, which has shape {self.shape}{layout}"


class Memory:
    def __init__(self, kernel: str) -> None:
        self.kernel = kernel
        self.arguments: list[Argument] = []
        self.program: Program = ()
        self.wrap: Wrap | None = None  # the program's latest
        self.is_ordered = False  # the program has used an atomic, which may be a lock
        self._stores: list[races.Access] = []
        self._loads: list[races.Access] = []
        self._wrapping_lines: set[Location] = set()
        self._told: set[tuple[Kind, Argument | None]] = set()

    @property
    def is_blank(self) -> bool:
        """Tensors without data read as zeros. Only their addresses are of interest."""
        return any(argument.is_blank for argument in self.arguments)

    def pointer_to(self, name: str, tensor: Any) -> int:
        self.arguments.append(argument := Argument(name, tensor, len(self.arguments) + 1))
        return argument.first

    def enter(self, program: Program) -> None:
        self.program, self.wrap, self.is_ordered = program, None, False

    def load(self, addresses: Array, dtype: Any, verb: str = "loads") -> Array:
        """A lane that strays reads 0."""
        values = np.zeros(len(addresses), dtype)
        for argument, lanes in self._checked(addresses, values.itemsize, verb):
            real = addresses[lanes] - (argument.tag if argument else 0)
            values[lanes] = _read(real, values.dtype)
            if argument and not self.is_ordered:
                self._loads.append(races.Access(real, argument, self.program, here()))
        return values

    def store(self, addresses: Array, values: Array, verb: str = "stores to") -> None:
        """A lane that strays is left out, so that the heap stays whole."""
        for argument, lanes in self._checked(addresses, values.itemsize, verb):
            real = addresses[lanes] - (argument.tag if argument else 0)
            bits = np.ascontiguousarray(values[lanes]).view(f"u{values.itemsize}")
            native.store(real.view(np.uint64), bits, np.ones(len(real), bool))
            if argument and not self.is_ordered:
                self._stores.append(races.Access(real, argument, self.program, here(), bits))

    def _checked(self, addresses: Array, size: int, verb: str) -> list[tuple[Argument | None, Any]]:
        """The lanes that may go ahead, by argument. A pointer that was read from memory has none."""
        if not len(addresses):
            return []
        low, high = int(addresses.min()), int(addresses.max())
        argument = self._argument(low)
        if argument and argument.start <= low and high + size <= argument.end:
            self._note_access(argument, addresses, verb)
            return [] if argument.is_blank else [(argument, slice(None))]
        groups = []
        tags = (addresses + _HALF_TAG) >> _TAG_BIT
        for tag in np.unique(tags).tolist():
            lanes, argument = tags == tag, self._argument(tag << _TAG_BIT)
            inside = lanes & (not tag and not self.is_blank)
            if argument:
                inside = lanes & (argument.start <= addresses) & (addresses + size <= argument.end)
            if (strays := addresses[lanes & ~inside]).size:
                self._note_stray(argument, strays, verb)
            if inside.any() and not (argument and argument.is_blank):
                groups.append((argument, inside))
        return groups

    def _argument(self, address: int) -> Argument | None:
        number = (address + _HALF_TAG) >> _TAG_BIT
        return self.arguments[number - 1] if 0 < number <= len(self.arguments) else None

    def _note_access(self, argument: Argument, addresses: Array, verb: str) -> None:
        if argument.storage is None:
            return
        plain: Kind = "load" if verb == "loads" else "store"
        if (plain, argument) not in self._told:
            self._tell(plain, argument, f"{verb} it through `{argument.name}`")
        gap: Kind = "gap load" if verb == "loads" else "gap store"
        if argument.has_gaps and (gap, argument) not in self._told:
            owned = argument.owns(addresses)
            if not owned.all():
                offset = argument.element(addresses[owned.argmin()])
                self._tell(gap, argument, f"{verb} offset {offset:,}, which is no element of {argument}")

    def _note_stray(self, argument: Argument | None, strays: Array, verb: str) -> None:
        kind: Kind = "overread" if verb == "loads" else "spilled"
        if not argument:
            self._tell(kind, None, f"{verb} an address far from every argument")
        elif self.wrap and argument.end - argument.start > 2**31 * argument.itemsize:
            self.note_wrap(self.wrap, int(strays[0]))
        else:
            side = "before the start" if strays[0] < argument.first else "past the end"
            lanes = f" ({counted(len(strays), 'lane')} in all)" * (len(strays) > 1)
            self._tell(
                kind, argument, f"{verb} offset {argument.element(strays[0]):,}, {side} of {argument}{lanes}"
            )

    def note_wrap(self, wrap: Wrap, address: int) -> None:
        if wrap.location in self._wrapping_lines:
            return
        self._wrapping_lines.add(wrap.location)
        argument = self._argument(address)
        what = f"computes {wrap.exact:,} in int32, gets {wrap.wrapped:,}, and uses that to index"
        self._tell("wrapped", argument, f"{what} {argument or 'memory'}", wrap.location)

    def find_races(self) -> None:
        for kind, clash, deed in (
            ("raced", races.rival_stores(self._stores), "stores another value there"),
            ("shared", races.rival_load(self._stores, self._loads), "loads it"),
        ):
            if clash:
                store, rival, address = clash
                self.program, argument = store.program, store.argument
                place = "" if rival.location == store.location else f" at {rival.location}"
                what = f"stores to offset {argument.element(address + argument.tag):,} of `{argument.name}`"
                what += f", and program {_spoken(rival.program)} {deed}{place}"
                self._tell(kind, argument, what, store.location)  # type: ignore[arg-type]

    def _tell(
        self, kind: Kind, argument: Argument | None, what: str, location: Location | None = None
    ) -> None:
        if (kind, argument) not in self._told:
            self._told.add((kind, argument))
            sentence = f"Program {_spoken(self.program)} of `{self.kernel}` {what}."
            sighting = Sighting(kind, argument.storage if argument else None, location or here(), sentence)
            runs.current.seen.sightings.append(sighting)


def _read(addresses: Array, dtype: Any) -> Array:
    bits = np.dtype(f"u{dtype.itemsize}")
    lanes = len(addresses)
    return native.load(addresses.view(np.uint64), np.ones(lanes, bool), np.zeros(lanes, bits), bits).view(
        dtype
    )


def _spoken(program: Program) -> str:
    return str(program[0] if len(program) == 1 else program)
