"""The jobs of indexing and sorting."""

from dataclasses import dataclass
from typing import NamedTuple

from opscope.engine.backends.jobs import Combine, SweptJob
from opscope.engine.scalar.expression import Expression


class Lookup(NamedTuple):
    """The dim of a table that one index picks from."""

    size: int
    stride_bytes: int
    wraps: bool  # a negative index counts from the end


@dataclass(frozen=True)
class IndexedJob(SweptJob):
    """`target = source` at each point, where one of the two is a table, moved on by each index.

    The outputs are the target and an int32 flag, and the inputs are the source and an index for each lookup.
    An index out of range sets the flag, and its point is passed over. The dims `in_turn` are those along
    which writes may collide. They are walked in order, so a result never depends on timing.
    """

    lookups: tuple[Lookup, ...]
    scatters: bool  # the table is the target, and not the source
    in_turn: tuple[bool, ...]  # for each dim of the nest
    combine: Combine | None = None  # how a value joins the one in the target; None replaces that


@dataclass(frozen=True)
class GroupedJob(SweptJob):
    """A scatter whose writes are sorted by place. The point of a place's first write makes all of them.

    The inputs are the start of the source's line, the previous write's byte offset in the target, and this
    write's position in that line. The last two lie in dense lines, and an offset of -1 ends each.
    """

    length: int  # of a line
    stride_bytes: int  # along the source's line
    reach_bytes: int  # the largest offset
    combine: Combine | None


@dataclass(frozen=True)
class ListingJob(SweptJob):
    """The positions at which a dense mask holds, in order. Each point of the nest lists one run of the mask.

    The inputs are the mask, and for each run the int64 count of those before it; one more count ends them.
    """

    run: int
    count: int  # in all


POSITION_BITS = 32  # a key that carries nothing has its own position in its lowest bits


MOST_RANKED = 80  # keys in a line, each of which is compared with all


@dataclass(frozen=True)
class SortJob(SweptJob):
    """A stable sort of dense lines of int64 keys, along dim 0 of the nest.

    The one operand is several planes of that shape, and one element more. The keys start in plane 0 and go to
    and fro between it and plane 1. If they carry int64 values, those do the same in planes 2 and 3.
    """

    carries: bool
    run: int  # the keys that one thread merges: a power of two
    radix_levels: int = 0  # the first levels are replaced by a radix sort of each piece of 2**this keys
    by_ranks: bool = False  # all levels are replaced: the keys of a short line count those before them

    @property
    def levels(self) -> int:
        return (self.nest.shape[0] - 1).bit_length()


MOST_SELECTED = 64  # each key may have to move past so many


@dataclass(frozen=True)
class SelectionJob(SweptJob):
    """The positions of the `few` least keys of each line, in order. The first of equals wins. For a CPU.

    Each point has the start of a dense line of int64 positions to write, and that of a line of elements.
    """

    length: int
    stride_bytes: int  # along a line of elements
    key: Expression  # an element's, which is an integer
    few: int


@dataclass(frozen=True)
class SearchJob(SweptJob):
    """Where each value belongs in a sorted line. The inputs are the values and the starts of their lines."""

    length: int
    stride_bytes: int  # along a line
    right: bool  # after the elements that equal it
