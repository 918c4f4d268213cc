"""Entries of the kernel cache."""

import pytest

from opscope.engine.backends import cache


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("OPSCOPE_CACHE_DIR", str(tmp_path))
    return tmp_path


def test_an_entry_comes_back_as_it_was_written():
    assert cache.read("cpu/a") is None
    cache.write("cpu/a", b"code")
    assert cache.read("cpu/a") == b"code"
    assert len(cache.entry_sizes()) == 1


@pytest.mark.parametrize("damage", [lambda entry: b"", lambda entry: entry[:-1], lambda entry: entry.upper()])
def test_a_damaged_entry_is_a_miss(folder, damage):
    cache.write("cpu/a", b"code")
    path = folder / "cpu/a.kernel"
    path.write_bytes(damage(path.read_bytes()))
    assert cache.read("cpu/a") is None


def test_an_entry_under_another_name_is_a_miss(folder):
    cache.write("cpu/a", b"code")
    (folder / "cpu/a.kernel").rename(folder / "cpu/b.kernel")
    assert cache.read("cpu/b") is None


def test_a_failed_write_leaves_nothing_behind(folder):
    (folder / "cpu/a.kernel").mkdir(parents=True)
    cache.write("cpu/a", b"code")
    assert cache.read("cpu/a") is None
    assert [path.name for path in folder.glob("cpu/*")] == ["a.kernel"]
