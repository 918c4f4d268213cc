"""How the watched process hands over its calls, so that even a crash loses none.

A journal is a folder. `calls` gets a line for each distinct call. `tallies` is mapped into memory, so that
a repeat costs a few additions and no room.
"""

import mmap
import os
from array import array
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, get_type_hints

import msgspec

from opscope.workbench.trace.encoding import tagged, untagged
from opscope.workbench.trace.observations import Conditions, TracedCall

COUNT, SECONDS, FIRST_SECONDS, LEAST_SECONDS, COPY_SECONDS, VARIES = _FIELDS = range(6)
_TALLIES_IN_BLOCK = 8192  # a whole number of pages
_BLOCK_BYTES = _TALLIES_IN_BLOCK * len(_FIELDS) * 8


@dataclass
class Entry:
    traced: TracedCall
    instruction: int  # equal for the calls that one expression of the source made
    is_building: bool  # a module was being built, loaded or moved
    spy_report: str = ""
    storage_addresses: tuple[int, ...] = ()  # by the call's storage numbers, to make sense of the report
    span: tuple[int, ...] = ()  # of its expression: the first and last line, and the columns in bytes


@dataclass
class _Line:
    tally: int = 0
    entry: Entry | None = None
    conditions: Conditions | None = None
    amendments: dict[str, Any] | None = None


class JournalWriter:
    """Its methods are for one thread at a time."""

    def __init__(self, folder: Path) -> None:
        self._calls = (folder / "calls").open("ab", buffering=0)
        self._tallies = (folder / "tallies").open("a+b", buffering=0)
        self._count = 0

    def add(self, entry: Entry) -> "memoryview[float]":
        """Returns the call's tally, to be updated in place."""
        number, place = self._count, self._count % _TALLIES_IN_BLOCK * len(_FIELDS)
        if not place:
            start = number // _TALLIES_IN_BLOCK * _BLOCK_BYTES
            self._tallies.write(bytes(_BLOCK_BYTES))  # a full disk shows now, and not as a signal later
            self._block = memoryview(mmap.mmap(self._tallies.fileno(), _BLOCK_BYTES, offset=start)).cast("d")
        self._count += 1
        tally = self._block[place : place + len(_FIELDS)]
        tally[LEAST_SECONDS] = float("inf")
        entry.traced.call = tagged(entry.traced.call)
        self._write(_Line(number, entry))
        return tally

    def note(self, conditions: Conditions) -> None:
        self._write(_Line(conditions=conditions))

    def amend(self, number: int, **fields: Any) -> None:
        """Set fields of the `TracedCall` of that number."""
        self._write(_Line(number, amendments=fields))

    def close(self) -> None:
        self._calls.close()
        self._tallies.close()

    def _write(self, line: _Line) -> None:
        """A line starts afresh, in case the last was cut short."""
        self._calls.write(b"\n" + msgspec.json.encode(line))


def read_journal(folder: Path) -> tuple[Conditions, list[Entry]]:
    conditions, tallies, types = Conditions(), _tallies(folder), get_type_hints(TracedCall)
    entries: dict[int, Entry] = {}
    decoder = msgspec.json.Decoder(_Line)
    with suppress(FileNotFoundError), (folder / "calls").open("rb") as lines:
        for text in lines:
            try:
                line = decoder.decode(text)
            except msgspec.DecodeError:  # it is blank, or the process died in it
                continue
            conditions = line.conditions or conditions
            tally = tallies[line.tally * len(_FIELDS) : (line.tally + 1) * len(_FIELDS)]
            if line.entry and tally[COUNT]:
                line.entry.traced = _with_tally(line.entry.traced, tally)
                entries[line.tally] = line.entry
            for name, value in (line.amendments or {}).items() if line.tally in entries else ():
                setattr(entries[line.tally].traced, name, msgspec.convert(value, types[name]))
    return conditions, list(entries.values())


def calls_so_far(folder: Path) -> int:
    return int(sum(_tallies(folder)[COUNT :: len(_FIELDS)]))


def _tallies(folder: Path) -> "array[float]":
    data = (folder / "tallies").read_bytes() if os.path.exists(folder / "tallies") else b""
    return array("d", data[: len(data) - len(data) % _BLOCK_BYTES])


def _with_tally(traced: TracedCall, tally: "array[float]") -> TracedCall:
    return replace(
        traced,
        call=untagged(traced.call),
        count=int(tally[COUNT]),
        seconds=tally[SECONDS],
        first_seconds=tally[FIRST_SECONDS],
        least_seconds=min(tally[LEAST_SECONDS], tally[SECONDS]),
        copy_seconds=tally[COPY_SECONDS],
        varies=bool(tally[VARIES]),
    )
