"""What the script's process tells ours: a line of JSON for each new call, and a number for each repeat."""

import json
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

Phase = Literal["forward", "backward", "optimiser"]


class Operand(NamedTuple):
    dtype: str
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    offset: int  # in elements
    storage: int  # numbered within one call, so that operands which alias have the same


class Site(NamedTuple):
    """The user's line behind a call. For a backward call, that of the forward call if it is known."""

    file: str
    line: int
    phase: Phase
    node: str = ""  # the autograd node that made a backward call


@dataclass
class Captured:
    """Like calls. An argument is an Operand, a number, None, program text, or a tuple of these."""

    op: str  # "add_", or "namespace::name" outside ATen
    site: Site
    args: dict[str, Any] = field(default_factory=dict)  # the positional ones, under ATen's names
    kwargs: dict[str, Any] = field(default_factory=dict)
    results: tuple[Operand, ...] = ()
    foreach: str = ""  # the op that this call is one part of
    obstacle: str = ""  # why the call cannot be described
    storage_files: tuple[str, ...] = ()  # .npy files by storage number, from its first operand's offset on
    result_files: tuple[str, ...] = ()
    count: int = 1
    varies: bool = False  # whether a repeat had other scalars or offsets

    @property
    def operands(self) -> list[Operand]:
        return list(operands_in([*self.args.values(), *self.kwargs.values()]))


def operands_in(values: Iterable[Any]) -> Iterator[Operand]:
    for value in values:
        if isinstance(value, Operand):
            yield value
        elif isinstance(value, tuple):
            yield from operands_in(value)


def span_of(operands: Iterable[Operand]) -> range:
    """The elements of a storage from the first that these operands reach to the last."""
    bounds = [
        (
            x.offset,
            x.offset + 1 + sum((size - 1) * step for size, step in zip(x.shape, x.strides, strict=True)),
        )
        for x in operands
        if all(x.shape)
    ]
    return range(min(start for start, _ in bounds), max(end for _, end in bounds)) if bounds else range(0)


def first_line(number: int, call: Captured) -> bytes:
    """It starts afresh, in case an interrupt that the script survived cut the last line short."""
    return b"\n" + json.dumps([number, _tagged(vars(call))]).encode() + b"\n"


def repeat_line(number: int, varies: bool) -> bytes:
    return b"%d~\n" % number if varies else b"%d\n" % number


def read_calls(lines: Iterable[bytes]) -> list[Captured]:
    calls: dict[int, Captured] = {}
    for line in lines:
        with suppress(ValueError):  # a line that is blank, or was cut short
            if line.startswith(b"["):
                number, fields = _untagged(json.loads(line))
                calls[number] = Captured(**fields | {"site": Site(*fields["site"])})
            else:
                call = calls[int(line.rstrip(b"~\n"))]
                call.count += 1
                call.varies |= b"~" in line
    return list(calls.values())


def _tagged(value: Any) -> Any:
    if isinstance(value, Operand):
        return {"@": value}
    if isinstance(value, dict):
        return {key: _tagged(item) for key, item in value.items()}
    return [_tagged(item) for item in value] if isinstance(value, tuple) else value


def _untagged(value: Any) -> Any:
    if isinstance(value, dict) and "@" in value:
        return Operand(*_untagged(value["@"]))
    if isinstance(value, dict):
        return {key: _untagged(item) for key, item in value.items()}
    return tuple(map(_untagged, value)) if isinstance(value, list) else value
