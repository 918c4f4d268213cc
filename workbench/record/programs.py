"""An ATen call as a program. Some of ATen's inner ops go by their public names."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

from opscope.engine.core.errors import OpError
from opscope.engine.dispatch.op import Form
from opscope.engine.dispatch.registry import FUNCTIONS, METHODS, SPELLINGS
from opscope.engine.ops.losses import REDUCTIONS
from opscope.workbench.record.journal import Captured, Operand
from opscope.workbench.record.operands import dtype_of, operand_lines, variables_of

_PUBLIC_NAMES = {
    "_local_scalar_dense": "item",
    "_unsafe_view": "view",
    "_reshape_alias": "as_strided",
    "lift_fresh": "alias",
    "split_with_sizes": "split",
    "unsafe_split": "split",
    "unsafe_split_with_sizes": "split",
    "_softmax": "softmax",
    "_log_softmax": "log_softmax",
    "_conj_physical": "conj_physical",
    "__lshift__": "bitwise_left_shift",
    "__rshift__": "bitwise_right_shift",
    "__ilshift__": "bitwise_left_shift_",
    "__irshift__": "bitwise_right_shift_",
}
_FOREACH_NAMES = {
    "norm": "linalg_vector_norm",
    "maximum": "clamp_min",
    "maximum_": "clamp_min_",
    "minimum": "clamp_max",
    "minimum_": "clamp_max_",
}


class MissingOp(OpError):
    def __init__(self) -> None:
        super().__init__("unsupported", "not in the op set")


def in_public_terms(call: Captured) -> Captured:
    name = (_FOREACH_NAMES if call.foreach else _PUBLIC_NAMES).get(call.op, call.op)
    args = dict(call.args)
    kwargs = {key: value for key, value in call.kwargs.items() if value is not None}
    if args.pop("half_to_float", False):
        kwargs["dtype"] = "torch.float32"
    if name == "mse_loss" and "reduction" in args:
        kwargs["reduction"] = repr(REDUCTIONS[args.pop("reduction")])
    if call.foreach and "scalars" in args and name.startswith("addc"):
        kwargs["value"] = args.pop("scalars")
    return replace(call, op=name, args=args, kwargs=kwargs)


def programs_of(call: Captured, values_folder: str) -> Iterator[str]:
    """Ways to write the call, with ever more arguments by keyword: Python's binding wants some so."""
    spell = _speller(call)
    if call.obstacle:
        raise OpError("unsupported", call.obstacle)
    for result in call.results:
        dtype_of(result)
    variables = variables_of(call.args | call.kwargs)
    lines = list(operand_lines(call, SPELLINGS.get(call.op), variables, values_folder))
    texts = {name: _text(value, variables) for name, value in (call.args | call.kwargs).items()}
    values, keywords = list(texts.values()), [f"{name}={text}" for name, text in texts.items()]
    for count in range(len(call.args), 0, -1) or [0]:
        yield "\n".join([*lines, spell([*values[:count], *keywords[count:]])])


def _speller(call: Captured) -> Callable[[list[str]], str]:
    name = call.op
    receiver, value = next(iter(call.args.items()), ("", None))
    is_method = name in METHODS and isinstance(value, Operand)
    if is_method and (name not in FUNCTIONS or (receiver == "self" and "out" not in call.kwargs)):
        return lambda arguments: f"{arguments[0]}.{name}({', '.join(arguments[1:])})"
    if name in FUNCTIONS and "::" not in name:
        return lambda arguments: f"torch.{name}({', '.join(arguments)})"
    functional = name.removesuffix("_")
    if functional in SPELLINGS and Form.INPLACE_FLAG in SPELLINGS[functional].forms:
        return lambda arguments: f"F.{functional}({', '.join(arguments)}, inplace=True)"
    if call.obstacle and name in METHODS:
        raise OpError("unsupported", call.obstacle)
    raise MissingOp


def _text(value: Any, variables: dict[Operand, str]) -> str:
    if isinstance(value, Operand):
        return variables[value]
    if isinstance(value, tuple):
        return f"[{', '.join(_text(item, variables) for item in value)}]"
    return str(value)
