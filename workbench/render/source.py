"""The lines round a traced call's own."""

import linecache

from rich.syntax import Syntax
from rich.text import Text

from opscope.workbench.language.source import printable
from opscope.workbench.render.lines import clipped, hanging
from opscope.workbench.trace.observations import Trace


def listing_lines(trace: Trace, file: str, line: int, width: int, context: int) -> list[Text]:
    """From the file, if it still has that line. Otherwise the trace has only the lines that made calls."""
    if not (kept := trace.source_at(file, line)):
        return []
    numbers = range(max(line - context, 1), line + context + 1)
    if linecache.getline(file, line).strip().startswith(kept):
        texts = {k: text.rstrip().expandtabs(4) for k in numbers if (text := linecache.getline(file, k))}
    else:
        texts = {k: text for k in numbers if (text := trace.source_at(file, k))}
    margin = min(len(text) - len(text.lstrip()) for text in texts.values() if text)
    lines = []
    for number, text in texts.items():
        code = Syntax("", "python", theme="ansi_dark").highlight(printable(text[margin : margin + 2 * width]))
        code.rstrip()
        code.stylize("bold" if number == line else "dim")
        gutter = f"{'▸' if number == line else ' '}{number:>{len(str(numbers[-1]))}} │ "
        if number == line:
            lines += hanging(Text(gutter, "bold cyan"), code, width)
        else:
            lines.append(clipped(Text.assemble((gutter, "dim"), code), width))
    return lines
