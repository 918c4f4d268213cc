"""`opscope replay`."""

import tomllib
from pathlib import Path
from typing import Annotated

import typer

from engine.core.errors import OpError
from workbench.cli.options import DeviceOption, JsonOption
from workbench.cli.output import print_json
from workbench.language import parse, run_program
from workbench.report import CaseReport

EXAMPLES = ("opscope replay scenarios",)


def command(
    path: Path,
    as_json: JsonOption = False,
    plan_only: Annotated[bool, typer.Option("--plan-only")] = False,
    device: DeviceOption = "cpu",
) -> None:
    """Run scenario files."""
    reports = []
    for case in tomllib.loads(path.read_text())["case"]:
        try:
            reports.append(CaseReport.of(run_program(parse(case["run"]), device, plan_only), case["name"]))
        except OpError as error:
            reports.append(CaseReport.of_error(error, case["name"]))
    print_json({"format": 1, "cases": [report.to_json() for report in reports]})
