"""Rewriting a program's text so that one operand of one call is different."""

import ast
from contextlib import suppress

from opscope.engine.core.errors import OpError
from opscope.engine.dispatch.trace import OpCall
from opscope.workbench.explain.tensors import tensors_of
from opscope.workbench.language import Program, Span

_TAKES_A_METHOD = (ast.Name, ast.Call, ast.Attribute, ast.Subscript)


def with_method(expression: str, method: str) -> str:
    """`expression.method()`, with parentheses if the expression needs them."""
    try:
        needs_parentheses = not isinstance(ast.parse(expression, mode="eval").body, _TAKES_A_METHOD)
    except SyntaxError:  # no text, a shortened label, or text that continues inside brackets
        needs_parentheses = "\n" in expression
    return f"({expression}){method}" if needs_parentheses else expression + method


def change_operand(program: Program, call: OpCall, label: str, method: str) -> str:
    """The program's text with `method` applied to an operand of `call`.

    A variable is assigned afresh just before the call's statement, so that it keeps its name in the plan.
    """
    statement, node = _call_site(program, call)
    operand = _operand_node(call, node, label)
    if not isinstance(operand, ast.Name):
        if isinstance(getattr(operand, "ctx", None), ast.Store):
            raise OpError("unsupported", f"`{label}` is assigned to here; give it a name first")
        span = program.span(operand)
        return _replaced(span, with_method(span.text, method))
    span = program.span(statement)
    margin = span.source.lines[span.line - 1][: span.column - 1]
    separator = "; " if margin.strip(" \t>.") else f"\n{margin}"
    return _replaced(span, f"{operand.id} = {operand.id}{method}{separator}{span.text}")


def expressions_of(call: OpCall) -> dict[str, str]:
    """The program's text for those of a call's tensors, and lists of them, that stand in it."""
    if call.is_backward or not call.position:
        return {}
    text = " ".join(line.partition("#")[0] for line in call.position.text.splitlines())
    try:
        statement = ast.parse(text.strip()).body[0]
    except (SyntaxError, IndexError):
        return {}
    node, found = statement.value if isinstance(statement, ast.Expr) else statement, {}
    for argument, info in tensors_of(call).items():
        if "[" not in argument:
            with suppress(OpError):
                found[argument] = ast.unparse(_operand_node(call, node, info.label))
        elif not found and isinstance(node, ast.Call) and node.args:
            found[argument.partition("[")[0]] = ast.unparse(node.args[0])
    return found


def replace_call(program: Program, call: OpCall, text: str) -> str:
    """The program's text with an expression in place of `call`, or of the first of its results."""
    statement, node = _call_site(program, call)
    if len(call.results) > 1:
        match next(outer for outer in ast.walk(statement) if node in ast.iter_child_nodes(outer)):
            case ast.Attribute(attr="values") | ast.Subscript(slice=ast.Constant(value=0)) as first:
                node = first
            case outer if not isinstance(outer, ast.Expr):
                raise OpError("unsupported", f"`{text}` gives no indices, and the program may need them")
    return _replaced(program.span(node), text)


def ending_at(program: Program, call: OpCall) -> str:
    """The program's text up to `call`, which is then its last."""
    statement, node = _call_site(program, call)
    start = program.span(statement)
    before = [*start.source.lines[: start.line - 1], start.source.lines[start.line - 1][: start.column - 1]]
    text = program.span(node).text
    return "\n".join(before) + (f"({text})" if "\n" in text and isinstance(node, ast.expr) else text)


def _replaced(span: Span, text: str) -> str:
    lines = span.source.lines
    before = [*lines[: span.line - 1], lines[span.line - 1][: span.column - 1]]
    after = [lines[span.end_line - 1][span.end_column - 1 :], *lines[span.end_line :]]
    return "\n".join(before) + text + "\n".join(after)


def _call_site(program: Program, call: OpCall) -> tuple[ast.stmt, ast.AST]:
    """The innermost statement and node that stand where the call was made."""
    statements = [node for top in program.statements for node in ast.walk(top) if isinstance(node, ast.stmt)]
    sites = [
        (statement, node)
        for statement in statements
        for node in ast.walk(statement)
        if isinstance(node, ast.expr | ast.stmt)
        and call.position
        and program.span(node)[1:] == call.position[1:]
    ]
    if call.is_backward or not sites:
        raise OpError("unsupported", "autograd made this call, so its operands are not in the program's text")
    return sites[-1]


def _operand_node(call: OpCall, node: ast.AST, label: str) -> ast.expr:
    positional, keywords = _arguments(node)
    for argument in (*positional, *keywords.values()):
        if isinstance(argument, ast.Name) and argument.id == label:
            return argument
    tensors = tensors_of(call)
    name = next((name for name, info in tensors.items() if info.label == label), None)
    if name in keywords:
        return keywords[name]
    unnamed = [other for other in tensors if other not in keywords]
    variables = {info.label for info in tensors.values()}
    candidates = [argument for argument in positional if _may_be_tensor(argument, variables)]
    if name is None or len(candidates) < len(unnamed):
        raise OpError("unsupported", f"`{label}` is not a tensor that the program passes to this call")
    return candidates[unnamed.index(name)]


def _arguments(node: ast.AST) -> tuple[list[ast.expr], dict[str | None, ast.expr]]:
    """The expressions that a node passes to its op, with lists opened up."""
    match node:
        case ast.Call(func=function, args=args, keywords=keywords):
            receiver = [function.value] if isinstance(function, ast.Attribute) else []
            items = [
                item
                for arg in args
                for item in (arg.elts if isinstance(arg, ast.List | ast.Tuple) else [arg])
            ]
            return [*receiver, *items], {keyword.arg: keyword.value for keyword in keywords}
        case ast.Subscript(value=value) | ast.Attribute(value=value):
            return [value], {}
    return [child for child in ast.iter_child_nodes(node) if isinstance(child, ast.expr)], {}


def _may_be_tensor(node: ast.expr, variables: set[str]) -> bool:
    """False for literals, modules, and variables that are not among the call's tensors."""
    match node:
        case ast.Name(id=name):
            return name in variables
        case ast.Attribute(attr="nn" | "functional" | "special" | "linalg" | "ops" | "aten"):
            return False
    return any(isinstance(inner, ast.Name) for inner in ast.walk(node))
