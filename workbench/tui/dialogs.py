"""Small modal screens: pick from a list, type a line, or read a page."""

from collections.abc import Sequence
from typing import ClassVar

from rich.text import Text
from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.containers import Vertical
from textual.content import Content
from textual.screen import ModalScreen
from textual.widgets import Input, OptionList

from opscope.workbench.tui.widgets import Pane, SizedView

_CLOSE = Binding("escape", "dismiss", show=False)


class Pick(ModalScreen[int]):
    AUTO_FOCUS = "*"
    BINDINGS: ClassVar[list[BindingType]] = [_CLOSE, Binding("q", "dismiss", show=False)]

    def __init__(self, heading: str, choices: Sequence[str]) -> None:
        super().__init__(classes="dialog")
        self._heading, self._choices = heading, choices

    def compose(self) -> ComposeResult:
        options = OptionList(*(Text(choice, no_wrap=True, overflow="ellipsis") for choice in self._choices))
        options.border_title, options.border_subtitle = Content(self._heading), "enter picks · esc closes"
        yield options

    def on_option_list_option_selected(self, event: OptionList.OptionSelected) -> None:
        self.dismiss(event.option_index)


class Ask(ModalScreen[list[str]]):
    """One line for each question. Enter moves on, and on the last line submits."""

    AUTO_FOCUS = "*"
    BINDINGS: ClassVar[list[BindingType]] = [_CLOSE]

    def __init__(self, heading: str, questions: dict[str, str]) -> None:
        super().__init__(classes="dialog")
        self._heading, self._questions = heading, questions

    def compose(self) -> ComposeResult:
        with Vertical() as form:
            form.border_title, form.border_subtitle = Content(self._heading), "enter accepts · esc closes"
            for question, answer in self._questions.items():
                field = Input(answer)
                field.border_title = question
                yield field

    def on_input_submitted(self, event: Input.Submitted) -> None:
        fields = list(self.query(Input))
        if event.input is fields[-1]:
            self.dismiss([field.value for field in fields])
        else:
            self.focus_next()


class Read(ModalScreen[bool]):
    """A page of text. If there is a `question`, Enter answers it with yes."""

    AUTO_FOCUS = "*"
    BINDINGS: ClassVar[list[BindingType]] = [
        _CLOSE,
        Binding("q,question_mark", "dismiss", show=False),
        Binding("enter", "dismiss(True)", show=False),
    ]

    def __init__(self, heading: str, view: SizedView, question: str = "") -> None:
        super().__init__(classes="dialog")
        self._heading, self._view, self._question = heading, view, question

    def compose(self) -> ComposeResult:
        pane = Pane()
        pane.border_title = Content(self._heading)
        pane.border_subtitle = f"{f'enter {self._question}' if self._question else '↑ ↓ scroll'} · esc closes"
        pane.show(self._view)
        yield pane
