"""Helpers for the tests of `explain` and the TUI."""

import os
from pathlib import Path

import pytest

from opscope import engine
from opscope.workbench.explain.report import explain
from opscope.workbench.language import parse

EXAMPLE = "a = torch.randn(8, 3, 32, 32).to(memory_format=torch.channels_last); a + torch.ones(3, 1, 1)"


def explained(text, device="cpu"):
    return explain(parse(text), device)


def report_of(text, device="cpu"):
    return explained(text, device).selected


def plain(lines):
    return "\n".join(line.plain.rstrip() for line in lines)


def assert_snapshot(path: Path, text: str):
    """Compare with a saved text. OPSCOPE_UPDATE_SNAPSHOTS=1 saves the present one."""
    if os.environ.get("OPSCOPE_UPDATE_SNAPSHOTS"):
        path.parent.mkdir(exist_ok=True)
        path.write_text(text + "\n", encoding="utf-8")
    assert text + "\n" == path.read_text(encoding="utf-8")


@pytest.fixture(autouse=True)
def steady_machine(monkeypatch):
    """Two threads on any machine, and no internal fault turned into a message."""
    monkeypatch.setenv("OPSCOPE_TRACEBACK", "1")
    before = engine.get_num_threads()
    engine.set_num_threads(2)
    yield
    engine.set_num_threads(before)
