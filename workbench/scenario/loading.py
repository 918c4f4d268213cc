"""From files and folders to cases, or to everything that is wrong with them."""

import os
import re
import tomllib
from collections.abc import Iterable, Iterator
from math import prod
from pathlib import Path
from typing import Any, NamedTuple

from opscope.engine.core.errors import OpError, UsageError, suggestion
from opscope.workbench import files
from opscope.workbench.language.source import ProgramError, Source, lookalike, malformed
from opscope.workbench.scenario import parameters, schema
from opscope.workbench.scenario.case import Case, Kernel, SpeedBudget
from opscope.workbench.scenario.document import Document, Key
from opscope.workbench.scenario.schema import Violation

MAX_CASES = 200_000  # in one file, counting each combination of parameters
MAX_DEPTH = 80  # of keys and lists; a tensor's values need 64

_OTHER_TOOLS_FILES = {"pyproject.toml", "ruff.toml", "uv.toml", "pytest.toml", "cargo.toml"}
_TOML_PLACE = re.compile(r" \(at (?:line (\d+), column (\d+)|end of document)\)$")
_ENDLESS_KEY = re.compile(
    rf"""(?:^|[{{,])[ \t\[]*+(?:(?:[\w-]++|"[^"\n]*+"|'[^'\n]*+')[ \t]*\.[ \t]*){{{MAX_DEPTH}}}""", re.M
)
_ABOUT_ERRORS = {"error", "message", "warnings", "call", "backward", "steps", "skipped_steps", "absent_steps"}
_COPIED_KEYS = ("description", "device", "plan_only", "timeout", "skip", "xfail")
_KERNEL_KEYS = ("grad", "may_write", "rtol", "atol", "tf32")


class Scenario(NamedTuple):
    path: Path
    title: str
    cases: list[Case]


class MalformedScenarios(UsageError):
    """All the errors of one or more files."""

    def __init__(self, errors: list[OpError]) -> None:
        places = [e.span.location + ": " if isinstance(e, ProgramError) and e.span else "" for e in errors]
        super().__init__("\n".join(f"{place}{e}" for place, e in zip(places, errors, strict=True)))
        self.errors = errors


def is_scenario_file(path: Path) -> bool:
    """Whether a file that is found in a folder is taken for a scenario."""
    return (
        files.is_toml(path) and not path.name.startswith(".") and path.name.lower() not in _OTHER_TOOLS_FILES
    )


def scenario_files(path: Path) -> list[Path]:
    """The file itself, or the scenario files anywhere under a folder, in a stable order.

    A folder that cannot be listed and a broken link are among them, so that loading them says so.
    """
    if not os.path.isdir(path):
        return [path]
    found: list[Path] = []
    visited = set()
    walk = os.walk(path, onerror=lambda error: found.append(Path(error.filename)), followlinks=True)
    for folder, folders, names in walk:
        if (real := os.path.realpath(folder)) in visited:
            folders.clear()
            continue
        visited.add(real)
        folders[:] = [] if "pyvenv.cfg" in names else sorted(n for n in folders if not n.startswith("."))
        named = (file for name in names if is_scenario_file(file := Path(folder, name)))
        found += [file for file in named if os.path.isfile(file) or not os.path.exists(file)]
    return sorted(found)


def load_scenarios(paths: Iterable[Path]) -> list[Scenario]:
    """The scenarios of files and folders, each once. Raises MalformedScenarios."""
    distinct: dict[str, Path] = {}
    for path in paths:
        for file in scenario_files(path):
            distinct.setdefault(os.path.realpath(file), file)
    scenarios, errors = [], []
    for file in distinct.values():
        try:
            scenarios.append(load_scenario(file))
        except MalformedScenarios as malformed:
            errors += malformed.errors
    if errors:
        raise MalformedScenarios(errors)
    return scenarios


