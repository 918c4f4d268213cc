"""What the reports of the Python API share."""

from abc import ABC, abstractmethod

from rich.text import Text

from opscope.workbench.render.html import WIDTH, html_of
from opscope.workbench.render.lines import Fitted


class Printable(ABC):
    """It prints as its command does, and shows as HTML in a notebook."""

    @abstractmethod
    def _lines(self, width: int) -> list[Text]: ...

    def __repr__(self) -> str:
        return "\n".join(line.plain.rstrip() for line in self._lines(WIDTH))

    def __rich__(self) -> Fitted:
        return Fitted(self._lines)

    def _repr_html_(self) -> str:
        return html_of(self._lines)
