import os
import re
import shutil
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


def run_page(page, folder):
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    command = [sys.executable, str(Path(__file__).with_name("run_page.py")), str(page)]
    return subprocess.run(
        command, cwd=folder, env=os.environ | {"PATH": path}, capture_output=True, text=True
    )


@each_page
def test_examples_run(page, tmp_path):
    for module in re.findall(r"<!-- examples need (\w+) -->", page.read_text(encoding="utf-8")):
        if not find_spec(module):
            pytest.skip(f"the examples need {module}")
    for folder in ("scenarios", "docs/examples"):
        if (ROOT / folder).exists():
            shutil.copytree(ROOT / folder, tmp_path / folder)
    done = run_page(page, tmp_path)
    assert done.returncode == 0, done.stdout + done.stderr


@pytest.mark.parametrize("block", ["python\nassert 1 == 2", "console\n$ true  # exits 1"])
def test_a_wrong_example_fails(block, tmp_path):
    (tmp_path / "page.md").write_text(f"```{block}\n```\n")
    assert run_page(tmp_path / "page.md", tmp_path).returncode == 1


@pytest.mark.parametrize(
    ("shown", "status"),
    [
        ("one 1.5 s\ntwo\nthree", 0),
        ("one … s\n…", 0),
        ("…\ntwo\n…\nthree", 0),
        ("one 1.6 s\n…", 1),
        ("one 1.5 s\ntwo", 1),
        ("two\nthree", 1),
        ("one …\nthree", 1),
        ("…\nthree\n…\ntwo\n…", 1),
    ],
)
def test_the_output_shown_is_checked(shown, status, tmp_path):
    command = "echo one 1.5 s; echo two >&2; echo three"
    (tmp_path / "page.md").write_text(f"```console\n$ {command}\n{shown}\n```\n", encoding="utf-8")
    assert run_page(tmp_path / "page.md", tmp_path).returncode == status


@each_page
def test_links_lead_somewhere(page):
    prose = re.sub(r"```.*?```|`[^`]*`", "", page.read_text(encoding="utf-8"), flags=re.S)
    targets = re.findall(r"\]\((?!https?:)([^)#]+)", prose)
    assert [target for target in targets if not (page.parent / target).exists()] == []
