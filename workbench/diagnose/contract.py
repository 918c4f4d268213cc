"""What a kernel promises, beyond the dtypes and layouts that a request names."""

import ast
from collections.abc import Mapping
from functools import cache
from math import prod
from types import CodeType, SimpleNamespace
from typing import Any, NamedTuple

from opscope.engine.core.errors import UsageError, suggestion
from opscope.workbench.calls import TensorSpec

# Kinds of input that an example does not imply. They are probed, but a failure on them is only a note.
EXTRAS = ("empty", "0-dim", "broadcast", "huge", "nonfinite", "extreme", "overlapping")
_FUNCTIONS = {"min": min, "max": max, "len": len, "abs": abs}


class Contract(NamedTuple):
    also: tuple[str, ...] = ()  # of EXTRAS
    may_write: tuple[str, ...] = ()  # operands that the kernel may overwrite
    sizes: tuple[str, ...] = ()  # rules that every call obeys, such as "n % 16 == 0"
    rtol: float | None = None  # with `atol`, in place of the derived bound
    atol: float | None = None
    tf32: bool = False  # whether float32 may be rounded to 10 bits on the way

    def check(self) -> None:
        for extra in self.also:
            if extra not in (*EXTRAS, "all"):
                hint = suggestion(extra, EXTRAS) or f"; choose from {', '.join(EXTRAS)}"
                raise UsageError(f"--also has no `{extra}`{hint}")
        for rule in self.sizes:
            _compiled(rule)
        if not all(bound is None or 0 <= bound < float("inf") for bound in (self.rtol, self.atol)):
            raise UsageError("--rtol and --atol take a number that is 0 or more")

    def covers(self, extra: str) -> bool:
        return extra in self.also or "all" in self.also

    def broken_rule(self, arguments: Mapping[str, Any]) -> str | None:
        """`n` is the last size of the first tensor, unless an argument has that name."""
        if not self.sizes:
            return None
        tensors = {name: _sized(x.shape) for name, x in arguments.items() if isinstance(x, TensorSpec)}
        last = next((x.shape[-1] for x in tensors.values() if x.ndim), 1)
        names = {**_FUNCTIONS, "n": last, **arguments, **tensors}
        return next((rule for rule in self.sizes if not _holds(rule, names)), None)


def _sized(shape: tuple[int, ...]) -> SimpleNamespace:
    return SimpleNamespace(
        shape=shape,
        ndim=len(shape),
        dim=lambda: len(shape),
        numel=lambda: prod(shape),
        size=lambda dim=slice(None): shape[dim],
    )


@cache
def _compiled(rule: str) -> CodeType:
    try:
        return compile(ast.parse(rule.strip(), mode="eval"), "--sizes", "eval")
    except (SyntaxError, ValueError):
        raise UsageError(f"--sizes takes a condition such as `n % 16 == 0`, not `{rule}`") from None


def _holds(rule: str, names: dict[str, Any]) -> bool:
    try:
        return bool(eval(_compiled(rule), {"__builtins__": {}, **names}))
    except (IndexError, ZeroDivisionError):  # a call of another rank, or an empty one
        return False
    except NameError as error:
        known = ", ".join(name for name in names if name not in _FUNCTIONS)
        raise UsageError(f"the rule `{rule}` names `{error.name}`, but there are only {known}") from None
    except Exception as error:
        raise UsageError(f"the rule `{rule}` raised {type(error).__name__}: {error}") from None
