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
        patches.append(counter.band(top, min(top + tall, rows), pitch, columns))
    return StorageMap(pitch, tall, wide, patches)


class _Counter:
    """Counts a lane's cells without visiting them. For a view that overlaps itself, it is an estimate."""

    def __init__(self, lane: Lane) -> None:
        weights = (prod(lane.shape[:dim]) for dim in range(len(lane.shape)))
        dims = zip(lane.strides, lane.shape, weights, strict=True)
        self._dims = sorted((dim for dim in dims if dim[0] and dim[1] > 1), reverse=True)
        self._offset = lane.offset

    def band(self, top: int, bottom: int, pitch: int, columns: list[tuple[int, int]]) -> list[Patch]:
        """Its cells are counted exactly, and spread over the columns as those of a few of its rows are."""
        low, high = self._below(top * pitch), self._below(bottom * pitch)
        ranks = (low, (low + high) // 2, high - 1) if high > low else ()
        starts = {self._place(rank)[0] // pitch * pitch for rank in ranks}
        sampled = sum(self._below(x + pitch) - self._below(x) for x in starts)
        patches = []
        for left, right in columns:
            spans = [(self._below(x + left), self._below(x + right)) for x in starts]
            times = [self._place(rank)[1] for first, end in spans if end > first for rank in (first, end - 1)]
            cells = sum(end - first for first, end in spans) * (high - low) / max(sampled, 1)
            patches.append(
                Patch(cells / (bottom - top) / (right - left), min(times, default=0), max(times, default=0))
            )
        return patches

    def _below(self, cell: int) -> int:
        """How many of the lane's cells lie before that one."""
        if (rest := cell - 1 - self._offset) < 0:
            return 0
        rank = 0
        for stride, size, _ in self._dims:
            index = min(rest // stride, size - 1)
            rank, rest = rank * size + index, rest - index * stride
        return rank + 1

    def _place(self, rank: int) -> tuple[int, int]:
        """The cell of that rank, and its position in the walk."""
        cell, position = self._offset, 0
        for stride, size, weight in reversed(self._dims):
            rank, index = divmod(rank, size)
            cell, position = cell + index * stride, position + index * weight
        return cell, position
