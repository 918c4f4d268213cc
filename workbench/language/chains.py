"""Recorded calls as one Python function, for timing, and for a compiler to take."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from opscope.workbench.language.backend import Call

Compiler = Callable[[Callable[..., Any]], Callable[..., Any]]


def chain(recorded: Sequence[tuple[Call, Any]], compiler: Compiler | None = None) -> Callable[[], Any]:
    """Repeats recorded calls in order, passing each new tensor on to the calls that used the old one.

    It gives what no later call took: one result, or a tuple of them. A temporary is freed as in Python.
    """
    if len(recorded) == 1 and not compiler:
        return recorded[0][0].bound()
    writer = _Writer(recorded[0][0].backend.is_tensor)
    for call, result in recorded:
        writer.add(call.bound(), result)
    function = writer.function()
    return partial(compiler(function) if compiler else function, *writer.operands)


class _Writer:
    """The source holds only names that are made here. All that the program wrote stays a value."""

    def __init__(self, is_tensor: Callable[[object], bool]) -> None:
        self.operands: list[Any] = []
        self._is_tensor = is_tensor
        self._constants: dict[str, Any] = {}
        self._texts: dict[int, tuple[str, int | None]] = {}  # for each tensor, with the call that made it
        self._lines: list[str] = []
        self._last_use: dict[int, int] = {}  # of each call's result

    def add(self, bound: "partial[Any]", result: Any) -> None:
        number = len(self._lines)
        arguments = ", ".join(map(self._text, bound.args))
        keywords = ", ".join(f"{self._constant(name)}: {self._text(x)}" for name, x in bound.keywords.items())
        given = ", ".join(filter(None, [arguments, keywords and f"**{{{keywords}}}"]))
        self._lines.append(f"r{number} = {self._constant(bound.func)}({given})")
        if self._is_tensor(result):
            self._texts[id(result)] = f"r{number}", number
        for k, part in enumerate(result if isinstance(result, tuple | list) else ()):
            if self._is_tensor(part):
                self._texts[id(part)] = f"r{number}[{k}]", number

    def function(self) -> Callable[..., Any]:
        lines = list(self._lines)
        for made, used in self._last_use.items():
            lines[used] += f"; del r{made}"
        results = ", ".join(f"r{number}" for number in range(len(lines)) if number not in self._last_use)
        parameters = ", ".join(f"x{k}" for k in range(len(self.operands)))
        scope = {**self._constants, "__name__": __name__}
        exec("\n    ".join([f"def statement({parameters}):", *lines, f"return {results}"]), scope)
        return scope["statement"]

    def _text(self, value: Any) -> str:
        if self._is_tensor(value):
            if id(value) not in self._texts:
                self._texts[id(value)] = f"x{len(self.operands)}", None
                self.operands.append(value)
            text, made = self._texts[id(value)]
            if made is not None:
                self._last_use[made] = len(self._lines)
            return text
        if isinstance(value, tuple | list) and any(map(self._is_tensor, value)):
            items = "".join(f"{self._text(item)}, " for item in value)
            return f"[{items}]" if isinstance(value, list) else f"({items})"
        return self._constant(value)

    def _constant(self, value: object) -> str:
        self._constants[name := f"c{len(self._constants)}"] = value
        return name
