"""The Diff and Bench tabs, and a checked kernel's findings."""

import shlex

from engine.dispatch.registry import OPS
from tests.support.command_line import opscope
from tests.support.tui import using


async def test_the_diff_tab_agrees_and_copies_its_command():
    async with using("-arange(12.0).view(3, 4).t()") as user:
        await user.press("6")
        assert "agrees with reference" in user.page
        await user.press("a", "down", "enter", "y")
        assert "agrees with numpy" in user.page
        assert "agrees with numpy" in opscope(*shlex.split(user.app.clipboard)[1:]).out


async def test_the_diff_tab_maps_the_errors_of_a_wrong_op(monkeypatch):
    monkeypatch.setitem(vars(OPS["neg"]), "reference", lambda input: abs(input))
    async with using("x = arange(-32.0, 32.0).view(8, 8); -x", (80, 24)) as user:
        await user.press("6")
        assert "31 of 64 elements" in user.page
        assert "error in ULP" in user.page
        assert "·███████" in user.page
