"""Evaluating expressions. Whatever touches a tensor becomes a call to the backend."""

import ast
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from opscope.engine.core.device import Device
from opscope.engine.core.dtypes import DType
from opscope.engine.core.errors import OpError, UsageError
from opscope.engine.core.modes import modes
from opscope.engine.dispatch.registry import METHODS, PROPERTIES
from opscope.engine.dispatch.torch_names import in_torch
from opscope.engine.ops.interop.scalars import listed_items
from opscope.workbench.language import advice, arrays, limits, names, plain_values
from opscope.workbench.language.backend import Backend, Call, CallKind, Hook
from opscope.workbench.language.grammar import OPERATORS
from opscope.workbench.language.names import Builtin, Function, Method, Namespace, Record
from opscope.workbench.language.parser import Program
from opscope.workbench.language.source import ProgramError, Span

Labeller = Callable[[Any, str], None]
Printer = Callable[[list[Any], str], None]  # the values of one `print`, and what separates them

_LABEL_WIDTH = 24
_RESULT_FIELDS = ("values", "indices")
_SCALAR_BUILTINS = ("float", "int", "bool", "complex")
_DTYPE_FIELDS = ("itemsize", "is_floating_point", "is_complex", "is_signed")


@dataclass(eq=False)
class Evaluator:
    """The expressions of one program, over variables that may outlast it."""

    program: Program
    backend: Backend
    variables: dict[str, Any]
    hook: Hook
    labeller: Labeller | None
    printer: Printer | None = None
    budget: limits.ItemBudget = field(default_factory=limits.ItemBudget, init=False)

    def evaluate(self, node: ast.expr) -> Any:
        if isinstance(node, ast.Constant):
            return node.value
        try:
            return self._evaluate(node)
        except OpError as error:
            raise self.placed(error, node) from error.__cause__

    def placed(self, error: OpError, node: ast.AST) -> ProgramError:
        """The error, at `node` unless it has a place already."""
        if isinstance(error, ProgramError) and error.span:
            return error
        return ProgramError.of(error, self.program.span(node))

    def _evaluate(self, node: ast.expr) -> Any:
        match node:
            case ast.Name(id=name) if name in self.variables:
                return self.labelled(self.variables[name], name)
            case ast.Name(id=name):
                return names.global_value(name, self.variables)
            case ast.Call():
                return self._call(node)
            case ast.Attribute():
                return self.attribute(self.evaluate(node.value), node)
            case ast.UnaryOp(op=ast.USub(), operand=ast.Constant(value=int() | float() as number)):
                return -number
            case ast.UnaryOp(op=operator, operand=operand):
                return self.operate(OPERATORS[type(operator)], [self.evaluate(operand)], node)
            case ast.BinOp(left, operator, right) | ast.Compare(left, [operator], [right]):
                return self.operate(
                    OPERATORS[type(operator)], [self.evaluate(left), self.evaluate(right)], node
                )
            case ast.IfExp(test, if_true, if_false):
                if not isinstance(condition := self.evaluate(test), bool):
                    problem = f"the condition must be True or False, not {self.kind_of(condition)}"
                    raise self.placed(UsageError(f"{problem}; for tensors, use where()"), test)
                return self.evaluate(if_true if condition else if_false)
            case ast.Tuple(elts=items):
                return tuple(self._items(items))
            case ast.List(elts=items):
                return self._items(items)
            case ast.Subscript(value=value, slice=index):
                return self.operate("getitem", [self.evaluate(value), self.evaluate(index)], node)
            case ast.Slice(lower, upper, step):
                return slice(*(part and self.evaluate(part) for part in (lower, upper, step)))
        raise UsageError("`*` can unpack only inside a call, a list or a tuple")

    def _items(self, nodes: Iterable[ast.expr]) -> list[Any]:
        items = []
        for node in nodes:
            if isinstance(node, ast.Starred):
                items += self.unpacked(self.evaluate(node.value), node)
            else:
                items.append(self.evaluate(node))
        self.budget.spend_on(items)
        return items

    def unpacked(self, value: Any, node: ast.AST) -> list[Any]:
        """The items of a list or tuple, or the rows of a tensor."""
        if self.backend.is_tensor(value) and (shape := self._query("property", "shape", value, node)):
            self.budget.spend(shape[0] * limits.ITEMS_PER_TENSOR)
            return [self.operate("getitem", [value, row], node) for row in range(shape[0])]
        if not isinstance(value, tuple | list):
            raise UsageError(f"{self.kind_of(value)} has no items to unpack")
        self.budget.spend(len(value))
        return list(value)

    def operate(self, name: str, operands: list[Any], node: ast.AST) -> Any:
        receivers = operands[:1] if name == "getitem" else operands
        if any(map(self.backend.is_tensor, receivers)) and not name.startswith("is_"):
            # Python would repeat a list by a tensor's value, with no regard for the limits.
            if sequences := [value for value in receivers if isinstance(value, list | tuple | str)]:
                raise OpError("argument", f"{self.kind_of(sequences[0])} is no operand for a tensor")
            return self.call_backend("operator", name, operands, {}, node)
        if name in ("eq", "ne", "is_", "is_not"):  # `x.dtype == torch.float32`, on any backend
            operands = [self.backend.convert(v) if isinstance(v, DType | Device) else v for v in operands]
        return plain_values.operate(name, operands, self.budget)

    def attribute(self, owner: Any, node: ast.Attribute) -> Any:
        name = node.attr
        if self.backend.is_tensor(owner):
            if name in PROPERTIES:
                return self.call_backend("property", name, [owner], {}, node)
            if name in METHODS:
                raise self._at_name(node, UsageError(f"`{name}` is a method; call it: .{name}()"))
            raise self.unknown_attribute(owner, node, [*PROPERTIES, *METHODS])
        if isinstance(owner, Namespace):
            try:
                return names.member(owner, name)
            except OpError as error:
                raise self._at_name(node, error) from None
        fields = self._fields(owner, name)
        if name not in fields:
            raise self.unknown_attribute(owner, node, fields)
        return fields[name]

    def _fields(self, owner: Any, wanted: str) -> dict[str, Any]:
        match owner:
            case Record():
                return owner.fields
            case Function() | Method():
                return names.overloads(owner, wanted)
            case Builtin("Tensor"):
                return {name: Method(name) for name in METHODS}
            case DType():
                return {name: vars(owner)[name] for name in _DTYPE_FIELDS}
            case Device():
                return {"type": owner.type}
            case tuple((first, _)) if self.backend.is_tensor(first):
                return dict(zip(getattr(owner, "__match_args__", _RESULT_FIELDS), owner, strict=True))
        return {}

    def unknown_attribute(self, owner: Any, node: ast.Attribute, known: Iterable[str]) -> ProgramError:
        homes = ["torch.Tensor"] * (self.backend.is_tensor(owner) or owner == Builtin("Tensor"))
        lacks = "has no" if not in_torch(node.attr, *homes) else "of the engine's has no"
        message = f"{self.kind_of(owner)} {lacks} `{node.attr}`{advice.hint(node.attr, known, *homes)}"
        return self._at_name(node, OpError("unsupported", message))

    def _at_name(self, node: ast.Attribute, error: OpError) -> ProgramError:
        whole = self.program.span(node)
        span = whole._replace(line=whole.end_line, column=max(whole.end_column - len(node.attr), 1))
        return ProgramError.of(error, span)

    def kind_of(self, value: Any) -> str:
        if self.backend.is_tensor(value):
            return "a tensor"
        is_named = value is None or isinstance(
            value, Namespace | Function | Method | Builtin | Record | DType | Device
        )
        return f"`{value!r}`" if is_named else f"this {type(value).__name__}"

    def _call(self, node: ast.Call) -> Any:
        if isinstance(node.func, ast.Attribute):
            owner = self.evaluate(node.func.value)
            if self.backend.is_tensor(owner) and node.func.attr in METHODS:
                args, kwargs = self._arguments(node)
                return self._call_method(node.func.attr, [owner, *args], kwargs, node)
            callee = self.attribute(owner, node.func)
        else:
            callee = self.evaluate(node.func)
        if not isinstance(callee, Function | Method | Builtin):
            raise self.placed(UsageError(f"{self.kind_of(callee)} cannot be called"), node.func)
        args, kwargs = self._arguments(node)
        if isinstance(callee, Builtin):
            return self._call_builtin(callee.name, args, kwargs, node)
        if isinstance(callee, Method):
            return self._call_method(callee.name, args, kwargs, node)
        if isinstance(node.func, ast.Name) and callee.name in plain_values.SHARED_WITH_TORCH:
            flat = [item for arg in args for item in (arg if isinstance(arg, tuple | list) else [arg])]
            if flat and not kwargs and all(isinstance(item, int | float | complex) for item in flat):
                return plain_values.apply(plain_values.SHARED_WITH_TORCH[callee.name], *args)
        return self.call_backend("function", callee.name, args, kwargs, node)

    def _call_method(self, name: str, args: list[Any], kwargs: dict[str, Any], node: ast.Call) -> Any:
        if not args or not self.backend.is_tensor(args[0]):
            raise OpError("argument", f"{name}() takes a tensor first")
        if name == "type" and len(args) == 2 and isinstance(args[1], Builtin | DType):
            # `x.type(torch.LongTensor)` and `x.type(torch.long)` are `to`, which every backend knows.
            name, args = "to", [args[0], names.LEGACY_CONSTRUCTORS.get(repr(args[1]), args[1])]
        if name == "tolist":
            self.budget.spend(listed_items(self._query("property", "shape", args[0], node)))
        return self.call_backend("method", name, args, kwargs, node)

    def _leaf(self, name: str, args: list[Any], kwargs: dict[str, Any], node: ast.Call) -> Any:
        """`nn.Parameter(x)` and `Variable(x)`, which differ only in their default."""
        if not args or not self.backend.is_tensor(args[0]) or len(args) + len(kwargs) > 2:
            raise OpError("argument", f"{name}() takes a tensor, and may take requires_grad")
        flag = args[1:] or ([] if kwargs else [name == "Parameter"])
        leaf = self._query("method", "detach", args[0], node)
        return self.call_backend("method", "requires_grad_", [leaf, *flag], kwargs, node)

    def _arguments(self, node: ast.Call) -> tuple[list[Any], dict[str, Any]]:
        args, kwargs = [_as_argument(value) for value in self._items(node.args)], {}
        for keyword in node.keywords:
            if keyword.arg in kwargs:
                raise self.placed(UsageError(f"`{keyword.arg}` is given twice"), keyword)
            kwargs[str(keyword.arg)] = _as_argument(self.evaluate(keyword.value))
        if isinstance(layout := kwargs.get("layout"), str) and layout == "strided":
            del kwargs["layout"]  # the default, which each backend spells in its own way
        return args, kwargs

    def _call_builtin(self, name: str, args: list[Any], kwargs: dict[str, Any], node: ast.Call) -> Any:
        if name == "load":
            return self._load(args, kwargs, node)
        if name == "print" and self.printer:
            self.printer(args, separator if isinstance(separator := kwargs.get("sep"), str) else " ")
        if name in ("Parameter", "Variable"):
            return self._leaf(name, args, kwargs, node)
        if name == "is_tensor":
            return plain_values.apply(self.backend.is_tensor, *args, **kwargs)
        if name in names.LEGACY_CONSTRUCTORS:
            factory = "tensor" if args and isinstance(args[0], list | tuple) else "empty"
            options = kwargs | {"dtype": names.LEGACY_CONSTRUCTORS[name]}
            return self.call_backend("function", factory, args or [0], options, node)
        if len(args) == 1 and self.backend.is_tensor(args[0]):
            if name in _SCALAR_BUILTINS or name.startswith("math."):
                args = [self._query("method", "item", args[0], node)]
            elif name == "len":
                shape = self._query("property", "shape", args[0], node)
                if not shape:
                    raise OpError("shape", "a 0-dim tensor has no len()")
                return shape[0]
            elif name in ("list", "tuple", "Size"):
                args = [self.unpacked(args[0], node)]
        return plain_values.call_builtin(name, args, kwargs, self.budget)

    def _load(self, args: list[Any], kwargs: dict[str, Any], node: ast.Call) -> Any:
        if len(args) != 1 or kwargs or not isinstance(args[0], str):
            raise UsageError('load() takes one path, as in load("x.npy")')
        path = (self.program.source.folder or Path()) / args[0]
        array = arrays.map_array(path) if modes.plan_only else arrays.load_array(path)
        return self.call_backend("function", "load", [array], {}, node)

    def _query(self, kind: CallKind, name: str, tensor: Any, node: ast.AST) -> Any:
        return self.call_backend(kind, name, [tensor], {}, node)

    def call_backend(
        self, kind: CallKind, name: str, args: list[Any], kwargs: dict[str, Any], node: ast.AST
    ) -> Any:
        span = self.program.span(node)
        try:
            result = self.hook(Call(self.backend, kind, name, tuple(args), kwargs, span))
        except OpError as error:
            raise self.placed(error, node) from None
        except (MemoryError, RecursionError):
            raise
        except Exception as error:
            raise ProgramError(*self.backend.describe_error(error), span) from error
        if isinstance(result, tuple):
            self.budget.spend_on(result)
        # A tensor that was written in place keeps the name that it had.
        if self.labeller and not any(result is given for given in (*args, *kwargs.values())):
            self.labelled(result, _short_text(span, name))
        return result

    def labelled(self, value: Any, label: str) -> Any:
        if self.labeller and self.backend.is_tensor(value):
            self.labeller(value, label)
        return value


def _as_argument(value: Any) -> Any:
    return names.PYTHON_DTYPES.get(value, value) if isinstance(value, Builtin) else value


def _short_text(span: Span, name: str) -> str:
    """An expression as a tensor's label: its own text if that is short, and else its last call."""
    text = " ".join(span.text.replace("torch.", "").split())
    if len(text) <= _LABEL_WIDTH:
        return text
    return "…[…]" if name == "getitem" else f"{name.removesuffix('_')}(…)"
