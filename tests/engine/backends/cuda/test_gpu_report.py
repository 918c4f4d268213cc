"""The command for a machine with a GPU, rehearsed on the emulated one."""

import runpy
from pathlib import Path

import pytest

from opscope import engine

SCRIPT = Path(__file__).parents[4] / "benchmarks" / "gpu_report.py"


def test_it_writes_a_report(fake_gpu, tmp_path):
    script = runpy.run_path(str(SCRIPT))
    del script["WORKLOADS"][1:]
    script["main"].__globals__.update(ROUNDS=1, CALLS=1, gpu_torch=lambda: None)
    assert script["main"](["--skip-tests", "--elements=24", f"--output={tmp_path / 'report.md'}"]) == 0
    report = (tmp_path / "report.md").read_text(encoding="utf-8")
    assert "Emulated GPU" in report and "| `a + b` | float32 | 2,500.0 |" in report


def test_with_no_gpu_it_says_so_and_writes_nothing(tmp_path, capsys):
    if engine.cuda.is_available():
        pytest.skip("this machine has a GPU")
    assert runpy.run_path(str(SCRIPT))["main"]([f"--output={tmp_path / 'report.md'}"]) == 2
    assert "not available" in capsys.readouterr().err and not any(tmp_path.iterdir())
