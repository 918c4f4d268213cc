"""A tensor in 32 numbers: sums of its elements under fixed random signs.

Sketches are linear, so the difference of two is the sketch of the difference, and has about its norm. They
follow the elements' logical order, so layouts and reshapes do not matter. The signs are part of the format.
"""

from functools import cache, lru_cache
from hashlib import shake_128
from typing import Any

from opscope.engine.core.lazy import np
from opscope.workbench.accuracy.floats import Array
from opscope.workbench.hosting.tensors import copied_to_numpy

SIZE = 32
_BLOCK = 2**17  # it fits the cache
_WIDTH = 4096  # a block is summed to a row of this, in sums that are short enough for float32
_SHIFT = 4099  # of the signs, from one block to the next


@cache
def _signs() -> Array:
    return np.frombuffer(shake_128(b"opscope").digest(2 * _BLOCK), np.uint8) % 2 * 2.0 - 1


@cache
def _signs_on(torch: Any, device: Any) -> Any:
    return torch.tensor(_signs(), dtype=torch.float32, device=device)


def sketch_of(torch: Any, reals: Any) -> bytes:
    with np.errstate(all="ignore"):
        sums = _sums_on_host(torch, reals) if reals.numel() <= _BLOCK else _sums_by_blocks(torch, reals)
        return bytes(sums.astype("<f8" if reals.itemsize == 8 else "<f4").tobytes())


def _sums_by_blocks(torch: Any, reals: Any) -> Array:
    flat, whole = reals.detach().reshape(-1), reals.numel() // _WIDTH * _WIDTH
    row = np.zeros(_WIDTH)
    for k, block in enumerate(flat[:whole].split(_BLOCK)):
        signs = _signs_on(torch, flat.device).narrow(0, k * _SHIFT % _BLOCK, len(block))
        row += (block * signs).view(-1, _WIDTH).sum(0).cpu().numpy()
    return _sums_on_host(torch, flat[whole:]) + row.reshape(-1, SIZE).sum(0)


def _sums_on_host(torch: Any, reals: Any) -> Array:
    """Most results are small, so the number of calls is what costs."""
    values = copied_to_numpy(torch, reals, torch.float64).ravel()
    signs = _rows_of_signs(len(values))
    if len(values) < signs.size:
        values = np.concatenate([values, np.zeros(signs.size - len(values))])
    return np.einsum("ij,ij->j", values.reshape(-1, SIZE), signs)


@lru_cache(32)
def _rows_of_signs(count: int) -> Array:
    """Whole rows of `_WIDTH` take the first signs, and the rest the last."""
    signs, rest = _signs(), count % _WIDTH
    parts = signs[: count - rest], signs[len(signs) - rest :], np.zeros(-count % SIZE)
    return np.concatenate(parts).reshape(-1, SIZE)


def values_of(sketch: bytes) -> Array:
    return np.nan_to_num(np.frombuffer(sketch, "<f8" if len(sketch) == 8 * SIZE else "<f4")).astype(float)
