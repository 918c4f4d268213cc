"""Host allocation, and the limits that it respects."""

import ctypes

import pytest

from opscope.engine.core import host, memory
from opscope.engine.core.errors import OpError

MIB = 1 << 20


@pytest.mark.parametrize("nbytes", [0, 1, 64, 8192, 8193, 4 * MIB - 1, 4 * MIB, 5 * MIB + 1])
def test_blocks_are_aligned_and_apart(nbytes):
    blocks = [memory.HostMemory().allocate(nbytes) for _ in range(8)]
    for number, (address, _) in enumerate(blocks):
        assert address % 64 == 0
        ctypes.memset(address, number, nbytes)
    for number, (address, _) in enumerate(blocks):
        assert ctypes.string_at(address, nbytes) == bytes([number]) * nbytes


def test_a_large_block_is_reused_only_once_it_is_free():
    pool = memory.HostMemory()
    first, owner = pool.allocate(6 * MIB)
    second, other_owner = pool.allocate(6 * MIB)
    assert first != second
    del owner
    assert pool.spare_bytes == 6 * MIB
    address, owner = pool.allocate(6 * MIB)
    assert (address, pool.spare_bytes) == (first, 0)
    assert owner is not other_owner


def test_spare_blocks_are_bounded_and_make_way_for_a_huge_one(monkeypatch):
    monkeypatch.setattr(memory, "memory_limit", lambda: 16 * 20 * MIB)
    pool = memory.HostMemory()
    blocks = [pool.allocate(8 * MIB) for _ in range(5)]
    blocks.clear()
    assert pool.spare_bytes == 16 * MIB
    pool.allocate(100 * MIB)
    assert pool.spare_bytes == 0


def test_gigabytes_may_be_reserved_but_not_more_than_the_machine_has():
    pool, limit = memory.HostMemory(), host.memory_limit()
    assert pool.allocate(min(8 << 30, limit // 2))[0]
    for nbytes in (limit + 1, 1 << 62):
        with pytest.raises(OpError, match="this machine has") as caught:
            pool.allocate(nbytes)
        assert caught.value.kind == "limit"


def fake_root(root, files):
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text)
    return root


@pytest.mark.parametrize(
    ("membership", "files"),
    [
        ("0::/a/b", {"a/b/memory.max": "max\n", "a/memory.max": "1000\n", "memory.max": "2000\n"}),
        ("3:cpu:/c\n4:memory:/outside/the/container", {"memory/memory.limit_in_bytes": "1000\n"}),
    ],
)
def test_the_tightest_control_group_sets_the_limit(tmp_path, membership, files):
    files = {f"sys/fs/cgroup/{name}": text for name, text in files.items()}
    assert host.memory_limit(fake_root(tmp_path, files | {"proc/self/cgroup": membership})) == 1000


def test_the_last_cache_is_the_largest_and_has_a_default(tmp_path):
    sizes = {f"sys/devices/system/cpu/cpu0/cache/index{k}/size": f"{k}00K\n" for k in (1, 3, 2)}
    assert host.last_cache_bytes(fake_root(tmp_path / "linux", sizes)) == 300 << 10
    assert host.last_cache_bytes(tmp_path / "other") == 32 * MIB


@pytest.mark.parametrize(
    ("membership", "files", "cores"),
    [
        ("0::/a/b", {"a/b/cpu.max": "max 100000", "a/cpu.max": "250000 100000"}, 3),
        ("3:cpu,cpuacct:/", {"cpu/cpu.cfs_quota_us": "50000", "cpu/cpu.cfs_period_us": "100000"}, 1),
        ("3:cpu,cpuacct:/", {"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100000"}, 64),
    ],
)
def test_a_cpu_quota_limits_the_cores(tmp_path, monkeypatch, membership, files, cores):
    monkeypatch.setattr(host.os, "sched_getaffinity", lambda _: range(64), raising=False)
    files = {f"sys/fs/cgroup/{name}": text for name, text in files.items()}
    assert host.usable_cores(fake_root(tmp_path, files | {"proc/self/cgroup": membership})) == cores
