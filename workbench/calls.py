"""One op call as plain data. A program's call, a traced one and a probe of `check` are all this type."""

import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

Phase = Literal["forward", "backward", "optimiser"]


class TensorSpec(NamedTuple):
    """Where a tensor's elements lie. Strides and the offset count elements."""

    dtype: str
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    offset: int = 0
    storage: int = 0  # numbered within one call, so that tensors which alias have the same
    device: str = "cpu"
    kind: str = ""  # what sets it apart from a plain strided tensor: "sparse", "conjugated", a subclass

    def to_json(self) -> dict[str, Any]:
        return self._asdict() | {"shape": list(self.shape), "strides": list(self.strides)}


class Symbol(NamedTuple):
    """Any other argument: `torch.float32`, or `<Generator>` for an object that has no text."""

    text: str

    def __repr__(self) -> str:
        return self.text


class Site(NamedTuple):
    """Where a call was made. A backward call has the place of its forward call."""

    file: str = ""
    line: int = 0
    phase: Phase = "forward"
    node: str = ""  # the autograd node that made a backward call
    module: str | None = None  # a path such as `encoder.layer.1.attention`


@dataclass(frozen=True)
class Call:
    """An argument is a TensorSpec, a Symbol, a number, a string, None, or a tuple of these."""

    op: str  # "add_", or "namespace::name" outside ATen
    args: dict[str, Any] = field(default_factory=dict)  # the positional ones, by name
    kwargs: dict[str, Any] = field(default_factory=dict)
    results: tuple[TensorSpec, ...] = ()
    site: Site = field(default_factory=Site)

    @property
    def arguments(self) -> dict[str, Any]:
        return self.args | self.kwargs

    @property
    def operands(self) -> dict[str, TensorSpec]:
        """The tensor arguments by name. Those in a list are named `tensors[0]` and so on."""
        found = {}
        for name, value in self.arguments.items():
            if isinstance(value, TensorSpec):  # the usual case, which a long trace meets a million times
                found[name] = value
            elif type(value) is tuple:
                found.update(_named_tensors(name, value))
        return found

    @property
    def scalars(self) -> dict[str, Any]:
        """The arguments that hold no tensor."""
        return {name: value for name, value in self.arguments.items() if not any(_named_tensors(name, value))}

    @property
    def named_results(self) -> dict[str, TensorSpec]:
        return dict(_named_tensors("result", self.results[0] if len(self.results) == 1 else self.results))

    def to_json(self) -> dict[str, Any]:
        return {
            "op": self.op.rpartition("::")[2],
            "file": self.site.file or None,
            "line": self.site.line or None,
            "module": self.site.module,
            "phase": self.site.phase,
            "operands": [{"name": name, **spec.to_json()} for name, spec in self.operands.items()],
            "scalars": {name: _scalar_json(value) for name, value in self.scalars.items()},
            "results": [spec.to_json() for spec in self.results],
        }


def _named_tensors(name: str, value: Any) -> Iterator[tuple[str, TensorSpec]]:
    if isinstance(value, TensorSpec):
        yield name, value
    elif type(value) is tuple:
        for position, item in enumerate(value):
            yield from _named_tensors(f"{name}[{position}]", item)


def map_tensors(function: Callable[[TensorSpec], Any], value: Any) -> Any:
    """An argument, or a dict of them, with `function` applied to each tensor."""
    if isinstance(value, TensorSpec):
        return function(value)
    if isinstance(value, dict):
        return {name: map_tensors(function, item) for name, item in value.items()}
    return tuple(map_tensors(function, item) for item in value) if type(value) is tuple else value


def span_of(tensors: Iterable[TensorSpec]) -> range:
    """The elements of a storage from the first that these tensors reach to the last."""
    bounds = [
        (
            x.offset,
            x.offset + 1 + sum((size - 1) * step for size, step in zip(x.shape, x.strides, strict=True)),
        )
        for x in tensors
        if all(x.shape)
    ]
    return range(min(start for start, _ in bounds), max(end for _, end in bounds)) if bounds else range(0)


def _scalar_json(value: Any) -> Any:
    if type(value) is tuple:
        return [_scalar_json(item) for item in value]
    has_no_json = isinstance(value, Symbol | complex) or (
        isinstance(value, float) and not math.isfinite(value)
    )
    return repr(value) if has_no_json else value
