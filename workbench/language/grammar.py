"""Which of Python's syntax belongs to the language, and what to say about the rest."""

import ast
import re

from opscope.engine.core.errors import UsageError
from opscope.workbench.language import limits
from opscope.workbench.language.names import MODULES

# By their names in the `operator` module.
OPERATORS: dict[type[ast.AST], str] = {
    ast.Add: "add", ast.Sub: "sub", ast.Mult: "mul", ast.Div: "truediv", ast.FloorDiv: "floordiv",
    ast.Mod: "mod", ast.Pow: "pow", ast.MatMult: "matmul", ast.LShift: "lshift", ast.RShift: "rshift",
    ast.BitAnd: "and_", ast.BitOr: "or_", ast.BitXor: "xor", ast.USub: "neg", ast.UAdd: "pos",
    ast.Invert: "invert", ast.Eq: "eq", ast.NotEq: "ne", ast.Lt: "lt", ast.LtE: "le", ast.Gt: "gt",
    ast.GtE: "ge", ast.Is: "is_", ast.IsNot: "is_not",
}  # fmt: skip

_PLAIN = {
    ast.Expr, ast.Assign, ast.AugAssign, ast.Delete, ast.Pass, ast.With, ast.withitem, ast.alias, ast.Name,
    ast.Call, ast.Subscript, ast.Slice, ast.Tuple, ast.List, ast.Starred, ast.BinOp, ast.IfExp,
}  # fmt: skip

_SURROGATE = re.compile("[\ud800-\udfff]")
_LOOPS = "loops are not part of the language; write the calls out, or parametrise a scenario"
_COMPREHENSIONS = "comprehensions are not part of the language; write the items out, or use arange()"
_FUNCTIONS = "a program cannot define functions or classes; register an op with --plugin"
_BRANCHES = "conditional blocks are not part of the language; keep the branch that matters, or use where()"
_LOGIC = "`and`, `or`, `not` and `in` are not part of the language; use &, | and ~ on tensors"
_REFUSALS: dict[type[ast.AST], str] = {
    **dict.fromkeys((ast.For, ast.AsyncFor, ast.While), _LOOPS),
    **dict.fromkeys((ast.ListComp, ast.SetComp, ast.DictComp, ast.GeneratorExp), _COMPREHENSIONS),
    **dict.fromkeys((ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda, ast.ClassDef), _FUNCTIONS),
    **dict.fromkeys((ast.If, ast.Match), _BRANCHES),
    **dict.fromkeys((ast.Dict, ast.Set), "dicts and sets are not part of the language"),
    ast.BoolOp: _LOGIC,
    ast.JoinedStr: "f-strings are not part of the language; print the value itself",
    ast.Assert: "`assert` is not part of the language; put expectations in a scenario file",
    ast.Try: "`try` is not part of the language; a scenario can expect an error",
    ast.AnnAssign: "type annotations are not part of the language; write `name = value`",
}


def check_node(node: ast.AST) -> None:
    """Refuse a node that is outside the language. Its children are not looked at."""
    if type(node) in _PLAIN:
        return
    match node:
        case ast.Constant(value=value):
            if isinstance(value, bytes):
                raise UsageError("bytes are not part of the language")
            if isinstance(value, str) and _SURROGATE.search(value):
                raise UsageError("this string holds half of a surrogate pair, which is not text")
            if isinstance(value, int):
                limits.check_integer_bits(value.bit_length())
        case ast.Attribute(attr=name):
            if name.startswith("__") and name != "__version__":
                raise UsageError(f"`{name}` is Python's own; a program reaches only the op set")
        case ast.keyword(arg=name):
            if name is None:
                raise UsageError("`**` arguments are not part of the language; name each keyword")
        case ast.UnaryOp(op=operator) | ast.Compare(ops=[operator]):
            if type(operator) not in OPERATORS:
                raise UsageError(_LOGIC)
        case ast.Compare():
            raise UsageError("comparisons cannot be chained; write (a < b) & (b < c)")
        case ast.Import(names=aliases):
            for alias in aliases:
                _check_module(alias.name)
        case ast.ImportFrom(module=module, level=level):
            _check_module("." * level + (module or ""))
        case _:
            raise UsageError(_REFUSALS.get(type(node), "this Python is not part of the language"))


def _check_module(name: str) -> None:
    if name.partition(".")[0] not in MODULES:
        raise UsageError(f"a program cannot import `{name}`; it knows only torch, math and numpy")
