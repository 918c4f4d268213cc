import os
import subprocess
from pathlib import Path

import pytest

import opscope
from opscope.workbench.children import Child

MODULE = """
import os, sys, time, opscope
def main(descriptor, action):
    os.write(descriptor, f"{opscope.__file__} {'' in sys.path} {os.get_inheritable(descriptor)}".encode())
    os.close(descriptor)
    time.sleep(60) if action == "sleep" else sys.exit(5)
"""


@pytest.mark.parametrize(("action", "how"), [("sleep", "signal 9 (Killed"), ("exit", "exit status 5")])
def test_a_child_loads_this_opscope_and_its_end_is_told(action, how, tmp_path):
    (tmp_path / "child_module.py").write_text(MODULE)
    (tmp_path / "opscope.py").write_text("raise SystemExit('another opscope')")
    ours, theirs = os.pipe()
    environment = os.environ | {"PYTHONPATH": str(tmp_path)}
    child = Child("child_module", theirs, [action], cwd=tmp_path, env=environment, stdin=subprocess.DEVNULL)
    os.close(theirs)
    with open(ours) as pipe:
        file, *flags = pipe.read().rsplit(" ", 2)
    assert (child.kill() if action == "sleep" else child.wait()).how.startswith(how)
    assert Path(file).samefile(opscope.__file__)
    assert flags == ["False", "False"]