def load_scenario(path: Path) -> Scenario:
    """Raises MalformedScenarios. A program's own errors show only when its case runs."""
    try:
        document = Document(path, files.read_text(path))
        loader = _Loader(document, _parse_toml(document.source))
        cases = loader.load()
    except OpError as error:
        raise MalformedScenarios([error]) from None
    if loader.violations:
        spans = {(document.span(v.key, of_value=v.of_value), v.message) for v in set(loader.violations)}
        ordered = sorted(spans, key=lambda found: (found[0].line, found[0].column, found[1]))
        raise MalformedScenarios([malformed(message, span) for span, message in ordered])
    return Scenario(path, loader.title, cases)


def _parse_toml(source: Source) -> dict[str, Any]:
    too_deep = ProgramError("limit", f"{source.origin} is nested more than {MAX_DEPTH} levels deep")
    if _ENDLESS_KEY.search(source.text):  # tomllib's time and memory are quadratic in a key's length
        raise too_deep
    try:
        data = tomllib.loads(source.text)
    except tomllib.TOMLDecodeError as error:
        raise _toml_error(str(error), source) from None
    except RecursionError:
        raise too_deep from None
    except ValueError:
        raise ProgramError("limit", f"{source.origin} holds an integer of thousands of digits") from None
    level: list[Any] = [data]
    for _ in range(MAX_DEPTH):
        children = (child for item in level for child in (item.values() if isinstance(item, dict) else item))
        level = [child for child in children if isinstance(child, dict | list)]
    if level:
        raise too_deep
    return data


def _toml_error(message: str, source: Source) -> ProgramError:
    place = _TOML_PLACE.search(message)
    offset = source.offset(int(place[1]), int(place[2])) if place and place[1] else len(source.text.rstrip())
    reason = _TOML_PLACE.sub("", message[0].lower() + message[1:])
    if source.text.startswith(("None", "null"), offset):
        reason = 'TOML has no null; write "" for a dim that has no name'
    elif source.text.startswith(("True", "False"), offset):
        reason = "TOML writes true and false in lower case"
    elif reason == "cannot overwrite a value":
        reason = "this key is given twice; is a [[case]] line missing above it?"
    reason = lookalike(source.text[offset : offset + 1]) or reason
    return malformed(f"not valid TOML: {reason}", source.span_at(offset, offset + 1))


