"""What the user's source calls the operands of a traced call."""

import ast
from contextlib import suppress

from opscope.workbench.calls import TensorSpec
from opscope.workbench.explain.findings.kernels import KERNELS
from opscope.workbench.explain.findings.work import plain_name
from opscope.workbench.trace.observations import TracedCall

_LONGEST_NAME = 60
_LIBRARIES = frozenset({"torch", "F", "nn", "functional", "linalg", "special", "aten", "th"})
_OF_A_MODULE = ("weight", "bias")


def names_in(traced: TracedCall) -> dict[str, str]:
    """For each tensor argument, and each list of them. One that the source lacks goes by its shape."""
    names = {name: shape_name(spec) for name, spec in traced.call.operands.items()}
    with suppress(SyntaxError, ValueError, IndexError, RecursionError):
        statement = ast.parse(" ".join(x.partition("#")[0] for x in traced.expression.splitlines())).body[0]
        nodes = _arguments(traced, statement.value if isinstance(statement, ast.Expr) else statement)
        for name, node in nodes.items():
            items = dict(enumerate(node.elts)) if isinstance(node, ast.List | ast.Tuple) else {}
            if len(text := ast.unparse(node)) > _LONGEST_NAME or isinstance(node, ast.Constant | ast.Starred):
                continue
            names[name] = text
            for position, item in enumerate(x for x in names if x.startswith(f"{name}[")):
                names[item] = ast.unparse(items[position]) if position in items else f"{text}[{position}]"
    return names


def shape_name(spec: TensorSpec) -> str:
    return f"<tensor {'×'.join(map(str, spec.shape))}>"


def _arguments(traced: TracedCall, node: ast.AST) -> dict[str, ast.expr]:
    names = list(traced.call.args)
    tensors = [name for name in names if name in traced.call.operands]
    # An inner op of a composite may take other tensors than the source gave, or take them in another order.
    is_direct = len(traced.outer) < 2 and plain_name(traced.call.op) in map(
        plain_name, (traced.call.op, *traced.outer)[-1:]
    )
    match node:
        case (
            ast.BinOp(left=left, right=right)
            | ast.AugAssign(target=left, value=right)
            | ast.Compare(left=left, comparators=[right])
        ):
            sides = [side for side in (left, right) if not isinstance(side, ast.Constant)]
            return dict(zip(tensors, sides, strict=True)) if len(tensors) == len(sides) else {}
        case ast.UnaryOp(operand=operand) | ast.Subscript(value=operand, ctx=ast.Load()):
            return dict(zip(tensors, [operand], strict=False))
        case ast.Call(func=function, args=args, keywords=keywords):
            called = function.attr if isinstance(function, ast.Attribute) else ast.unparse(function)
            if not _names_the_op(traced, called):
                return _of_module(traced, function, args, tensors)
            if (
                isinstance(function, ast.Attribute)
                and ast.unparse(function.value).split(".")[-1] not in _LIBRARIES
            ):
                args = [function.value, *args]
            if names[:1] == ["weight"]:  # `F.embedding` takes its table second
                return dict(zip(names, args[1::-1], strict=False))
            if not is_direct:
                return (
                    dict(zip(tensors[:1], args, strict=False))
                    if len(tensors) == 1 or "input" in tensors
                    else {}
                )
            return dict(zip(names, args, strict=False)) | {
                x.arg: x.value for x in keywords if x.arg in tensors
            }
    return {}


def _names_the_op(traced: TracedCall, called: str) -> bool:
    """Or else it names a module, as `self.softmax` does."""
    if (traced.call.site.module or "").rpartition(".")[2] == called:
        return False
    ops, kernel = [plain_name(op) for op in (traced.call.op, *traced.outer)], KERNELS.get(called)
    is_alias = kernel is not None and kernel.loop != "elementwise" and kernel is KERNELS.get(ops[0])
    return is_alias or plain_name(called) in ops


def _of_module(
    traced: TracedCall, module: ast.expr, args: list[ast.expr], tensors: list[str]
) -> dict[str, ast.expr]:
    """In `self.norm(x)`, a module of torch's own passes its parameters and its one input."""
    if traced.call.site.module is None or len(args) != 1:
        return {}
    found: dict[str, ast.expr] = {x: ast.Attribute(module, x) for x in _OF_A_MODULE if x in tensors}
    inputs = [name for name in tensors if name in ("input", "indices") or tensors == [name]]
    return found | dict(zip(inputs[:1], args, strict=False))
