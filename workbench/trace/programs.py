"""A traced call as a program. Some of ATen's inner ops go by their public names."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

from opscope.engine.core.device import CPU, Device
from opscope.engine.core.errors import OpError
from opscope.engine.dispatch.aten_names import public_name
from opscope.engine.dispatch.op import Form
from opscope.engine.dispatch.registry import FUNCTIONS, METHODS, SPELLINGS
from opscope.engine.dispatch.traits import Role
from opscope.engine.ops.losses import REDUCTIONS
from opscope.workbench.calls import Call, Symbol, TensorSpec
from opscope.workbench.language import Run, parse, run_program
from opscope.workbench.language.backend import CallKind
from opscope.workbench.trace.operands import LAZY_KINDS, dtype_of, operand_lines, variables_of

# A program's device is the replay's.
_PLACEMENT = frozenset({"device", "pin_memory", "non_blocking", "generator", "implicit"})
_STRIDED = Symbol("torch.strided")


class MissingOp(OpError):
    def __init__(self) -> None:
        super().__init__("unsupported", "not in the op set")


def in_public_terms(call: Call) -> Call:
    """For a foreach op, it takes one of the parts."""
    name = public_name(call.op)
    args = {key: value for key, value in call.args.items() if key not in _PLACEMENT}
    kwargs = {k: x for k, x in call.kwargs.items() if k not in _PLACEMENT and x not in (None, _STRIDED)}
    if args.pop("half_to_float", False):
        kwargs["dtype"] = Symbol("torch.float32")
    for key in SPELLINGS[name].arguments_with(Role.LOSS_REDUCTION) if name in SPELLINGS else ():
        if key in args:
            args[key] = REDUCTIONS[args[key]]
        kwargs |= {option: args.pop(option) for option in list(args)[2:]}  # Python has them in another order
    if "scalars" in args and "tensor2" in args:
        kwargs["value"] = args.pop("scalars")
    return replace(call, op=name, args=args, kwargs=kwargs)


def programs_of(call: Call, value_files: tuple[str, ...] = ()) -> Iterator[str]:
    """Ways to write the call, with ever more arguments by keyword: Python's binding wants some so.

    `value_files` has a file for each storage. Without them, values are made up. Raises OpError.
    """
    spell = _speller(call)
    for tensor in (*call.operands.values(), *call.results):
        check_plain(tensor)
    variables = variables_of(call.arguments)
    lines = list(operand_lines(call, SPELLINGS.get(call.op), variables, value_files))
    texts = {name: argument_text(value, variables) for name, value in call.arguments.items()}
    values, keywords = list(texts.values()), [f"{name}={text}" for name, text in texts.items()]
    for count in range(len(call.args), 0, -1) or [0]:
        yield "\n".join([*lines, spell([*values[:count], *keywords[count:]])])


def plan_program(call: Call, device: Device = CPU) -> tuple[int, Run]:
    """Which of the ways to write the call the engine takes first, and its plan. Raises OpError if none."""
    refusals = []
    for position, program in enumerate(programs_of(call)):
        run = run_program(parse(program), device, plan_only=True)
        if not run.error or run.needs_values or run.error.kind not in ("argument", "unsupported"):
            return position, run
        refusals.append(run.error)
    raise refusals[0]


def check_plain(tensor: TensorSpec) -> None:
    if tensor.kind.startswith(("nested", "sparse")):
        raise OpError("unsupported", "a tensor is nested or sparse")
    if tensor.device == "meta":
        raise OpError("unsupported", "a tensor is on the meta device")
    if tensor.kind and tensor.kind not in LAZY_KINDS:
        raise OpError("unsupported", f"a tensor is a {tensor.kind}")
    dtype_of(tensor)


def spelling_of(call: Call) -> tuple[CallKind, str, dict[str, Any]]:
    """How the engine is asked for it: as a method or a function, by which name, and with which keywords."""
    name = call.op
    receiver, value = next(iter(call.args.items()), ("", None))
    is_method = name in METHODS and isinstance(value, TensorSpec)
    if is_method and (name not in FUNCTIONS or (receiver == "self" and "out" not in call.kwargs)):
        return "method", name, {}
    if name in FUNCTIONS and "::" not in name:
        return "function", name, {}
    functional = name.removesuffix("_")
    if functional in SPELLINGS and Form.INPLACE_FLAG in SPELLINGS[functional].forms:
        return "function", functional, {"inplace": True}
    raise MissingOp


def _speller(call: Call) -> Callable[[list[str]], str]:
    kind, name, in_place = spelling_of(call)
    if kind == "method":
        return lambda arguments: f"{arguments[0]}.{name}({', '.join(arguments[1:])})"
    if in_place:
        return lambda arguments: f"F.{name}({', '.join(arguments)}, inplace=True)"
    return lambda arguments: f"torch.{name}({', '.join(arguments)})"


def argument_text(value: Any, variables: dict[TensorSpec, str]) -> str:
    match value:
        case TensorSpec():
            return variables[value]
        case Symbol(text) if text.startswith("<"):
            raise OpError("unsupported", f"an argument is a {text.strip('<>')}")
        case Symbol(text):
            return text
        case tuple():
            return f"[{', '.join(argument_text(item, variables) for item in value)}]"
        case complex():
            return f"complex({value.real}, {value.imag})"
    return repr(value)
