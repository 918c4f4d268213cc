"""A kernel's source as a Python function that means what Triton's compiler takes it to mean.

The compiler reads `and`, `not`, `min`, `range` and even `x = 0` in its own way. Each becomes a call of a
function below.
"""

import ast
import builtins
import inspect
import sys
import textwrap
from collections.abc import Callable, Iterator
from functools import reduce
from types import CellType, CodeType, FunctionType
from typing import Any

import triton.language as tl

from opscope.workbench.diagnose.triton import runs

_RUNTIME = "_opscope_runtime"
_REPLACED = {"min": "smallest", "max": "largest", "range": "counting", "print": "nothing"}
_CONSTEXPR = ("constexpr", "constexpr'")


class Divergent(NotImplementedError):
    """A branch on a whole block."""


def rewritten(function: Any) -> Callable[..., Any]:
    """It has the original's globals, cells and line numbers."""
    lines, first_line = inspect.getsourcelines(function)
    source, code = "".join(lines), function.__code__
    # Dedenting fails on a docstring or comment that starts further left than the `def`.
    tree: Any = ast.parse("if 1:\n" + (source if source[0].isspace() else textwrap.indent(source, " ")))
    definition = ast.increment_lineno(tree.body[0].body[0], first_line - 2)
    definition.decorator_list = []
    known = {*function.__globals__, *code.co_varnames, *code.co_freevars}
    definition = _Rewriter({k: x for k, x in _REPLACED.items() if k not in known}).visit(definition)
    enclosing: Any = ast.parse(f"def enclosing({', '.join([_RUNTIME, *code.co_freevars])}): pass")
    enclosing.body[0].body = [definition]
    module = compile(ast.fix_missing_locations(enclosing), code.co_filename, "exec")
    code = _inner(_inner(module, "enclosing"), code.co_name)
    cells = dict(zip(function.__code__.co_freevars, function.__closure__ or (), strict=True))
    cells |= {_RUNTIME: CellType(sys.modules[__name__])}
    cells.setdefault(code.co_name, CellType(function.__globals__.get(code.co_name)))  # if it calls itself
    closure = tuple(cells[name] for name in code.co_freevars)
    return FunctionType(code, function.__globals__, code.co_name, function.__defaults__, closure)


def _inner(code: CodeType, name: str) -> CodeType:
    return next(x for x in code.co_consts if isinstance(x, CodeType) and x.co_name == name)


def _runtime(name: str, at: ast.AST) -> Any:
    return ast.copy_location(ast.Attribute(ast.Name(_RUNTIME, ast.Load()), name, ast.Load()), at)


def _call(name: str, *args: Any) -> Any:
    return ast.copy_location(ast.Call(_runtime(name, args[0]), list(args), []), args[0])


def _deferred(node: ast.expr) -> ast.expr:
    return ast.copy_location(ast.Lambda(ast.arguments([], [], None, [], [], None, []), node), node)


class _Rewriter(ast.NodeTransformer):
    def __init__(self, replaced: dict[str, str]) -> None:
        self._replaced = replaced

    def visit(self, node: Any) -> Any:
        match self.generic_visit(node):
            case ast.Name(id=name) if name in self._replaced:
                return _runtime(self._replaced[name], node)
            case ast.Assign(targets=[ast.Tuple() | ast.List()]):
                node.value = _call("unpacked", node.value)
            case ast.AnnAssign(annotation=kind) if ast.unparse(kind).endswith(_CONSTEXPR):
                node.value = node.value and _call("plain", node.value)
            case ast.Assign(value=value) | ast.AnnAssign(value=value) if value:
                node.value = _call("assigned", value)
            case ast.BoolOp(op=op, values=values):
                return _call("both" if isinstance(op, ast.And) else "either", *map(_deferred, values))
            case ast.UnaryOp(op=ast.Not(), operand=operand):
                return _call("negation", operand)
            case ast.Compare(ops=[ast.Is() | ast.IsNot()], left=left, comparators=[right]):
                node.left, node.comparators = _call("plain", left), [_call("plain", right)]
            case ast.Attribute(attr="value", value=value, ctx=ast.Load()):
                return _call("value_of", value)
            case ast.If(test=test) | ast.IfExp(test=test):
                node.test = _call("truth", test)
            case ast.While(test=test):
                node.test = _call("goes_on", test)
            case ast.Assert():  # a GPU heeds these only in a debug build
                return ast.copy_location(ast.Pass(), node)
        return node


def plain(value: Any) -> Any:
    return value.value if isinstance(value, tl.constexpr) else value


def value_of(owner: Any) -> Any:
    """Constants are plain Python values here, so most have no `.value` to take."""
    return getattr(owner, "value", owner)


def assigned(value: Any) -> Any:
    value = plain(value)
    return tl.core.to_tensor(value) if isinstance(value, int | float) else value


def unpacked(values: Any) -> list[Any]:
    return [assigned(value) for value in values]


def truth(value: Any) -> bool:
    if not isinstance(value, tl.tensor):
        return bool(value)
    if value.handle.data.size > 1:
        raise Divergent("Triton cannot branch on a block of more than one value")
    return bool(value.handle.data.item())


def goes_on(value: Any) -> bool:
    runs.current.spend(1)
    runs.current.mind_the_time()
    return truth(getattr(value, "condition", value))


def both(*operands: Callable[[], Any]) -> Any:
    return _joined(operands, tl.tensor.logical_and, decisive=False)


def either(*operands: Callable[[], Any]) -> Any:
    return _joined(operands, tl.tensor.logical_or, decisive=True)


def _joined(operands: Any, join: Any, *, decisive: bool) -> Any:
    """Only a constant cuts it short. Tensors are joined lane by lane."""
    tensors = []
    for operand in operands:
        if isinstance(value := operand(), tl.tensor):
            tensors.append(value)
        elif bool(value) is decisive:
            return value
    return reduce(join, tensors) if tensors else value


def negation(value: Any) -> Any:
    return value.__not__() if isinstance(value, tl.tensor) else not value


def smallest(*values: Any) -> Any:
    return reduce(tl.minimum, values) if _has_tensor(values) else builtins.min(*map(plain, values))


def largest(*values: Any) -> Any:
    return reduce(tl.maximum, values) if _has_tensor(values) else builtins.max(*map(plain, values))


def nothing(*_: Any, **__: Any) -> None:
    pass


def counting(arg1: Any, arg2: Any = None, step: Any = None, *_: Any, **__: Any) -> Iterator[Any]:
    """The variable of a loop is a tensor, and so it wraps like one."""
    bounds = [tl.core.to_tensor(x) for x in _bounds(arg1, arg2, step)]
    dtype = (bounds[0] + bounds[1] + bounds[2]).dtype
    trips: Any = range(*(x.handle.data.item() for x in bounds))
    if runs.current.is_skimming and len(trips) > 2:
        trips = (trips[0], trips[-1])
    runs.current.spend(len(trips))
    for number in trips:
        runs.current.mind_the_time()
        yield tl.full((), number, dtype)


def unrolled(arg1: Any, arg2: Any = None, step: Any = None) -> range:
    return range(*_bounds(arg1, arg2, step))


def _bounds(arg1: Any, arg2: Any, step: Any) -> tuple[Any, Any, Any]:
    start, end = (0, arg1) if plain(arg2) is None else (arg1, arg2)
    return start, end, 1 if plain(step) is None else step


def _has_tensor(values: Any) -> bool:
    return any(isinstance(value, tl.tensor) for value in values)
