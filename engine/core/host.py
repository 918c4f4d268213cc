"""How much memory and cache this machine offers."""

import os
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path

_USUAL_CACHE_BYTES = 32 << 20


@cache
def memory_limit(root: Path = Path("/")) -> int:
    """Bytes of physical memory, or what this process's control group allows if that is less."""
    return min([os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"), *_control_group_limits(root)])


@cache
def last_cache_bytes(root: Path = Path("/")) -> int:
    """The size of the processor's largest cache."""
    sizes = []
    with suppress(OSError, ValueError):
        for path in root.glob("sys/devices/system/cpu/cpu0/cache/index*/size"):
            sizes.append(int(path.read_text().strip().removesuffix("K")) << 10)
    return max(sizes, default=0) or _USUAL_CACHE_BYTES


def _control_group_limits(root: Path) -> Iterator[int]:
    """The limits of the process's group and of those above it, in both versions of the interface."""
    try:
        memberships = (root / "proc/self/cgroup").read_text().splitlines()
    except OSError:
        return
    for membership in memberships:
        controllers, _, group = membership.partition(":")[2].partition(":")
        if controllers and "memory" not in controllers.split(","):
            continue
        mount, name = ("memory", "memory.limit_in_bytes") if controllers else ("", "memory.max")
        path = Path(group.lstrip("/"))
        for folder in (path, *path.parents):
            with suppress(OSError, ValueError):  # no such file, or "max"
                yield int((root / "sys/fs/cgroup" / mount / folder / name).read_text())
