"""A whole storage in a few rows, for the memory view when it is zoomed out."""

from functools import lru_cache
from math import isqrt, log, prod
from typing import NamedTuple

from opscope.workbench.explain.walk import Lane

SHADES = "·░▒▓█"


class Patch(NamedTuple):
    """A rectangle of cells, when the storage is laid out in rows."""

    share: float  # of its cells that the lane touches
    first: int  # positions of the walk
    last: int

    @property
    def shade(self) -> str:
        return SHADES[self.share > 0 and (4 if self.share >= 1 else 1 + int(self.share * 2.999))]


class StorageMap(NamedTuple):
    pitch: int  # cells in a row of the storage
    rows_in_patch: int
    columns_in_patch: int
    patches: list[list[Patch]]

    def place_of(self, cell: int) -> tuple[int, int]:
        return cell // self.pitch // self.rows_in_patch, cell % self.pitch // self.columns_in_patch


@lru_cache(maxsize=16)
def storage_map(lane: Lane, most_rows: int, most_columns: int) -> StorageMap:
    """A row of the storage is one of the lane's strides, so that a slice shows as a band."""
    size = max(lane.storage_elements, 1)
    strides = [
        x for x, count in zip(lane.strides, lane.shape, strict=True) if count > 1 and x >= most_columns // 4
    ]
    pitch = min(strides, key=lambda x: abs(log(x * x / size)), default=isqrt(size - 1) + 1)
    rows = -(-size // pitch)
    tall, wide = -(-rows // most_rows), -(-pitch // most_columns)
    counter, patches = _Counter(lane), []
    columns = [(left, min(left + wide, pitch)) for left in range(0, pitch, wide)]
    for top in range(0, rows, tall):
        bottom = min(top + tall, rows) - 1
        starts = [row * pitch for row in {top, (top + bottom) // 2, bottom}]  # a sample of its rows
        patches.append([counter.patch([(x + left, x + right) for x in starts]) for left, right in columns])
    return StorageMap(pitch, tall, wide, patches)


class _Counter:
    """Counts a lane's cells without visiting them. For a view that overlaps itself, it is an estimate."""

    def __init__(self, lane: Lane) -> None:
        weights = (prod(lane.shape[:dim]) for dim in range(len(lane.shape)))
        dims = zip(lane.strides, lane.shape, weights, strict=True)
        self._dims = sorted((dim for dim in dims if dim[0] and dim[1] > 1), reverse=True)
        self._offset = lane.offset

    def patch(self, stretches: list[tuple[int, int]]) -> Patch:
        ranks = [(self._below(start), self._below(stop)) for start, stop in stretches]
        times = [self._position(rank) for low, high in ranks if high > low for rank in (low, high - 1)]
        share = sum(high - low for low, high in ranks) / sum(stop - start for start, stop in stretches)
        return Patch(share, min(times, default=0), max(times, default=0))

    def _below(self, cell: int) -> int:
        """How many of the lane's cells lie before that one."""
        if (rest := cell - 1 - self._offset) < 0:
            return 0
        rank = 0
        for stride, size, _ in self._dims:
            index = min(rest // stride, size - 1)
            rank, rest = rank * size + index, rest - index * stride
        return rank + 1

    def _position(self, rank: int) -> int:
        position = 0
        for _, size, weight in reversed(self._dims):
            rank, index = divmod(rank, size)
            position += index * weight
        return position
