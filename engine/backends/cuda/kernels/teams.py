"""How the threads of a block divide into teams, each of which works along one row of a reduction or scan."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import prod

from opscope.engine.backends.cuda.kernels.access import WARP
from opscope.engine.backends.cuda.kernels.grid import MAX_THREADS, Grid
from opscope.engine.backends.cuda.program import Place, power_of_two_from
from opscope.engine.backends.jobs import Combine, LoopNest
from opscope.engine.backends.loops import Variable
from opscope.engine.core.strides import ceil_div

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

    def write_position(self, grid: Grid, rows: int, parts: int | None = None) -> None:
        """Set `lane`, `row`, `active` and, if rows have parts, `part`.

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
            grid.number(name, value)
        grid.let_index("lane", "(thread >> lane_shift) & (lanes - 1)")
        group = "block"
        if parts is not None:
            group, part = grid.coordinates("group", group, (self.blocks(rows), parts))
            grid.let("part", part)
        grid.let_index("row", f"{group} * teams + ((thread >> team_shift) & (teams - 1))")
        grid.let("active", "row < rows")
        grid.let("row", f"where(active, row, {grid.index('rows - 1')})")

    def write_lines(self, grid: Grid, nest: LoopNest, parts: int | None = None) -> None:
        """For rows along dim 0: set the position, and the address of each operand's line as `line0` on."""
        self.write_position(grid, prod(nest.shape[1:]), parts)
        kept = grid.coordinates("kept", "row", nest.shape[1:])
        for k, operand in enumerate(nest.operands):
            start = grid.address(f"start{k}", Place(k))
            grid.let(f"line{k}", grid.offset(start, f"kept{k}_stride", kept, operand.stride_bytes[1:]))


def merge_over_team(grid: Grid, state: Sequence[Variable], kind: Combine) -> None:
    """Merge the lanes' partial results, in a fixed order. Every lane gets the result."""
    arrays = [(value, grid.array(f"{value.name}_shared", value.dtype, MAX_THREADS)) for value in state]
    for value, shared in arrays:
        grid.copy(shared("thread"), value)
    grid.barrier()
    grid.let_index("half", "lanes >> 1")
    with grid.block("while half > 0"):
        with grid.block("if lane < half"):
            grid.accumulate(state, kind, [shared("thread + (half << lane_shift)") for _, shared in arrays])
            for value, shared in arrays:
                grid.copy(shared("thread"), value)
        grid.barrier()
        grid.let_index("half", "half >> 1")
    for value, shared in arrays:
        grid.copy(value, shared("thread - (lane << lane_shift)"))


def _log(power_of_two: int) -> int:
    return power_of_two.bit_length() - 1
