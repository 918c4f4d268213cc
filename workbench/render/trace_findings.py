"""A trace's findings: what each loses, and what cures it."""

from rich.text import Text

from opscope.engine.core.words import counted
from opscope.workbench.language.source import printable
from opscope.workbench.render.bench import duration
from opscope.workbench.render.lines import heading, prose
from opscope.workbench.render.trace_rows import LEAST_SHARE, place_words, timed_row
from opscope.workbench.trace.findings import Finding, findings_in
from opscope.workbench.trace.observations import HiddenCopy
from opscope.workbench.trace.summaries import Group

_FINDINGS_SHOWN = 3


def loss_lines(group: Group, width: int) -> list[Text]:
    """Their total, and the worst of them."""
    if not (findings := findings_in(group.calls)):
        return []
    total = sum(finding.seconds_lost for finding in findings)
    share = total / group.seconds if group.seconds else 0
    part = f"{share:.0%}" if share >= LEAST_SHARE else "under 1%"
    lines = heading("Hidden copies and casts", f"{duration(total)} in all, {part} of the time above", width)
    for finding in findings[:_FINDINGS_SHOWN]:
        if finding.seconds_lost >= LEAST_SHARE * group.seconds:
            call = finding.call
            words = Text.assemble(
                (place_words(call.file, call.line), "cyan"), "  ", (call.written_op, "bold")
            )
            words += Text(("" if call.phase == "forward" else f", {call.phase}") + ": ")
            words += finding_words(finding) + Text(f"  call {call.number}", "dim")
            lines += timed_row(finding.seconds_lost, group.seconds, words, width)
    return lines


def finding_words(finding: Finding) -> Text:
    others = finding.count - finding.chief_count
    counts = f" × {finding.chief_count:,}" + f", and {counted(others, 'other')}" * bool(others)
    return prose(printable(copy_words(finding.chief)), "yellow") + Text(counts)


def copy_words(copy: HiddenCopy) -> str:
    source, target = copy.source, copy.target
    what = f"`{copy.label}` {copy.shape}" if copy.label else f"a {copy.shape} tensor"
    if not (source and target):
        return f"hidden {'cast' if copy.is_cast else 'copy'} of {what}, in `{copy.path[0]}`"
    if copy.is_cast:
        return f"hidden cast of {what} from {source.dtype} to {target.dtype}"
    if source.strides == target.strides:
        return f"hidden copy of {what}"
    return f"hidden copy of {what} from strides {source.strides} to {target.strides}"
