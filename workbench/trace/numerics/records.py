"""What `--numerics` adds to the `.trace` format. A new field needs a default, and none may be renamed."""

from dataclasses import dataclass, field
from typing import Literal, NamedTuple

Kind = Literal["overflow", "invalid", "division by zero", "already in the input"]
Sink = Literal["loss", "gradient", "weight", "printed", "saved", "test", "error"]
Recompute = Literal["none", "sample", "all"]


@dataclass(frozen=True)
class Range:
    name: str
    dtype: str
    shape: tuple[int, ...]
    low: float | None  # of the finite values
    high: float | None
    zeros: int
    nans: int
    plus_infinities: int
    minus_infinities: int


@dataclass(frozen=True)
class When:
    step: int  # by the backward passes
    run: int  # of the op at this line and module


class Hop(NamedTuple):
    call: int  # its place among the trace's calls
    holds: str  # "NaN", "inf", "-inf", "±inf", or nothing for integers that follow from a NaN
    distance: int  # from the origin


@dataclass
class Origin:
    """The birth of non-finite values in a call."""

    kind: Kind
    when: When
    operands: tuple[Range, ...] = ()
    result: Range | None = None
    exact_extreme: float | None = None  # in float64, if all is finite there
    infinities_from: int | None = None  # the call that made the mask on which this one failed
    is_unwritten: bool = False  # the call only allocated the memory
    is_caught: bool = False  # by a loss scaler
    reached: tuple[Sink, ...] = ()
    path: tuple[Hop, ...] = ()  # to the first of those; a long one lacks its middle
    order: int = 0  # among the origins that reached any


@dataclass(frozen=True)
class OwnError:
    """A result against float64 from the same inputs. The values are the worst element's."""

    when: When
    result: int
    dtype: str
    size: int
    wrong: int
    index: tuple[int, ...]
    actual: str
    exact: str
    excess: float  # its error over the error allowed


@dataclass(frozen=True)
class Risk:
    kind: Literal["near overflow", "near underflow", "cancellation"]
    when: When
    dtype: str
    value: float  # the largest magnitude; the typical one; how many times the inputs' rounding is magnified


class Output(NamedTuple):
    dtype: str
    shape: tuple[int, ...]
    holds: str  # NaN or infinities, but for masks
    sketch: bytes


class Input(NamedTuple):
    source: int  # the summary of the call that wrote it; -1 if none did
    output: int
    size: int
    dtype: str


class Summary(NamedTuple):
    """One run of a call that computes."""

    call: int
    step: int
    scalars: dict[str, str]
    inputs: tuple[Input, ...]
    outputs: tuple[Output, ...]
    is_random: bool
    is_building: bool


@dataclass
class Numerics:
    recompute: Recompute
    is_training: bool = False
    lacks_later_summaries: bool = False
    summaries: list[Summary] = field(default_factory=list)  # in the order of the run

    def check_links(self, origins: list[Origin | None]) -> None:
        """Raises ValueError if anything points past what there is. `origins` has one for each call."""
        calls = [x.call for x in self.summaries]
        for origin in filter(None, origins):
            calls += [origin.infinities_from or 0, *(hop.call for hop in origin.path)]
        if not all(0 <= call < len(origins) for call in calls):
            raise ValueError("its numerics name a call that it lacks")
        for position, summary in enumerate(self.summaries):
            sources = [x for x in summary.inputs if x.source >= 0]
            if not summary.outputs or not all(
                x.source < position and 0 <= x.output < len(self.summaries[x.source].outputs) for x in sources
            ):
                raise ValueError("a summary names a result that it lacks")
