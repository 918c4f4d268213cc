"""`import opscope` works anywhere, and the short names are the same modules."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]


def python(*arguments, folder):
    environment = os.environ | {"PYTHONPATH": str(ROOT)}
    done = subprocess.run(
        [sys.executable, *arguments], cwd=folder, env=environment, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.mark.parametrize("own", ["engine.py", "engine/__init__.py"])
@pytest.mark.parametrize("imports", ["engine, opscope", "opscope.engine, engine"])
def test_opscope_lives_beside_the_users_engine(own, imports, tmp_path):
    (tmp_path / own).parent.mkdir(exist_ok=True)
    for name in (own, "workbench.py"):
        (tmp_path / name).write_text("OWNER = 'user'")
    code = f"""
import {imports}, pickle, workbench
from opscope.workbench.cli import main
x = pickle.loads(pickle.dumps(opscope.engine.ones(2) + 1))
print(engine.OWNER, workbench.OWNER, x.tolist(), main(["explain", "ones(2) + 1", "--calls"]))
"""
    assert python("-c", code, folder=tmp_path).endswith("user user [2.0, 2.0] 0\n")


@pytest.mark.parametrize("first", ["engine.core.tensor", "opscope.engine", "workbench.cli"])
def test_each_module_is_loaded_once(first, tmp_path):
    code = f"""
import {first}, sys
import engine.cuda, opscope, workbench.files
from engine.backends.jobs import Job
short = [name for name in sys.modules if name.partition(".")[0] in ("engine", "workbench")]
print(len(short) > 4, [name for name in short if sys.modules[name] is not sys.modules["opscope." + name]])
print(engine is opscope.engine, engine.cuda.__spec__.name)
"""
    assert python("-c", code, folder=tmp_path) == "True []\nTrue opscope.engine.cuda\n"


def test_a_missing_module_is_missing_under_its_short_name(tmp_path):
    code = "try: import engine.absent\nexcept ModuleNotFoundError as error: print(error.name)"
    assert python("-c", code, folder=tmp_path) == "engine.absent\n"


@pytest.mark.parametrize("package", ["opscope", "workbench"])
def test_python_dash_m(package, tmp_path):
    assert "explain" in python("-m", package, "--help", folder=tmp_path)
