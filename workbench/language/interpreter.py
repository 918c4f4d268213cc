"""Running a program's statements on a backend."""

import ast
from collections.abc import Iterable
from contextlib import ExitStack
from dataclasses import dataclass, field
from typing import Any

from opscope.engine.core.errors import OpError, UsageError
from opscope.engine.dispatch.registry import PROPERTIES
from opscope.workbench.language import limits, names
from opscope.workbench.language.backend import IN_PLACE_OPERATORS, Backend, Call, Hook
from opscope.workbench.language.expressions import Evaluator, Labeller, Printer
from opscope.workbench.language.grammar import OPERATORS
from opscope.workbench.language.parser import Program
from opscope.workbench.language.source import ProgramError


@dataclass(eq=False)
class Interpreter:
    """Runs programs one after another over the same variables.

    `hook` stands around every call of the backend. `labeller` is told what the program calls each tensor,
    and `printer` what it prints.
    """

    backend: Backend
    hook: Hook | None = None
    labeller: Labeller | None = None
    printer: Printer | None = None
    variables: dict[str, Any] = field(default_factory=dict, init=False)

    def run(self, program: Program) -> Any:
        """The value of the last expression or assignment. Raises ProgramError."""
        return self._run(program, self.hook or Call.run)

    def record(self, program: Program) -> list[tuple[Call, Any]]:
        """Run a program, and return each call that it made with its result."""
        recorded = []

        def recording(call: Call) -> Any:
            result = (self.hook or Call.run)(call)
            recorded.append((call, result))
            return result

        self._run(program, recording)
        return recorded

    def _run(self, program: Program, hook: Hook) -> Any:
        executor = _Executor(program, self.backend, self.variables, hook, self.labeller, self.printer)
        executor.execute(program.statements)
        return executor.result


class _Executor(Evaluator):
    result: Any = None

    def execute(self, statements: Iterable[ast.stmt]) -> None:
        for statement in statements:
            try:
                self._execute(statement)
            except OpError as error:
                raise self.placed(error, statement) from error.__cause__
            except MemoryError:
                raise ProgramError("limit", "out of memory", self.program.span(statement)) from None
            except RecursionError:
                raise self.placed(limits.nesting_error(), statement) from None

    def _execute(self, statement: ast.stmt) -> None:
        match statement:
            case ast.Expr(value=value):
                self.result = None  # the last result must not keep a tensor's memory in use
                self.result = self.evaluate(value)
                if isinstance(self.result, names.GradMode):
                    raise UsageError("a gradient mode applies to a block: write `with ...:` before it")
            case ast.Assign(targets=targets, value=value):
                self.result = None
                assigned = self.evaluate(value)
                for target in targets:
                    self.result = self._assign(target, assigned)
            case ast.AugAssign():
                self.result = self._update(statement)
            case ast.Delete(targets=targets):
                self.result = None
                for target in targets:
                    self._delete(target)
            case ast.With(items=items, body=body):
                with ExitStack() as stack:
                    for item in items:
                        stack.enter_context(self.backend.grad_mode(self._grad_mode(item)))
                    self.execute(body)
            case ast.Import(names=aliases):
                for alias in aliases:
                    if alias.asname:
                        self.variables[alias.asname] = names.module(alias.name)
            case ast.ImportFrom():
                self._import_from(statement)

    def _assign(self, target: ast.expr, value: Any) -> Any:
        """Returns what was assigned or, for part of a tensor, the whole tensor."""
        match target:
            case ast.Name(id=name):
                self.variables[name] = self.labelled(value, name)
                return value
            case ast.Tuple(elts=targets) | ast.List(elts=targets):
                self._assign_each(targets, self.unpacked(value, target))
                return value
            case ast.Subscript():
                return self._set_item(self.evaluate(target.value), self.evaluate(target.slice), value, target)
            case ast.Attribute():
                return self._set_attribute(self.evaluate(target.value), value, target)
        raise UsageError("`*` can gather only beside other names")

    def _assign_each(self, targets: list[ast.expr], values: list[Any]) -> None:
        for k, target in enumerate(targets):
            if isinstance(target, ast.Starred) and len(values) >= len(targets) - 1:
                end = len(values) - (len(targets) - k - 1)
                values[k:end] = [values[k:end]]
        if len(values) != len(targets):
            raise UsageError(f"cannot unpack {len(values)} values into {len(targets)} names")
        for target, value in zip(targets, values, strict=True):
            self._assign(target.value if isinstance(target, ast.Starred) else target, value)

    def _set_item(self, owner: Any, index: Any, value: Any, node: ast.AST) -> Any:
        if not self.backend.is_tensor(owner):
            raise UsageError(f"only a tensor's items can be assigned, not those of {self.kind_of(owner)}")
        self.call_backend("operator", "setitem", [owner, index, value], {}, node)
        return owner

    def _set_attribute(self, owner: Any, value: Any, node: ast.Attribute) -> Any:
        if not self.backend.is_tensor(owner):
            raise UsageError(
                f"only a tensor's attributes can be assigned, not those of {self.kind_of(owner)}"
            )
        if node.attr not in PROPERTIES:
            raise self.unknown_attribute(owner, node, PROPERTIES)
        self.call_backend("set", node.attr, [owner, value], {}, node)
        return owner

    def _update(self, statement: ast.AugAssign) -> Any:
        """`x += y`. As in Python, the parts of the target are evaluated once."""
        target = statement.target
        if isinstance(target, ast.Name):
            return self._assign(target, self._updated(self.evaluate(target), statement))
        owner = self.evaluate(target.value)
        if isinstance(target, ast.Subscript):
            index = self.evaluate(target.slice)
            old = self.operate("getitem", [owner, index], target)
            return self._set_item(owner, index, self._updated(old, statement), statement)
        old = self.attribute(owner, target)
        new = self._updated(old, statement)
        return owner if new is old else self._set_attribute(owner, new, target)

    def _updated(self, old: Any, statement: ast.AugAssign) -> Any:
        name = OPERATORS[type(statement.op)]
        operator = IN_PLACE_OPERATORS[name] if self.backend.is_tensor(old) else name
        return self.operate(operator, [old, self.evaluate(statement.value)], statement)

    def _delete(self, target: ast.expr) -> None:
        if isinstance(target, ast.Tuple | ast.List):
            for item in target.elts:
                self._delete(item)
        elif isinstance(target, ast.Name) and target.id in self.variables:
            del self.variables[target.id]
        else:
            raise self.placed(UsageError("`del` takes the name of a variable"), target)

    def _grad_mode(self, item: ast.withitem) -> bool:
        mode = self.evaluate(item.context_expr)
        if not isinstance(mode, names.GradMode) or item.optional_vars:
            message = "`with` takes a gradient mode, as in `with torch.no_grad():`"
            raise self.placed(UsageError(message), item.context_expr)
        return mode.enabled

    def _import_from(self, statement: ast.ImportFrom) -> None:
        """A name outside the op set is left undefined, so that an unused import does no harm."""
        for alias in statement.names:
            try:
                self.variables[alias.asname or alias.name] = names.module(f"{statement.module}.{alias.name}")
            except OpError:
                continue
