"""`opscope explain` on a `.trace` file."""

from functools import partial
from pathlib import Path

from rich.text import Text

from opscope.engine.core.device import CPU, as_device
from opscope.engine.core.errors import UsageError
from opscope.workbench.cli.output import print_json, save_page, show
from opscope.workbench.cli.scripts import save_trace_page
from opscope.workbench.cli.stepping import step_through
from opscope.workbench.render import traced_call as views
from opscope.workbench.render.lines import Fitted
from opscope.workbench.render.trace import trace_lines
from opscope.workbench.trace.explaining import explain_call
from opscope.workbench.trace.file import read_trace
from opscope.workbench.trace.report import TraceReport


def explain_trace(
    file: str,
    call: str | None,
    device: str,
    *,
    full: bool,
    step: bool,
    calls: bool,
    html: Path | None,
    as_json: bool,
) -> None:
    report = TraceReport(read_trace(Path(file)), file)
    if call is None or calls:
        if not calls and (full or step or device != CPU):
            raise UsageError("choose a call of the trace with `--call N`; `--calls` lists them")
        if as_json:
            print_json(report.to_json())
        else:
            show(Fitted(lambda width: (views.calls_lines if calls else trace_lines)(report, width)))
        save_trace_page(html, report)
        return
    explanation = explain_call(report, call, as_device(device))
    save_page(
        html, f"opscope explain: {explanation.call.op}", partial(views.call_lines, explanation, full=full)
    )
    if as_json:
        print_json(explanation.to_json())
    elif step:
        show(Fitted(lambda width: views.title_lines(explanation, width)))
        if step_through(explanation.stops):
            show(Fitted(lambda width: [Text(), *views.note_lines(explanation, width)]))
    else:
        show(Fitted(lambda width: views.call_lines(explanation, width, full=full)))
