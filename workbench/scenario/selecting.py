"""Choosing the cases to replay: by path, by `FILE::NAME`, by keywords, and by shard."""

import os
import re
from collections.abc import Sequence
from pathlib import Path

from opscope.engine.core.errors import UsageError, suggestion
from opscope.workbench.scenario.case import Case
from opscope.workbench.scenario.loading import load_scenarios, scenario_files


def select(targets: Sequence[str], keywords: str | None = None, shard: str | None = None) -> list[Case]:
    """The cases of files, folders and `FILE::NAME`s, in order and each once. None at all is an error."""
    if not targets:
        raise UsageError("name scenario files or folders, or pass --bundled for opscope's own")
    wanted = [_split(target) for target in targets]
    by_file = {
        os.path.realpath(found.path): found.cases for found in load_scenarios(path for path, _ in wanted)
    }
    chosen: dict[int, Case] = {}
    for path, name in wanted:
        cases = [case for file in scenario_files(path) for case in by_file.get(os.path.realpath(file), ())]
        chosen |= {id(case): case for case in (cases if name is None else _named(cases, name, path))}
    cases = list(chosen.values())
    if not cases:
        raise UsageError(f"there is no [[case]] in {', '.join(targets)}")
    if keywords is not None:
        cases = _with_keywords(cases, keywords)
    return cases if shard is None else _shard(cases, shard)


def _split(target: str) -> tuple[Path, str | None]:
    file, separator, name = target.partition("::")
    return (Path(file), name) if separator and not os.path.exists(target) else (Path(target), None)


def _named(cases: list[Case], name: str, path: Path) -> list[Case]:
    """The case of that name, or all the combinations of a parametrised one."""
    found = [case for case in cases if case.name in (name, f"{name}[{case.variant}]")]
    if not found:
        raise UsageError(f"{path} has no case named `{name}`{suggestion(name, (c.name for c in cases))}")
    return found


def _with_keywords(cases: list[Case], keywords: str) -> list[Case]:
    """Text that some name holds is taken as it is; otherwise `and`, `or` and `not` combine pieces."""
    text = keywords.casefold()
    found = [case for case in cases if text in case.name.casefold()]
    found = found or [case for case in cases if _satisfies(case.name.casefold(), text)]
    if not found:
        hint = suggestion(keywords, (case.name for case in cases[:2000]))
        raise UsageError(f"none of the {len(cases):,} cases matches -k {keywords!r}{hint}")
    return found


def _satisfies(name: str, expression: str) -> bool:
    def holds(term: str) -> bool:
        if term.count("(") != term.count(")"):
            raise UsageError("-k cannot group with parentheses; write `a and c or b and c`")
        return term[4:].strip() not in name if term.startswith("not ") else term in name

    return any(
        all(holds(term.strip()) for term in either.split(" and ")) for either in expression.split(" or ")
    )


def _shard(cases: list[Case], shard: str) -> list[Case]:
    match = re.fullmatch(r"(\d{1,9})/(\d{1,9})", shard)
    if not match or not 1 <= int(match[1]) <= int(match[2]):
        raise UsageError(f"--shard takes I/N with I from 1 to N, such as 2/4, not {shard!r}")
    return cases[int(match[1]) - 1 :: int(match[2])]
