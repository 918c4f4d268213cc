"""The Trace tab's actions. A traced call becomes a program, so that the other tabs can work on it."""

from importlib.util import find_spec
from typing import TYPE_CHECKING

from opscope.engine.core.errors import OpError
from opscope.workbench.tui import flows
from opscope.workbench.tui.desk import Desk
from opscope.workbench.tui.session import Document

if TYPE_CHECKING:
    from opscope.workbench.trace.summaries import CallSummary
    from opscope.workbench.tui.trace_tree import TraceTree


def tree_of(desk: Desk) -> "TraceTree":
    assert desk.trace
    return desk.trace.tree


def _document_of(call: "CallSummary") -> Document:
    from opscope.workbench.render.trace_rows import place_words
    from opscope.workbench.trace.foreach import parts_of
    from opscope.workbench.trace.programs import in_public_terms, plan_program, programs_of

    try:
        part = in_public_terms(next(parts_of(call.traced.call), call.traced.call))
        text = list(programs_of(part))[plan_program(part)[0]]
    except OpError as error:
        raise OpError("unsupported", f"`{call.op}` cannot become a program: {error}") from None
    title = f"call {call.number} · {place_words(call.file, call.line)}"
    return Document(
        text,
        title,
        note="The traced call's layouts, with made-up values. `9` goes back to the trace.",
        has_made_up_values=True,
    )


def take_call(desk: Desk) -> None:
    """Leave the tab with its call in the editor, unless that is there already, perhaps changed."""
    if (call := tree_of(desk).node.call) is not desk.taken_call:
        desk.open(_document_of(call))
        desk.session.choose_blamed_operand()
        desk.taken_call = call
        desk.bench.against = ("torch",) if find_spec("torch") else ()
    desk.page = desk.plan


def open_row(desk: Desk) -> None:
    tree = tree_of(desk)
    if tree.node.kind == "call":
        desk.taken_call = None  # as it was traced; `u` brings a change back
        take_call(desk)
    else:
        (tree.fold if tree.node.is_open else tree.unfold)()


def time_call(desk: Desk) -> None:
    desk.taken_call = None
    take_call(desk)
    desk.page, desk.bench.against = desk.bench, ("torch",)
    flows.run_page(desk)


def filter_calls(desk: Desk) -> None:
    tree = tree_of(desk)
    question = {"Words in the op, module, file, phase or line of source": tree.words}
    desk.host.ask("Filter", question, lambda answers: tree.set_filter(answers[0]))