class _Loader:
    def __init__(self, document: Document, data: dict[str, Any]) -> None:
        self.document = document
        self.data = data
        self.title = data.get("title") or document.path.stem
        self.violations = schema.violations(data)
        self._names: set[str] = set()

    def load(self) -> list[Case]:
        unsound = {violation.key[:2] for violation in self.violations}
        if any(key[0] in ("params", "setup", "seed") or key == ("case",) for key in unsound):
            return []
        tables = {k: table for k, table in enumerate(self.data.get("case", [])) if ("case", k) not in unsound}
        total = 0
        for index, table in tables.items():
            total += prod(map(len, self._params(table).values()))
            if total > MAX_CASES:
                self._refuse(("case", index, "params"), f"a file may expand to at most {MAX_CASES:,} cases")
                return []
        return [case for index, table in tables.items() for case in self._expand(index, table)]

    def _refuse(self, key: Key, message: str) -> None:
        self.violations.append(Violation(key, message, of_value=False))

    def _params(self, table: dict[str, Any]) -> dict[str, Any]:
        return {**self.data.get("params", {}), **table.get("params", {})}

    def _expand(self, index: int, table: dict[str, Any]) -> Iterator[Case]:
        key, params = ("case", index), self._params(table)
        variants = table.get("variants", {})
        combinations = dict(labelled := list(parameters.combinations(params)))
        if len(combinations) < len(labelled):
            self._refuse((*key, "params"), "two combinations of these parameters have the same label")
        for label in variants.keys() - combinations.keys():
            hint = suggestion(label, combinations) if params else "; the case has no `params`"
            self._refuse((*key, "variants", label), f"no combination is labelled `{label}`{hint}")
        needs = [] if "reference" in table else [("kernel", "like")]
        needs += [(name, "kernel") for name in ("like", "arrays", "reference", *_KERNEL_KEYS)]
        for first, second in (*needs, ("example", "reference"), ("grad", "example")):
            if first in table and second not in table:
                self._refuse((*key, first), f"`{first}` needs `{second}` beside it")
                return
        for label, binding in combinations.items():
            own = _merged(
                {name: v for name, v in table.items() if name != "variants"}, variants.get(label, {})
            )
            if filled := self._filled(key, own, binding):
                self._check_expectations(key, filled.get("expect", {}))
                yield self._case(index, filled, label if params else None, binding)

    def _filled(self, key: Key, table: dict[str, Any], binding: parameters.Binding) -> dict[str, Any] | None:
        """The case's table with its placeholders filled, but for the texts; None if it is then unsound."""
        texts = {name: table[name] for name in ("name", "run", "description", "params") if name in table}
        rest = {name: value for name, value in table.items() if name not in texts}
        if not any(_placeholders(rest, key)):
            return table
        rest = parameters.fill_data(rest, binding)
        found = schema.violations(rest | texts, key, "case")
        for place, text in _placeholders(rest, key):
            if whole := parameters.PLACEHOLDER.fullmatch(text):
                found.append(
                    Violation(place, f"there is no parameter `{whole[1]}`{suggestion(whole[1], binding)}")
                )
        self.violations += found
        return None if found else rest | texts

    def _check_expectations(self, key: Key, expect: dict[str, Any]) -> None:
        for name in expect.keys() - _ABOUT_ERRORS if {"error", "message"} & expect.keys() else ():
            self._refuse((*key, "expect", name), f"a case that expects an error has no `{name}` to check")

    def _case(
        self, index: int, table: dict[str, Any], label: str | None, binding: parameters.Binding
    ) -> Case:
        name = table.get("name", f"case-{index + 1}")
        name = name if label is None else f"{name}[{label}]"
        if name in self._names:
            self._refuse(("case", index, "name"), f"an earlier case is named `{name}` too")
        self._names.add(name)
        return Case(
            self.document,
            self.title,
            index,
            name,
            table["run"],
            self.data.get("setup", ""),
            binding,
            label,
            table.get("expect", {}),
            against=tuple(table.get("against", ())),
            speed=SpeedBudget(**table["speed"]) if "speed" in table else None,
            kernel=_kernel(table, self.document.path.parent) if "kernel" in table else None,
            seed=int(table.get("seed", self.data.get("seed", 0))),  # to JSON Schema, 1.0 is an integer
            **{key: table[key] for key in _COPIED_KEYS if key in table},
        )


def _kernel(table: dict[str, Any], folder: Path) -> Kernel:
    named = {key: table[key] for key in ("kernel", "reference", "example") if key in table}
    named |= {key: str(folder / text) for key, text in named.items() if ".py:" in text}  # and no module
    file, _, function = named.pop("kernel").rpartition(":")
    settings = {key: table[key] for key in _KERNEL_KEYS if key in table}
    return Kernel(Path(file), function, table.get("like"), table.get("arrays"), **named, **settings)


def _merged(table: dict[str, Any], overrides: dict[str, Any]) -> dict[str, Any]:
    merged = {**table, **overrides}
    for name, value in overrides.items():
        if isinstance(value, dict) and isinstance(table.get(name), dict):
            merged[name] = _merged(table[name], value)
    return merged


def _placeholders(data: Any, key: Key) -> Iterator[tuple[Key, str]]:
    """Each string that holds a placeholder, and its place."""
    if isinstance(data, str) and parameters.PLACEHOLDER.search(data):
        yield key, data
    elif isinstance(data, dict | list):
        for part, item in data.items() if isinstance(data, dict) else enumerate(data):
            if not isinstance(item, int | float):
                yield from _placeholders(item, (*key, part))
