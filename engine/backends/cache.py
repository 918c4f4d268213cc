"""Compiled kernels on disk, under names such as "cpu/<hash>".

An entry is a checksum and then the code. Any trouble in reading or writing one is just a miss.
"""

import os
from contextlib import suppress
from pathlib import Path
from typing import Any

from opscope.engine.backends import settings

_CHECKSUM_BYTES = 32


def read(name: str) -> bytes | None:
    try:
        entry = _path(name).read_bytes()
    except OSError:
        return None
    checksum, code = entry[:_CHECKSUM_BYTES], entry[_CHECKSUM_BYTES:]
    return code if checksum == _checksum(name, code) else None


def write(name: str, code: bytes) -> None:
    """Store an entry in one step, so that no other process sees half of it."""
    path = _path(name)
    draft = path.with_suffix(f".{os.urandom(8).hex()}.draft")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        draft.write_bytes(_checksum(name, code) + code)
        draft.replace(path)
    except OSError:
        with suppress(OSError):
            draft.unlink()


def entry_sizes() -> list[int]:
    """The size in bytes of each entry, of every back end."""
    sizes = []
    with suppress(OSError):
        for path in settings.cache_folder().glob("*/*.kernel"):
            with suppress(OSError):
                sizes.append(path.stat().st_size)
    return sizes


def _path(name: str) -> Path:
    return settings.cache_folder() / f"{name}.kernel"


def _checksum(name: str, code: bytes) -> bytes:
    return sha256(name.encode() + code).digest()


def sha256(data: bytes) -> Any:
    import hashlib  # it loads OpenSSL, for which `explain` should not wait

    return hashlib.sha256(data)
