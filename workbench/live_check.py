"""`opscope.check(...)`, which takes functions of the program that it stands in."""

import inspect
import os
import re
import sys
from collections.abc import Iterable
from math import inf
from pathlib import Path
from typing import Any

from rich.text import Text

from opscope.engine.core.errors import OpError
from opscope.workbench.diagnose.accepting import read_entries, with_accepted
from opscope.workbench.diagnose.checking import check_kernel
from opscope.workbench.diagnose.contract import Contract
from opscope.workbench.diagnose.harness import start_process
from opscope.workbench.diagnose.report import (
    DEFAULT_PROBES,
    DEFAULT_TIMEOUT_SECONDS,
    CheckReport,
    Finding,
    Request,
)
from opscope.workbench.diagnose.triton.sightings import DEFAULT_PROGRAMS
from opscope.workbench.render.check import check_lines
from opscope.workbench.render.printable import Printable

Words = str | Iterable[Any]


class Check(Printable):
    def __init__(self, report: CheckReport) -> None:
        self._report = report

    @property
    def verdict(self) -> str:
        return self._report.verdict

    @property
    def findings(self) -> list[Finding]:
        return self._report.findings

    def assert_ok(self) -> None:
        """Fail with the report, unless the check has passed."""
        __tracebackhide__ = True
        if self.verdict != "passed":
            raise AssertionError(f"opscope check: {self.verdict}\n\n{self}")

    def to_json(self) -> dict[str, Any]:
        return self._report.to_json()

    def _lines(self, width: int) -> list[Text]:
        return check_lines(self._report, width)


def check(
    kernel: Any,
    reference: Any = None,
    *,
    example: Any = None,
    grad: bool = False,
    like: str | None = None,
    arrays: str | None = None,
    dtypes: Words = (),
    layouts: Words = (),
    also: Words = (),
    may_write: Words = (),
    sizes: Words = (),
    rtol: float | None = None,
    atol: float | None = None,
    tf32: bool = False,
    accept: str | os.PathLike[str] | None = None,
    device: str = "cpu",
    timeout: float = DEFAULT_TIMEOUT_SECONDS,
    probes: int = DEFAULT_PROBES,
    programs: int = DEFAULT_PROGRAMS,
    budget: float = inf,
) -> Check:
    """Hunt for faults in a kernel, as `opscope check` does. It runs in a copy of this process.

    `kernel` and `reference` are callables, or names such as "norm.py:kernel". `example` holds their
    arguments, or is a function that returns them.
    """
    live: dict[str, Any] = {}

    def named(role: str, given: Any) -> str | None:
        if given is None or isinstance(given, str):
            return given
        if not callable(given) and role != "example":
            raise OpError("argument", f"the {role} must be callable, unlike this {type(given).__name__}")
        label = _label(given) if callable(given) else "example:<arguments>"
        label += f" <{role}>" * (label in live)
        live[label] = given if callable(given) else lambda: given
        return label

    rules = (sizes,) if isinstance(sizes, str) else tuple(sizes)
    request = Request(
        named("kernel", kernel) or "",
        like,
        arrays,
        named("reference", reference),
        _words(dtypes),
        _words(layouts),
        str(device),
        timeout,
        budget=budget,
        programs=programs,
        probes=probes,
        example=named("example", example),
        grad=grad,
        contract=Contract(_words(also), _words(may_write), rules, rtol, atol, tf32),
    )
    known = read_entries(Path(accept)) if accept else []
    with start_process(request, live=live) as process:
        return Check(with_accepted(check_kernel(request, process=process), known))


def _words(given: Words) -> tuple[str, ...]:
    return tuple(given.replace(",", " ").split() if isinstance(given, str) else map(str, given))


def _label(function: Any) -> str:
    """FILE.py:FUNC. Angle brackets mark one that cannot be loaded by that name."""
    function = inspect.unwrap(function) if inspect.isfunction(function) else function
    if inspect.ismethod(function) or (inspect.isbuiltin(function) and inspect.isclass(function.__self__)):
        function = function.__self__ if hasattr(function.__self__, "setup_context") else function
    if re.match(r"torch\._(ops|library)", type(function).__module__):
        return f"torch.ops:<{getattr(function, '_qualname', function)}>".replace("::", ".")
    owner = function if hasattr(function, "__name__") else type(function)
    module = sys.modules.get(getattr(owner, "__module__", None) or "")
    is_named = getattr(module, owner.__name__, None) is function
    file = str(getattr(module, "__file__", None))
    is_own = file.endswith(".py") and not file.startswith((sys.prefix, sys.base_prefix))
    home = os.path.relpath(file) if is_own else getattr(module, "__name__", "builtins")
    return f"{home}:{owner.__name__ if is_named else '<' + owner.__name__.strip('<>') + '>'}"
