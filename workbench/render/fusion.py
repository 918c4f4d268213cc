"""The kernels that fusion makes of a statement."""

from rich.text import Text

from opscope.engine.core.words import byte_size, counted
from opscope.workbench.explain.fusion import Fusion
from opscope.workbench.render.lines import hanging, heading, indented, padded, prose, wrapped


def fusion_lines(fusion: Fusion, width: int) -> list[Text]:
    if fusion.error:
        return heading("Fusion", f"the groups cannot be planned without data: {fusion.error}", width)
    lines = heading("Fusion", f"the engine's kernels for `{fusion.statement}`", width)
    kernels = [group.kernel for group in fusion.groups]
    widest = max(map(len, kernels), default=0)
    for number, (group, kernel) in enumerate(zip(fusion.groups, kernels, strict=True), 1):
        lead = Text.assemble(
            (f"  {number:>{len(str(len(kernels)))}} ", "dim"), padded(Text(kernel), widest + 2)
        )
        note = "never fused" if group.moved_bytes is None else f"moves {byte_size(group.moved_bytes)}"
        lines += hanging(lead, Text.assemble((", ".join(group.ops), "bold"), (f"  {note}", "dim")), width)
    return lines + indented(wrapped(prose(_summary(fusion)), width - 2))


def _summary(fusion: Fusion) -> str:
    if len(fusion.unfused) <= len(fusion.groups):
        hint = " Only the last statement is fused, so write a chain of ops as one expression."
        return "Nothing is joined." + hint * (len(fusion.unfused) < 2)
    apart, fused = map(byte_size, fusion.traffic_bytes)
    fewer = f"{counted(len(fusion.unfused), 'kernel')} become {len(fusion.groups):,}"
    return f"{fewer}, and the fusible ones move {fused} in place of {apart}."
