"""A sweep: one kernel for every device, whose points are independent of each other."""

from abc import ABC, abstractmethod
from collections.abc import Hashable, Mapping
from contextlib import AbstractContextManager
from math import prod
from typing import NamedTuple, Protocol

from opscope.engine.backends.jobs import LoopNest
from opscope.engine.backends.loops import Element, Function
from opscope.engine.core.dtypes import DType


class Points(Function, ABC):
    """The loop form as a sweep's body sees it. The CPU walks a tile of points, and a CUDA thread has one."""

    @abstractmethod
    def rows(self) -> AbstractContextManager[None]:
        """The loop across the rows of points. It encloses the whole body."""

    @abstractmethod
    def along(self, *, vectors: int = 0) -> AbstractContextManager[None]:
        """The loop along a row, which is dim 0 of the nest."""

    @abstractmethod
    def at(self, operand: int, dtype: DType, step: int | None = None) -> Element:
        """An operand at this point. `step` is its stride along a row in elements, if that is compiled in."""

    @abstractmethod
    def column(self) -> str:
        """The point's position in dim 0."""


class Body(Hashable, Protocol):
    """All that decides a kernel's source."""

    def write(self, points: Points) -> None: ...


class Sweep(NamedTuple):
    nest: LoopNest  # of the points, with all of the job's operands
    body: Body
    numbers: Mapping[str, int]  # int64 parameters, by their names in the body
    steps: int = 1  # that a point takes
    shares_rows: bool = False  # the body's own loops enclose `along`, so a piece of a row must be long

    @property
    def work(self) -> int:
        return prod(self.nest.shape) * self.steps


class Sweeps(NamedTuple):
    """A job as sweeps, each of which starts when the one before has ended."""

    kernel: str
    sweeps: tuple[Sweep, ...]
    facts: tuple[tuple[str, str], ...]
    beyond_bytes: Mapping[int, int]  # by operand: how far it is used past what the job's nest walks


def moved(element: Element, *offsets: str) -> Element:
    """The element so many bytes further on."""
    return element._replace(address=" + ".join([element.address, *offsets]))
