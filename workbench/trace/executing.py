"""Running a script's source. Pasted text gets what a notebook or a prompt would have given it."""

import ast
import builtins
import linecache
import sys
from collections.abc import Iterator
from importlib import import_module
from pathlib import Path
from symtable import SymbolTable, symtable
from time import perf_counter
from typing import Any

from opscope.workbench.trace.launch import TIMER, Launch

_USUAL_MODULES = {
    "torch": "torch", "nn": "torch.nn", "F": "torch.nn.functional", "optim": "torch.optim",
    "np": "numpy", "numpy": "numpy", "math": "math", "time": "time", "timeit": "timeit",
}  # fmt: skip
_SECONDS_OF_A_RUN = 0.05


def execute(launch: Launch, path: str, namespace: dict[str, Any]) -> None:
    source = Path(path).read_bytes() if launch.code is None else launch.code
    if launch.code is not None:
        lines = launch.code.splitlines(keepends=True)
        linecache.cache[path] = len(launch.code), None, lines, path
        namespace[TIMER] = _timed_loops
    if launch.supplies_imports:
        _supply_imports(source, path, namespace)
    if launch.code is None:
        exec(compile(source, path, "exec", dont_inherit=True), namespace)
        return
    statements = ast.parse(source, path).body
    if launch.is_session:
        _run_session(statements, path, namespace)
        return
    echoed = (
        statements[-1:] if launch.kind == "text" and statements and type(statements[-1]) is ast.Expr else []
    )
    body = ast.Module(statements[: len(statements) - len(echoed)], [])
    exec(compile(body, path, "exec", dont_inherit=True), namespace)
    _run_session(echoed, path, namespace)


def _run_session(statements: list[ast.stmt], path: str, namespace: dict[str, Any]) -> None:
    """As at a prompt, an expression shows its value, and an error ends only its own statement."""
    has_failed = False
    for statement in statements:
        try:
            if isinstance(statement, ast.Expr):
                exec(compile(ast.Interactive([statement]), path, "single", dont_inherit=True), namespace)
            else:
                exec(compile(ast.Module([statement], []), path, "exec", dont_inherit=True), namespace)
        except Exception:
            has_failed = True
            sys.excepthook(*sys.exc_info())
    if has_failed:
        sys.exit(1)


def _supply_imports(source: str | bytes, path: str, namespace: dict[str, Any]) -> None:
    """Give the names that the script uses and never defines their usual meaning."""
    tree = ast.parse(source, path)
    table = symtable(source, path, "exec")  # type: ignore[arg-type]
    symbols = [symbol for scope in _scopes(table) for symbol in scope.get_symbols() if symbol.is_global()]
    defined = {x.get_name() for x in symbols if x.is_assigned() or x.is_imported()} | {
        *vars(builtins),
        *namespace,
    }
    missing = sorted({symbol.get_name() for symbol in symbols} - defined)
    nodes = list(ast.walk(tree))
    called = {
        node.func.id for node in nodes if isinstance(node, ast.Call) and isinstance(node.func, ast.Name)
    }
    has_star = any(isinstance(node, ast.alias) and node.name == "*" for node in nodes)
    supplied = []
    for name in missing:
        if name in _USUAL_MODULES and name not in called:
            namespace[name] = import_module(module := _USUAL_MODULES[name])
            supplied.append(f"import {module}" + f" as {name}" * (name != module))
        elif not has_star and (home := _home_in_torch(name, is_called=name in called)):
            namespace[name] = getattr(import_module(home), name)
            supplied.append(f"from {home} import {name}")
    if supplied and not has_star:
        print(f"opscope: supplied `{'; '.join(supplied)}`", file=sys.stderr)


def _scopes(table: SymbolTable) -> Iterator[SymbolTable]:
    yield table
    for child in table.get_children():
        yield from _scopes(child)


def _home_in_torch(name: str, *, is_called: bool) -> str | None:
    """Programs may leave `torch.` out. A variable that was never assigned is still an error."""
    torch = import_module("torch")
    for module in (torch, torch.nn.functional):
        value = vars(module).get(name)
        is_constant = isinstance(value, torch.dtype | torch.memory_format) or name in ("nan", "inf", "pi")
        if value is not None and (callable(value) if is_called else is_constant):
            return str(module.__name__)
    return None


def _timed_loops(loops: int, runs: int) -> Iterator[None]:
    """`%timeit` is a loop over this. With no number of loops, a run lasts a twentieth of a second."""
    means = []
    for _ in range(runs):
        done, start = 0, perf_counter()
        while done < loops if loops else perf_counter() - start < _SECONDS_OF_A_RUN:
            yield
            done += 1
        means.append((perf_counter() - start) / max(done, 1))
    print(f"{min(means) * 1e3:.3g} ms a loop while traced (best of {runs} × {done:,} loops)")
