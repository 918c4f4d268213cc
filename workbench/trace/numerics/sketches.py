"""A tensor in 32 numbers: sums of its elements under fixed random signs.

Sketches are linear, so the difference of two is the sketch of the difference, and has about its norm. They
follow the elements' logical order, so layouts and reshapes do not matter. The signs are part of the format.
"""

from functools import cache
from hashlib import shake_128
from typing import Any

from opscope.engine.core.lazy import np
from opscope.workbench.accuracy.floats import Array

SIZE = 32
_WIDTH, _ROWS = 4096, 64  # a block fits the cache, and its sums are short enough for float32
_BLOCKS_IN_PERIOD = 1021


@cache
def _signs(count: int) -> Array:
    return np.frombuffer(shake_128(b"%d" % count).digest(count), np.uint8) % 2 * 2.0 - 1


@cache
def _row_signs(torch: Any, device: Any) -> Any:
    signs = torch.tensor(_signs(_ROWS * _BLOCKS_IN_PERIOD), dtype=torch.float32, device=device)
    return signs.view(_BLOCKS_IN_PERIOD, _ROWS, 1).unbind()


def sketch_of(torch: Any, reals: Any) -> bytes:
    with np.errstate(all="ignore"):
        columns = _column_sums(torch, reals.detach().reshape(-1))
        sums = (columns * _signs(_WIDTH)[: columns.size]).reshape(-1, SIZE).sum(0)
        return bytes(sums.astype("<f8" if reals.itemsize == 8 else "<f4").tobytes())


def _column_sums(torch: Any, flat: Any) -> Array:
    whole = flat.numel() // _WIDTH * _WIDTH
    columns = np.zeros(_WIDTH if whole else -(-flat.numel() // SIZE) * SIZE)
    columns[: flat.numel() - whole] = (flat[whole:] if whole else flat).cpu().double().numpy()
    if whole:
        signs = _row_signs(torch, flat.device)
        for k, block in enumerate(flat[:whole].view(-1, _WIDTH).split(_ROWS)):
            rows = signs[k % _BLOCKS_IN_PERIOD]
            columns += (block * (rows if len(block) == _ROWS else rows[: len(block)])).sum(0).cpu().numpy()
    return columns


def values_of(sketch: bytes) -> Array:
    return np.nan_to_num(np.frombuffer(sketch, "<f8" if len(sketch) == 8 * SIZE else "<f4")).astype(float)
