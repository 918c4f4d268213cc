"""Every op, and the functions, methods and operators that its record gives rise to.

FUNCTIONS, METHODS and PROPERTIES are all that a program can reach.
"""

from collections.abc import Callable
from typing import Any

from opscope.engine.core.errors import OpError, suggestion
from opscope.engine.core.numbers import as_number
from opscope.engine.core.tensor import Tensor
from opscope.engine.core.words import type_name
from opscope.engine.dispatch.binding import how_to_import
from opscope.engine.dispatch.calls import call
from opscope.engine.dispatch.op import Form, Op
from opscope.engine.dispatch.shortcuts import with_shortcuts
from opscope.engine.dispatch.torch_names import ATEN, TRACE_HINT, in_torch
from opscope.engine.dispatch.traits import Trait


class _Functions(dict[str, Callable[..., Any]]):
    def __missing__(self, name: str) -> Callable[..., Any]:
        if not load_postponed():
            raise KeyError(name)
        return self[name]


OPS: dict[str, Op] = {}
FUNCTIONS: dict[str, Callable[..., Any]] = _Functions()
METHODS: dict[str, Callable[..., Any]] = {}
PROPERTIES: dict[str, Callable[[Tensor], Any]] = {}
SPELLINGS: dict[str, Op] = {}  # every name, alias and in-place name
FUNCTIONAL_NAMES: dict[str, str] = {}  # where `F.name` is not simply the function of that name
TAKEN_OVER: dict[str, str] = {}  # built-in names that mean a registered op, in programs
POSTPONED: list[Callable[[], object]] = []  # what is left to do for these tables to be whole

_COMMUTATIVE = frozenset({"add", "mul", "and", "or", "xor"})
_UNARY_OPERATORS = frozenset({"neg", "pos", "abs", "invert"})
_COMPARISONS = frozenset({"eq", "ne", "lt", "le", "gt", "ge"})  # Python reflects these by itself


def define(op: Op) -> Op:
    """Add an op, in all its forms."""
    assert op.name not in OPS, f"{op.name} is defined twice"
    OPS[op.name] = op
    for name in (op.name, *op.aliases):
        if op.forms & ~Form.INPLACE:
            SPELLINGS[name] = op
        if Form.FUNCTION in op.forms:
            FUNCTIONS[name] = _entry_point(op, Form.FUNCTION, name)
        if Form.METHOD in op.forms:
            add_method(name, _entry_point(op, Form.METHOD, name))
        if Form.PROPERTY in op.forms:
            add_property(name, _entry_point(op, Form.PROPERTY, name))
        if Form.INPLACE in op.forms:
            SPELLINGS[f"{name}_"] = op
            add_method(f"{name}_", _entry_point(op, Form.INPLACE, f"{name}_"))
    if op.functional_name:
        FUNCTIONAL_NAMES[op.functional_name] = op.name
    if op.operator:
        _add_operators(op, op.operator)
    return op


def load_postponed() -> bool:
    """Whether there was anything to load. There is only in a process that set `_startup.postpones_ops`."""
    had_any = bool(POSTPONED)
    while POSTPONED:
        POSTPONED.pop(0)()
    return had_any


def await_postponed() -> None:
    """Leave the rest until a function or a method is missed."""

    def missed(tensor: Tensor, name: str) -> Any:
        if not name.startswith("_"):  # as from a probe for `__array__`
            load_postponed()
        return object.__getattribute__(tensor, name)

    add_method("__getattr__", missed)


def find_op(spelling: str) -> Op:
    """The op behind a name such as `add`, `add_` or `add.out`."""
    name = spelling.removeprefix("torch.").removeprefix("aten::").removesuffix(".out")
    if name not in SPELLINGS and in_torch(name, "torch", "torch.Tensor", "torch.nn.functional", ATEN):
        raise OpError("unsupported", f"`{name}` is not in the op set{TRACE_HINT}")
    if name not in SPELLINGS:
        raise OpError("unsupported", f"there is no op named `{name}`{suggestion(name, SPELLINGS)}")
    return SPELLINGS[name if spelling.startswith("aten::") else TAKEN_OVER.get(name, name)]


def add_method(name: str, function: Callable[..., Any], *, in_programs: bool = True) -> None:
    """Attach a method to Tensor. One that hands out raw memory or runs code must stay out of programs."""
    setattr(Tensor, name, function)
    if in_programs and not name.startswith("__"):
        METHODS[name] = function


def add_property(
    name: str, getter: Callable[[Tensor], Any], setter: Callable[[Tensor, Any], Any] | None = None
) -> None:
    setattr(Tensor, name, property(getter, setter))
    PROPERTIES[name] = getter


def _entry_point(op: Op, form: Form, name: str) -> Callable[..., Any]:
    def entry(*args: object, **kwargs: object) -> Any:
        return call(op, form, args, kwargs)

    may_do_anything = op.has(Trait.USER_CODE) and not op.pointwise
    function = entry if may_do_anything else with_shortcuts(entry)
    function.__name__ = function.__qualname__ = name
    function.__module__ = "opscope.engine"
    function.__doc__ = "\n".join([op.summary, "", *op.schemas])
    return function


def _add_operators(op: Op, operator: str) -> None:
    function = _entry_point(op, Form.FUNCTION, op.name)
    if operator in _UNARY_OPERATORS:
        add_method(f"__{operator}__", function)
        return
    # With a shortcut of its own, an operator need not look at its operands twice.
    add_method(f"__{operator}__", with_shortcuts(binary_operator(function)))
    if operator in _COMPARISONS:
        return
    reflected = function if operator in _COMMUTATIVE else lambda tensor, other: function(other, tensor)
    add_method(f"__r{operator}__", with_shortcuts(binary_operator(reflected, takes_arrays=False)))
    if Form.INPLACE in op.forms:
        add_method(f"__i{operator}__", with_shortcuts(binary_operator(METHODS[f"{op.name}_"])))


def binary_operator(
    function: Callable[[Tensor, Any], Any], *, takes_arrays: bool = True
) -> Callable[[Tensor, object], Any]:
    """`function` as an operator, which leaves to Python all but tensors, numbers and NumPy arrays.

    A reflected one takes no array, or `array += tensor` would make `array` a tensor.
    """

    def operator(tensor: Tensor, other: object) -> Any:
        if isinstance(other, Tensor) or as_number(other) is not None:
            return function(tensor, other)
        if takes_arrays and hasattr(other, "__array_interface__"):
            return function(tensor, FUNCTIONS["as_tensor"](other, device=tensor.device))
        if type(other).__name__ == "Tensor" and function.__name__ not in ("eq", "ne"):
            # Python's own message would name both classes alike.
            raise TypeError(f"an engine tensor has no operators for {type_name(other)}{how_to_import(other)}")
        return NotImplemented

    return operator


for _name in ("shape", "dtype", "device", "names", "ndim", "is_cuda", "_version"):
    PROPERTIES[_name] = vars(Tensor)[_name].fget
for _name in (
    "size", "stride", "dim", "numel", "element_size", "storage_offset", "has_names",
    "is_contiguous", "is_floating_point", "is_complex",
):  # fmt: skip
    METHODS[_name] = vars(Tensor)[_name]
