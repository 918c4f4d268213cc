"""Driving the TUI as a user does. Waiting is for events, never for a length of time."""

import asyncio
from contextlib import asynccontextmanager

from opscope.workbench.tui.app import Workbench
from opscope.workbench.tui.opening import opening, trace_page


class User:
    def __init__(self, app, pilot):
        self.app, self.pilot, self.desk, self.session = app, pilot, app.desk, app.desk.session

    async def press(self, *keys):
        for key in keys:
            await self.pilot.press(key)
            await self.settle()

    async def type(self, text):
        await self.press(*text)

    async def settle(self):
        """Until the worker is idle and the screen shows what came of it."""
        await self.pilot.pause(0)
        while (job := self.desk.worker.latest) and not job.was_delivered:
            assert await asyncio.to_thread(job.finished.wait, 300)
            await self.pilot.pause(0)
        await self.pilot.pause(0)

    async def until(self, condition):
        async with asyncio.timeout(120):
            while not condition():
                await self.pilot.pause(0.02)

    async def click(self, words, times=1):
        row, line = next((row, line) for row, line in enumerate(self.screen.split("\n")) if words in line)
        await self.pilot.click(offset=(line.index(words), row), times=times)
        await self.settle()

    @property
    def screen(self):
        self.app.screen._refresh_layout()
        return "\n".join(strip.text.rstrip() for strip in self.app.screen._compositor.render_strips())

    @property
    def page(self):
        """All of the tab's lines, scrolled out of view or not."""
        return "\n".join(line.plain.rstrip() for line in self.app.pane.lines)

    @property
    def text(self):
        return self.app.editor.text

    @property
    def said(self):
        return " ".join(note.message for note in self.app._notifications)


@asynccontextmanager
async def using(target=None, size=(100, 30), history=None, traces=()):
    session, library = opening(None if target is None else str(target))
    trace = trace_page(session, list(map(str, traces))) if traces else None
    app = Workbench(session, library, history, trace)
    app.NOTIFICATION_TIMEOUT = 3600  # a message must outlast any stall of the machine
    async with app.run_test(size=size) as pilot:
        user = User(app, pilot)
        await user.settle()
        yield user
