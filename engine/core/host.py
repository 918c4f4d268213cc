"""How many cores, and how much memory and cache, this machine offers."""

import os
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path

_USUAL_CACHE_BYTES = 32 << 20


@cache
def memory_limit(root: Path = Path("/")) -> int:
    """Bytes of physical memory, or what this process's control group allows if that is less."""
    limits = [os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")]
    for folder, is_unified in _control_groups(root, "memory"):
        with suppress(OSError, ValueError):  # no such file, or "max"
            limits.append(
                int((folder / ("memory.max" if is_unified else "memory.limit_in_bytes")).read_text())
            )
    return min(limits)


def usable_cores(root: Path = Path("/")) -> int:
    """The cores that this process may run on, or its control group's quota, rounded up, if that is less."""
    counts = [len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1]
    for folder, is_unified in _control_groups(root, "cpu"):
        names = ["cpu.max"] if is_unified else ["cpu.cfs_quota_us", "cpu.cfs_period_us"]
        with suppress(OSError, ValueError):  # no such file, or "max"
            quota, period = (int(word) for name in names for word in (folder / name).read_text().split())
            if quota > 0 and period > 0:
                counts.append(-(-quota // period))
    return min(counts)


@cache
def last_cache_bytes(root: Path = Path("/")) -> int:
    """The size of the processor's largest cache."""
    sizes = []
    with suppress(OSError, ValueError):
        for path in root.glob("sys/devices/system/cpu/cpu0/cache/index*/size"):
            sizes.append(int(path.read_text().strip().removesuffix("K")) << 10)
    return max(sizes, default=0) or _USUAL_CACHE_BYTES


def _control_groups(root: Path, controller: str) -> Iterator[tuple[Path, bool]]:
    """The folders of the process's group and of those above it, and whether each is of version 2."""
    try:
        memberships = (root / "proc/self/cgroup").read_text().splitlines()
    except OSError:
        return
    for membership in memberships:
        controllers, _, group = membership.partition(":")[2].partition(":")
        if controllers and controller not in controllers.split(","):
            continue
        path = Path(group.lstrip("/"))
        for folder in (path, *path.parents):
            yield root / "sys/fs/cgroup" / (controller if controllers else "") / folder, not controllers
