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
    flat = reals.detach().reshape(-1)
    whole, rest = flat.numel() // _WIDTH * _WIDTH, flat.numel() % _WIDTH
    row = np.zeros(_WIDTH if whole else -(-rest // SIZE) * SIZE)
    with np.errstate(all="ignore"):
        if rest:
            row[:rest] = (flat[whole:] if whole else flat).cpu().double().numpy() * _signs()[-rest:]
        for k, block in enumerate(flat[:whole].split(_BLOCK) if whole else ()):
            signs = _signs_on(torch, flat.device).narrow(0, k * _SHIFT % _BLOCK, len(block))
            row += (block * signs).view(-1, _WIDTH).sum(0).cpu().numpy()
        return bytes(row.reshape(-1, SIZE).sum(0).astype("<f8" if reals.itemsize == 8 else "<f4").tobytes())


def values_of(sketch: bytes) -> Array:
    return np.nan_to_num(np.frombuffer(sketch, "<f8" if len(sketch) == 8 * SIZE else "<f4")).astype(float)
