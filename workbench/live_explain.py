"""`opscope.explain`, for a program's text or for a call on live tensors."""

import sys
from collections.abc import Callable
from dataclasses import replace
from string import ascii_lowercase
from typing import Any

from rich.text import Text

from opscope.engine.core.errors import OpError
from opscope.engine.core.tensor import Tensor
from opscope.engine.dispatch.registry import FUNCTIONS, METHODS, SPELLINGS
from opscope.workbench.calls import Call, Symbol, TensorSpec
from opscope.workbench.explain import report
from opscope.workbench.explain.findings.finding import Finding
from opscope.workbench.language import parse
from opscope.workbench.render.errors import render_error
from opscope.workbench.render.explain import explanation_lines
from opscope.workbench.render.lines import paragraphs, prose, wrapped
from opscope.workbench.render.printable import Printable
from opscope.workbench.trace.describing import Description
from opscope.workbench.trace.operands import operand_lines, variables_of
from opscope.workbench.trace.programs import argument_text, check_plain

_PLANNED_DEVICES = ("cpu", "cuda", "cuda-sim")


class Explained(Printable):
    """It prints as `opscope explain` does, and shows as HTML in a notebook."""

    def __init__(self, explanation: report.Explanation, note: str = "") -> None:
        self._explanation, self._note = explanation, note

    @property
    def program(self) -> str:
        """The text that was explained, for `opscope tui` or a scenario."""
        return self._explanation.program.source.text

    @property
    def findings(self) -> list[Finding]:
        return self._explanation.selected.findings if self._explanation.selected else []

    @property
    def error(self) -> OpError | None:
        """Why PyTorch would reject the call, if it would."""
        return self._explanation.run.error

    def to_json(self) -> dict[str, Any]:
        return self._explanation.to_json()

    def _lines(self, width: int) -> list[Text]:
        error = list(render_error(self.error, width).split("\n")) if self.error else []
        note = wrapped(prose(self._note, "yellow"), width) if self._note else []
        return paragraphs(note, explanation_lines(self._explanation, width), error)


def explain(what: str | Callable[..., Any], /, *args: Any, **kwargs: Any) -> Explained:
    """What ATen will do, as in `explain(torch.add, a, b)` or `explain("randn(4, 3).t() + 1")`.

    Only the tensors' metadata is read, and the op does not run. A program's text takes `device="cuda"`.
    """
    if isinstance(what, str):
        if args or set(kwargs) - {"device"}:
            raise OpError("argument", "a program's text takes no arguments but `device`")
        explained = Explained(report.explain(parse(what), kwargs.get("device", "cpu")))
    else:
        explained = _explain_call(what, args, kwargs)
    if explained.error and explained.error.is_malformed:
        raise explained.error
    return explained


def _explain_call(function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Explained:
    if _is_tensor(receiver := getattr(function, "__self__", None)):
        args = (receiver, *args)
    live = _Arguments()
    call = Call(
        _name_of(function), live.named(dict(zip(ascii_lowercase, args, strict=False))), live.named(kwargs)
    )
    for spec in call.operands.values():
        check_plain(spec._replace(device="cpu"))
    device = next((x.device for x in call.operands.values() if x.device != "cpu"), "cpu")
    variables = variables_of(call.arguments)
    lines = list(operand_lines(replace(call, args=call.arguments), None, variables, ()))
    lines += [f"{name} = {name}.cpu()" for x, name in variables.items() if x.device == "cpu" != device]
    lines += [f"{name}.requires_grad_()" for x, name in variables.items() if x in live.leaves]
    texts = [argument_text(value, variables) for value in call.args.values()]
    texts += [f"{name}={argument_text(value, variables)}" for name, value in call.kwargs.items()]
    lines.append(_spelled(function, call.op, texts, is_method=_is_tensor(receiver)))
    is_planned = device in _PLANNED_DEVICES
    note = "" if is_planned else f"The tensors are on `{device}`, and this is the plan for the CPU."
    return Explained(report.explain(parse("\n".join(lines)), device if is_planned else "cpu"), note)


def _name_of(function: Any) -> str:
    """Of a function, a method or a `torch.ops` overload. A function of the user's may have an op's name."""
    name = getattr(function, "__name__", "").partition(".")[0]
    owner = getattr(function, "__objclass__", None) or (
        type(x) if _is_tensor(x := getattr(function, "__self__", None)) else function
    )
    if not (name and str(getattr(owner, "__module__", "")).startswith(("torch", "opscope"))):
        words = "explain takes one op, such as `torch.add`; for other code use `with opscope.trace():`"
        raise OpError("argument", words)
    return name


def _spelled(function: Any, name: str, texts: list[str], *, is_method: bool) -> str:
    is_method |= getattr(function, "__qualname__", "").startswith("Tensor")
    if texts and (is_method or (name in METHODS and name not in FUNCTIONS)):
        return f"{texts[0]}.{name}({', '.join(texts[1:])})"
    home = str(getattr(function, "__module__", ""))
    is_functional = home.endswith(("nn.functional", "._nn")) or (name in SPELLINGS and name not in FUNCTIONS)
    return f"{'F' if is_functional else 'torch'}.{name}({', '.join(texts)})"


def _is_tensor(value: Any) -> bool:
    return isinstance(value, (Tensor, getattr(sys.modules.get("torch"), "Tensor", Tensor)))


class _Arguments:
    """As plain data, whether they are PyTorch's or the engine's."""

    def __init__(self) -> None:
        self._torch = sys.modules.get("torch")
        self._description = Description(self._torch)
        self.leaves: set[TensorSpec] = set()  # that get gradients, and so may not be written to

    def named(self, arguments: dict[str, Any]) -> dict[str, Any]:
        return {name: self._plain(value) for name, value in arguments.items()}

    def _plain(self, value: Any) -> Any:
        if isinstance(value, list | tuple):
            return tuple(map(self._plain, value))
        if isinstance(value, Tensor):
            addresses = self._description.addresses
            layout = value.dtype.name, tuple(value.shape), value.stride(), value.storage_offset()
            return TensorSpec(
                *layout, addresses.setdefault(id(value.storage), len(addresses)), value.device.type
            )
        if type(value).__module__.startswith("opscope"):
            return Symbol(f"torch.{str(value).rpartition('.')[2]}")
        if not self._torch:
            return value
        plain = self._description.arguments({"": value})[""]
        if _is_tensor(value) and value.requires_grad and value.is_leaf and self._torch.is_grad_enabled():
            self.leaves.add(plain)
        return plain
