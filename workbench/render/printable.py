"""What the reports of the Python API share."""

import io
from abc import ABC, abstractmethod

from rich.console import Console
from rich.text import Text

from opscope.workbench.render.lines import Fitted

_WIDTH = 110
_HTML = '<pre style="font-family:monospace;line-height:1.25;overflow-x:auto">{code}</pre>'


class Printable(ABC):
    """It prints as its command does, and shows as HTML in a notebook."""

    @abstractmethod
    def _lines(self, width: int) -> list[Text]: ...

    def __repr__(self) -> str:
        return "\n".join(line.plain.rstrip() for line in self._lines(_WIDTH))

    def __rich__(self) -> Fitted:
        return Fitted(self._lines)

    def _repr_html_(self) -> str:
        console = Console(file=io.StringIO(), record=True, width=_WIDTH, force_jupyter=False)
        console.print(self)
        return console.export_html(code_format=_HTML, inline_styles=True)
