"""Adding a program to a scenario file as a new case."""

import tomllib
from pathlib import Path

from opscope.engine.core.errors import UsageError
from opscope.workbench import files
from opscope.workbench.scenario.case import Case
from opscope.workbench.scenario.editing import assignment
from opscope.workbench.scenario.loading import load_scenario


def append_case(path: Path, name: str, program: str, **settings: object) -> list[Case]:
    """Append a case with no expectations, making the file if need be. Returns it as it then loads.

    There are several cases if the file has parameters.
    """
    if not files.is_toml(path):
        raise UsageError(f"a scenario file's name ends in .toml, unlike {path}")
    if not name.strip():
        raise UsageError("a case needs a name")
    saved = files.read_bytes(path) if path.exists() else b""
    if saved and any(case.name in (name, f"{name}[{case.variant}]") for case in load_scenario(path).cases):
        raise UsageError(f"{path} already has a case named `{name}`")
    before = files.decode(saved, str(path))
    keys = {"name": name, "run": program, **settings}
    gap = "\n" * (2 - min(2, len(before) - len(before.rstrip("\n")))) if before else ""
    addition = f"{gap}[[case]]\n{''.join(assignment((key,), value) for key, value in keys.items())}"
    try:
        index = len(tomllib.loads(before + addition)["case"]) - 1
    except tomllib.TOMLDecodeError:
        raise UsageError(f"{path} lists its cases inline, so none can be appended") from None
    mark = files.encode_like(saved, "")
    files.write_bytes(path, saved + files.encode_like(saved, addition).removeprefix(mark))
    return [case for case in load_scenario(path).cases if case.index == index]
