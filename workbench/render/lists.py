"""Calls and stops as the items of a list, each one short line."""

from collections.abc import Sequence

from rich.text import Text

from opscope.workbench.explain.report import CallReport, Stop
from opscope.workbench.render.stages import marked


def call_item(report: CallReport) -> Text:
    call = report.call
    name = (call.spelling, "bold red" if call.error else "" if call.main_step else "dim")
    notes = (" in backward" * call.is_backward, "italic magenta"), (" ✗" * bool(call.error), "bold red")
    return Text.assemble((f"{report.number} ", "dim"), name, *notes)


def stop_items(stops: Sequence[Stop]) -> list[Text]:
    """The overview, and then each stop. There is no overview without stops."""
    items = [marked(stop.name, stop.outcome) for stop in stops]
    for item, stop in zip(items, stops, strict=True):
        item.stylize("dim" if stop.outcome == "unchanged" else "")
    return [Text("≡ overview"), *items] if stops else []
