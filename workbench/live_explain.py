"""`opscope.explain`, for a program's text or for a call on live tensors."""

import sys
from collections.abc import Callable
from dataclasses import replace
from string import ascii_lowercase
from typing import Any

from rich.text import Text

from opscope.engine.core.errors import REJECTIONS, OpError
from opscope.engine.core.tensor import Tensor
from opscope.engine.dispatch.registry import FUNCTIONS, OPS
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
from opscope.workbench.trace.programs import argument_text, check_plain, in_public_terms

_PLANNED_DEVICES = ("cpu", "cuda", "cuda-sim")
_NAMESPACES = ("torch", "torch.nn.functional", "torch.special", "torch.linalg", "torch.fft")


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
    if explained.error and explained.error.kind not in REJECTIONS:  # opscope's refusal, and not PyTorch's
        raise explained.error
    return explained


def _explain_call(function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Explained:
    spelling, receiver = _spelling_of(function), getattr(function, "__self__", None)
    args = (receiver, *args) if _is_tensor(receiver) else args
    live, keywords = _Arguments(), {name: x for name, x in kwargs.items() if name != "generator"}
    schema = getattr(function, "_schema", None)  # an overload of ATen's has one
    names = [argument.name for argument in schema.arguments] if schema else ascii_lowercase
    call = Call(
        spelling.rpartition(".")[2], live.named(dict(zip(names, args, strict=False))), live.named(keywords)
    )
    call = in_public_terms(call) if schema else call
    for spec in call.operands.values():
        check_plain(spec._replace(device="cpu"))
    device = next((x.device for x in call.operands.values() if x.device != "cpu"), "cpu")
    variables = variables_of(call.arguments)
    lines = list(operand_lines(replace(call, args=call.arguments), None, variables, ()))
    lines += [f"{name} = {name}.cpu()" for x, name in variables.items() if x.device == "cpu" != device]
    lines += [f"{name}.requires_grad_()" for x, name in variables.items() if x in live.leaves]
    values = list(call.args.values())
    if spelling == ".__getitem__" and type(args[-1]) is tuple:  # its parts are no list
        values[-1:] = values[-1]
    texts = [argument_text(value, variables) for value in values]
    texts += [f"{name}={argument_text(value, variables)}" for name, value in call.kwargs.items()]
    lines.append(_spelled(spelling, texts))
    is_planned = device in _PLANNED_DEVICES
    note = "" if is_planned else f"The tensors are on `{device}`, and this is the plan for the CPU."
    explanation = report.explain(parse("\n".join(lines)), device if is_planned else "cpu")
    asked = [x for x in explanation.calls if x.call.position and x.call.position.line == len(lines)]
    if asked and not (
        explanation.run.error or explanation.selected in asked
    ):  # a view, passed over otherwise
        explanation = explanation.choose(asked[-1].number)
    return Explained(explanation, note)


def _spelling_of(function: Any) -> str:
    """As a program has it; a method's begins with a dot. A function of the user's may have an op's name."""
    name, home = getattr(function, "__name__", ""), str(getattr(function, "__module__", ""))
    if _is_tensor(getattr(function, "__self__", None)):
        return f".{name}"
    if home.startswith("torch._ops"):
        return f"torch.ops.{str(function).removesuffix('.' + getattr(function, '_overloadname', '?'))}"
    if home == "opscope.engine":
        return f"torch.{name}" if name in FUNCTIONS else f".{name}"
    for path in _NAMESPACES:
        members = vars(sys.modules[path]) if path in sys.modules else {}
        if found := [key for key, value in members.items() if value is function]:
            return f"{path}.{name if name in found else found[0]}"
    if name and getattr(getattr(sys.modules.get("torch"), "Tensor", None), name, None) is function:
        return f".{name}"
    raise OpError(
        "argument", "explain takes one op, such as `torch.add`; for other code use `with opscope.trace():`"
    )


def _spelled(spelling: str, texts: list[str]) -> str:
    if not (spelling.startswith(".") and texts):
        return f"{spelling}({', '.join(texts)})"
    receiver, *rest = texts
    if spelling == ".__getitem__":
        return f"{receiver}[{', '.join(rest)}]"
    operator = next((op for op in OPS.values() if spelling == f".__{op.operator}__"), None)
    return f"{receiver}{f'.{operator.name}' if operator else spelling}({', '.join(rest)})"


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
        if isinstance(value, slice):
            return Symbol(
                ":".join("" if x is None else str(int(x)) for x in (value.start, value.stop, value.step))
            )
        if value is Ellipsis:
            return Symbol("...")
        if type(value).__module__ == "numpy" and not value.shape:
            return value.item()
        if type(value).__module__.startswith("opscope"):
            return Symbol(f"torch.{str(value).rpartition('.')[2]}")
        if not self._torch:
            return value
        plain = self._description.arguments({"": value})[""]
        if (
            _is_tensor(value)
            and value.requires_grad
            and (value if value._base is None else value._base).is_leaf
            and self._torch.is_grad_enabled()
        ):
            self.leaves.add(plain)
        return plain
