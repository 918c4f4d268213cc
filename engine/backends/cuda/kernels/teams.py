"""How the threads of a block divide into teams, each of which works along one row of a reduction or scan."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from opscope.engine.backends.cuda.kernels.access import WARP
from opscope.engine.backends.cuda.kernels.writer import MAX_THREADS, Writer
from opscope.engine.backends.cuda.program import ceil_div, power_of_two_from
from opscope.engine.core.dtypes import DType

# Enough to fill a large GPU. It is a constant, so that results are the same on every card.
BUSY_THREADS = 2**18


@dataclass(frozen=True)
class Teams:
    """`count` teams of `lanes` threads in each block. Both are powers of two."""

    count: int
    lanes: int
    inner: bool  # neighbouring threads are lanes of one team; otherwise, the same lane of neighbouring teams

    @staticmethod
    def for_rows(rows: int, length: int, per_lane: int, *, inner: bool) -> "Teams":
        """Teams whose warps read neighbouring memory, and whose lanes each have about `per_lane` items."""
        useful = power_of_two_from(ceil_div(length, per_lane))
        if inner:
            lanes = max(useful, min(power_of_two_from(length), WARP) // 4)
        else:
            room = MAX_THREADS // min(power_of_two_from(rows), WARP)
            lanes = min(useful, room, power_of_two_from(ceil_div(BUSY_THREADS, rows)))
        lanes = min(lanes, MAX_THREADS)
        return Teams(min(MAX_THREADS // lanes, power_of_two_from(rows)), lanes, inner)

    @property
    def threads(self) -> int:
        return self.count * self.lanes

    def blocks(self, rows: int, parts: int = 1) -> int:
        return ceil_div(rows, self.count) * parts

    def thread_of(self, rows: int, row: int, part: int, lane: int) -> int:
        group, team = divmod(row, self.count)
        within = team * self.lanes + lane if self.inner else lane * self.count + team
        return (part * self.blocks(rows) + group) * self.threads + within

    def write_position(self, writer: Writer, rows: int, parts: int | None = None) -> None:
        """Set `thread`, `lane`, `row`, `active` and, if rows have parts, `part`.

        A team past the last row must still reach each barrier, so it repeats that row and is not active.
        """
        lane_shift, team_shift = (0, _log(self.lanes)) if self.inner else (_log(self.count), 0)
        numbers = {
            "lanes": self.lanes,
            "teams": self.count,
            "lane_shift": lane_shift,
            "team_shift": team_shift,
        }
        for name, value in (numbers | {"rows": rows}).items():
            writer.number(name, value)
        writer.assign_index("thread", "cuda.threadIdx.x")
        writer.assign_index("lane", "(thread >> lane_shift) & (lanes - 1)")
        group = writer.assign_index("block", "cuda.blockIdx.x")
        if parts is not None:
            group, part = writer.coordinates("group", group, (self.blocks(rows), parts))
            writer.line(f"part = {part}")
        writer.assign_index("row", f"{group} * teams + ((thread >> team_shift) & (teams - 1))")
        writer.line("active = row < rows")
        writer.line(f"row = where(active, row, {writer.index('rows - 1')})")


def write_tree(writer: Writer, name: str, values: Sequence[DType], merge: Callable[..., str]) -> None:
    """Merge the variable `name` over each team, in a fixed order. Every lane gets the result."""
    shared = writer.shared(f"{name}_shared", values, MAX_THREADS)
    writer.line(f"{shared('thread')} = {name}")
    writer.barrier()
    writer.assign_index("half", "lanes >> 1")
    with writer.block("while half > 0"):
        with writer.block("if lane < half"):
            writer.line(f"{name} = {merge(name, shared('thread + (half << lane_shift)'))}")
            writer.line(f"{shared('thread')} = {name}")
        writer.barrier()
        writer.assign_index("half", "half >> 1")
    writer.line(f"{name} = {shared('thread - (lane << lane_shift)')}")


def _log(power_of_two: int) -> int:
    return power_of_two.bit_length() - 1
