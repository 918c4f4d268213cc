"""The memory, kernel and values tabs, and the worker behind the slow ones."""

import asyncio
import threading
from pathlib import Path

from opscope.workbench.tui.pages import values
from tests.support.explaining import assert_snapshot
from tests.support.tui import using

SNAPSHOTS = Path(__file__).parent / "snapshots"


async def test_the_memory_cursor_steps_and_plays():
    async with using("x = ones(4, 6); x[:, 1:4] * ones(3, 4).t()", (80, 24)) as user:
        await user.press("2", ">", "right", "right", "left")
        assert_snapshot(SNAPSHOTS / "memory_80x24.txt", user.screen)
        await user.press("space")
        await user.until(lambda: not user.desk.memory.is_playing)
        await user.until(lambda: "element 12 of 12" in user.page)
        await user.press("home")
        assert "element 1 of 12" in user.page


async def test_memory_is_a_window_on_any_size_with_each_thread_s_share():
    async with using("x = empty(2**20, 2**20); x + x[0]") as user:
        await user.press("2", "W")
        assert "element 549,755,813,889 of" in user.page
        assert "thread 1 of 2" in user.page
        assert " 1 1 1 1 " in user.page
        await user.press("4")
        assert "allocates 8 TiB" in user.page
        assert user.desk.worker.latest is None


async def test_the_kernel_tab_has_each_form():
    async with using("ones(4096) + ones(4096)") as user:
        await user.press("3")
        assert "def loop" in user.page
        await user.press("right", "y")
        assert "fadd <" in user.page
        assert user.app.clipboard.endswith("--kernel llvm")
        await user.press("left", "g")
        assert "cuda.threadIdx" in user.page
        assert " ptx " in user.page


async def test_values_are_browsed_by_slice_and_index():
    async with using("x = arange(2400).view(2, 30, 40); -x") as user:
        await user.press("4", ">", "down", "right")
        rows = [line.split()[:3] for line in user.page.split("\n")]
        assert rows[:3] == [["x[1,", ":,", ":]"], ["4", "5", "6"], ["1", "1244", "1245"]]
        assert ["1", "-1244", "-1245"] in rows
        await user.press("i", *"0 9 -2", "enter")
        assert user.page.split("\n")[2].split() == ["9", "398", "399"]
        await user.press("i", *"7", "enter")
        assert "out of range" in user.said


async def test_an_error_while_running_is_shown_in_place():
    async with using("ones(2, dtype=int64) // 0") as user:
        await user.press("4")
        assert user.page.startswith("✗")
        assert user.app.is_running


class Gate:
    """Holds the worker inside a job until it is opened."""

    def __init__(self, monkeypatch):
        self.reached, self.opened, real = threading.Event(), threading.Event(), values.values_of

        def held(program, number, device, progress):
            result = real(program, number, device, progress)
            progress("holding")
            self.reached.set()
            assert self.opened.wait(300)
            return result

        monkeypatch.setattr(values, "values_of", held)

    async def wait(self):
        assert await asyncio.to_thread(self.reached.wait, 300)


async def test_work_shows_progress_and_can_be_cancelled(monkeypatch):
    gate = Gate(monkeypatch)
    async with using("-arange(3)") as user:
        await user.pilot.press("4")
        await gate.wait()
        await user.until(lambda: "holding  esc cancels" in user.screen)
        await user.pilot.press("n", "escape")
        assert user.session.stop.name == "populate_operands"
        gate.opened.set()
        await user.settle()
        assert "Cancelled" in user.page
        await user.press("r")
        assert "-2" in user.page


async def test_new_work_says_that_it_waits_for_a_kernel_that_cannot_be_stopped(monkeypatch):
    gate = Gate(monkeypatch)
    async with using("-arange(3)") as user:
        await user.pilot.press("4")
        await gate.wait()
        await user.pilot.press("escape", "r")
        await user.until(lambda: "waiting for earlier work to stop (holding)" in user.screen)
        gate.opened.set()
        await user.settle()
        assert "-2" in user.page


async def test_a_long_kernel_over_little_memory_runs_only_on_request():
    async with using("ones(1).expand(2**19, 2**19).sum()") as user:
        await user.pilot.press("4")
        assert user.desk.worker.latest is None
        assert "274,877,906,944 steps" in user.page


async def test_a_stale_result_is_dropped(monkeypatch):
    gate = Gate(monkeypatch)
    async with using("arange(3) * 1") as user:
        await user.pilot.press("4")
        await gate.wait()
        stale = user.desk.worker.latest
        await user.pilot.press("e", "7")
        gate.opened.set()
        await user.settle()
        assert (stale.state, stale.result) == ("replaced", None)
        assert "34" in user.page
