"""One program at several sizes."""

import ast
import re
from copy import deepcopy
from typing import NamedTuple

from opscope.engine.core.errors import OpError, UsageError
from opscope.workbench.language import Program

_MOST_POINTS = 64
_UNITS = {"": 1, "K": 1 << 10, "M": 1 << 20}


class Sweep(NamedTuple):
    variable: str
    sizes: tuple[int, ...]

    def program_at(self, program: Program, size: int) -> Program:
        """The program with `size` wherever it reads the variable, whatever it assigns to that."""
        variable, uses = self.variable, []

        class Filler(ast.NodeTransformer):
            def visit_Name(self, node: ast.Name) -> ast.expr:
                if node.id != variable or not isinstance(node.ctx, ast.Load):
                    return node
                uses.append(node)
                return ast.copy_location(ast.Constant(size), node)

        statements = tuple(Filler().visit(deepcopy(statement)) for statement in program.statements)
        if not uses:
            raise UsageError(f"the program does not use `{variable}`; write it as in randn({variable})")
        return Program(program.source, statements, program.code)


def parse_sweep(text: str) -> Sweep:
    """`n=256,1000,4K` or, for every doubling, `n=64..4K`."""
    variable, _, pieces = text.replace(" ", "").partition("=")
    sizes: list[int] = []
    for piece in pieces.split(","):
        match = re.fullmatch(
            r"([1-9]\d{0,11})([KM]?)(?:\.\.([1-9]\d{0,11})([KM]?))?", piece.upper(), re.ASCII
        )
        if not match or not variable.isidentifier():
            raise UsageError(f"cannot read the sweep {text!r}; write n=256,1000,4K or n=64..4K")
        first = int(match[1]) * _UNITS[match[2]]
        last = int(match[3]) * _UNITS[match[4]] if match[3] else first
        if last < first:
            raise UsageError(f"the range {piece} runs backwards")
        sizes += [first << doublings for doublings in range((last // first).bit_length())]
    if len(sizes) > _MOST_POINTS:
        raise OpError("limit", f"a sweep has at most {_MOST_POINTS} sizes, not {len(sizes)}")
    return Sweep(variable, tuple(dict.fromkeys(sizes)))
