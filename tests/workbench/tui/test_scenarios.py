"""The scenario browser, and what the command opens."""

import os
import tomllib

import pytest

from opscope.workbench import plugins
from opscope.workbench.scenario import replay_case
from opscope.workbench.tui import scenario_flows
from tests.support.command_line import opscope
from tests.support.tui import using

CASES = """\
setup = "a = arange(6).view(2, 3)"

[[case]]
name = "right"
run = "-a"
expect.shape = [2, 3]

# This comment stays.
[[case]]
name = "wrong [shape]"
run = "-a.t()"
expect.shape = [2, 3]
"""


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "a.toml").write_text(CASES)
    (tmp_path / "b.toml").write_text("[[case]]\nrun = 'ones(1)'\nexpcet = 1\n")
    return tmp_path


@pytest.fixture
def in_process(monkeypatch):
    """A child process for each replay would take most of these tests' time."""
    monkeypatch.setattr(
        scenario_flows, "replay", lambda cases, options, waiting: (replay_case(c, options) for c in cases)
    )


async def test_run_all_and_jump_between_failures(folder):
    async with using(folder, (160, 48)) as user:
        await user.press("8", "R")
        assert "✓ right" in user.screen
        assert "✗ wrong [shape]  failed" in user.screen
        await user.press("f", "y")
        assert "expect.shape" in user.page
        assert user.app.clipboard == f"opscope replay '{folder / 'a.toml'}::wrong [shape]'"
        await user.press("f")
        assert "did you mean `expect`" in user.page
        await user.press("f", "enter")
        assert (user.desk.page, user.text) == (user.desk.plan, "a = arange(6).view(2, 3)\n-a.t()")


async def test_cancelling_ends_a_replay_that_hangs(folder, monkeypatch):
    pid, plugin = folder / "pid", folder / "hang.py"
    plugin.write_text(
        f"import os, time\nprint(os.getpid(), file=open({str(pid)!r}, 'w'), flush=True)\ntime.sleep(900)"
    )
    monkeypatch.setattr(plugins, "_loaded", [plugin])  # the child process loads it
    async with using(folder / "a.toml") as user:
        await user.pilot.press("8", "R")
        await user.until(lambda: pid.exists() and pid.read_text() and "replayed 0 of 2" in user.screen)
        await user.press("escape")
        with pytest.raises(ProcessLookupError):
            os.kill(int(pid.read_text()), 0)


async def test_filter_fold_and_run_one(folder, in_process):
    async with using(folder, (80, 24)) as user:
        await user.press("8", "enter")
        assert "· right" not in user.screen.split("Scenarios")[1]
        await user.press("/", *"rig", "enter", "down", "r")
        assert "✓ right" in user.screen
        assert "wrong" not in user.screen
        assert "b.toml" not in user.screen


async def test_accepting_shows_the_change_and_writes_only_on_enter(folder, in_process):
    async with using(folder / "a.toml::wrong [shape]") as user:
        await user.press("8", "A")
        assert "+expect.shape = [3, 2]" in user.screen
        await user.press("escape")
        assert (folder / "a.toml").read_text() == CASES
        await user.press("A", "enter")
        assert "✓ wrong [shape]" in user.screen
    saved = (folder / "a.toml").read_text()
    assert "# This comment stays." in saved
    assert tomllib.loads(saved)["case"][1]["expect"]["shape"] == [3, 2]


async def test_saving_the_program_as_a_case(tmp_path, monkeypatch, in_process):
    monkeypatch.chdir(tmp_path)
    program = "x = arange(3).rename(\"N\")  # it's '''quoted''' \\\nx * 2"
    async with using(program) as user:
        await user.press("s", "enter", "enter")
        assert "✓ x * 2" in user.screen
        await user.press("s", "enter", "enter")
        assert "already has a case named `x * 2`" in user.said
    (case,) = tomllib.loads((tmp_path / "cases.toml").read_text())["case"]
    assert (case["run"], case["expect"]["values"]) == (program, [0, 2, 4])


@pytest.mark.parametrize(
    ("target", "words"),
    [
        ("missing.toml", "cannot read"),
        ("missing.py", "cannot read"),
        ("b.toml", "did you mean `expect`"),
        ("a.toml::rigt", "did you mean `right`"),
        ("a.toml", "needs a terminal"),
    ],
)
def test_what_cannot_be_opened_exits_2(folder, monkeypatch, target, words):
    monkeypatch.chdir(folder)
    done = opscope("tui", target)
    assert (done.status, words in done.err) == (2, True)


async def test_undo_after_an_edit_by_mouse_restores_the_same_case(folder):
    async with using(folder / "a.toml") as user:
        await user.press(".")
        second = user.text
        for _ in range(2):
            await user.click("-a.t()")
            await user.press("end", *"+1", "escape")
        assert user.text == second + "+1+1"
        await user.press("u")
        assert user.text == second + "+1"
        await user.press("u")
        assert user.text == second
