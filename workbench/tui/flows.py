"""Actions that take more than a line: most ask the user something, and then change the desk."""

from itertools import pairwise

from opscope.engine.core import dtypes
from opscope.engine.core.device import CPU, CUDA, CUDA_SIM
from opscope.engine.core.errors import OpError
from opscope.workbench.explain.remedies import cast_method, with_remedy
from opscope.workbench.render.slices import window_at
from opscope.workbench.tui.desk import Desk
from opscope.workbench.tui.pages.comparing import ComparingPage
from opscope.workbench.tui.pages.page import WorkedPage


def edit(desk: Desk) -> None:
    desk.host.focus_editor(True)


def escape(desk: Desk) -> None:
    if not desk.host.focus_editor(False):
        if job := desk.worker.running:
            desk.host.say(f"Cancelled: {job.status}")
        desk.worker.cancel()
        desk.memory.is_playing = False


def undo(desk: Desk) -> None:
    desk.replace_text(desk.history.back(desk.session.document.text), remember=False)


def redo(desk: Desk) -> None:
    desk.replace_text(desk.history.forward(desk.session.document.text), remember=False)


def recall(desk: Desk) -> None:
    if not (programs := desk.history.programs()):
        raise OpError("argument", "there is no earlier program")
    choices = ["; ".join(filter(None, text.split("\n"))) for text in programs]
    desk.host.pick("History", choices, lambda index: desk.replace_text(programs[index]))


def pick_dtype(desk: Desk) -> None:
    desk.session.what_if(lambda meta: "")  # refuse now, if there is no operand to change

    def convert(index: int) -> None:
        desk.what_if(lambda meta: cast_method(dtypes.ALL[index]))

    assert desk.session.operand
    desk.host.pick(f"Convert {desk.session.operand.label} to", [d.name for d in dtypes.ALL], convert)


def next_device(desk: Desk) -> None:
    names = [device.type for device in (CPU, CUDA, CUDA_SIM)]
    desk.session.set_device(dict(pairwise(names)).get(desk.session.device, names[0]))


def apply_remedy(desk: Desk) -> None:
    explanation, report = desk.session.current()
    if not (remedy := desk.session.remedy):
        raise OpError("argument", "no finding has a remedy that changes an operand or the call")
    desk.replace_text(with_remedy(explanation.program, report.call, remedy))


def toggle_bytes(desk: Desk) -> None:
    desk.session.in_bytes = not desk.session.in_bytes


def pin(desk: Desk) -> None:
    desk.session.pinned, _ = desk.session.current()
    desk.page = desk.compare


def unpin(desk: Desk) -> None:
    desk.session.pinned = None


def run_page(desk: Desk) -> None:
    if isinstance(desk.page, WorkedPage):
        job = desk.page.new_job()
        job.was_asked = True
        desk.worker.start(job)


def copy_command(desk: Desk) -> None:
    command = desk.page.command()
    desk.host.copy_to_clipboard(command)
    desk.host.say(f"Copied: {command}")


def go_to_index(desk: Desk) -> None:
    if (values := desk.values.report) is None:
        raise OpError("argument", "there are no values yet")

    def go(answers: list[str]) -> None:
        desk.values.go_to(window_at(values, answers[0]))

    desk.host.ask("Go to", {"An index, such as 0, 2, 100, 7": ""}, go)


def pick_against(desk: Desk) -> None:
    from opscope.workbench.compare.sides import BACKENDS

    page = desk.page
    assert isinstance(page, ComparingPage)
    names = [name for name in BACKENDS if name != desk.session.device]

    def chosen(index: int) -> None:
        page.against = (names[index],)
        run_page(desk)

    desk.host.pick(f"{page.title} against", names, chosen)
