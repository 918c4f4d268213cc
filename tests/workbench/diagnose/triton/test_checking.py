"""`check` on Triton kernels, with no GPU."""

import linecache
import subprocess
import sys
from functools import cache
from importlib.util import find_spec
from pathlib import Path

import pytest

from opscope.workbench import language
from opscope.workbench.diagnose.checking import check_kernel
from opscope.workbench.diagnose.process import KernelProcess
from opscope.workbench.diagnose.report import Request
from opscope.workbench.diagnose.rerun import rerun
from opscope.workbench.render.check import check_lines

pytestmark = pytest.mark.skipif(not (find_spec("triton") and find_spec("torch")), reason="needs Triton")

FILE = Path(__file__).parents[3] / "support/triton_faults.py"
SUMS = ("unmasked_atomic", "lost_update", "never_reset", "reset", "asks_for_triton")
REFERENCES = dict.fromkeys(SUMS, "column_sums") | {"shift_in_place": "next_rows"}


def request(name):
    reference, example = f"{FILE}:{REFERENCES.get(name, 'doubled')}", f"{FILE}:example"
    layouts = ("contiguous", "huge") if name == "narrow_offset" else ("contiguous",)
    return Request(f"{FILE}:{name}", reference=reference, example=example, layouts=layouts, programs=100)


@pytest.fixture(scope="module")
def checked():
    with KernelProcess(preload_torch=True) as process:
        yield cache(lambda name, **changes: check_kernel(request(name)._replace(**changes), process=process))


@pytest.mark.parametrize(
    ("name", "cause", "operand", "words"),
    [
        (
            "unmasked_load",
            "out-of-bounds",
            "x",
            "(0, 0) of `unmasked_load` loads offset 1, past the end of `x_ptr`",
        ),
        ("unchecked_block", "out-of-bounds", None, "stores to offset 1, past the end of `y_ptr`"),
        ("unmasked_atomic", "out-of-bounds", None, "updates offset 1, past the end of `y_ptr`"),
        ("lost_update", "race", None, "offset 0 of `y_ptr`, and program (0, 0) stores another value there"),
        ("shift_in_place", "race", None, "and program (0, 0) loads it at triton_faults.py"),
        ("narrow_offset", "index-overflow", "x", "computes 2,151,673,856 in int32, gets -2,143,293,440"),
        ("overwrites", "writes-input", "x", "stores to it through `x_ptr`"),
    ],
)
def test_a_fault_is_placed_at_its_line(checked, name, cause, operand, words):
    (finding,) = (x for x in checked(name).findings if x.cause != "missing-mask")
    assert (finding.cause, finding.operand) == (cause, operand)
    assert words in finding.evidence
    location = finding.to_json()["location"]
    assert linecache.getline(location["file"], location["line"]).endswith(f"# {name}\n")
    assert any(line.plain.endswith(f"# {name}") for line in check_lines(checked(name), 120))


@pytest.mark.parametrize("name", ["sound", "reset"])
def test_a_sound_kernel_passes(checked, name):
    report = checked(name, layouts=())
    assert report.verdict == "passed"
    assert any("over 100 programs" in reason for reason in report.skipped)
    assert not any("2^31" in note.text for note in report.notes)


@pytest.mark.parametrize(
    ("name", "words"),
    [("one_bad_config", "`one_bad_config` with WIDTH=32"), ("never_reset", "`_never_reset`")],
)
def test_the_autotuner_is_tried(checked, name, words):
    assert f"the autotuner has timed and chosen {words}" in checked(name).findings[0].evidence


def test_a_stray_load_is_not_blamed_on_the_layout_that_shows_it(checked):
    report = checked("one_row_too_many", layouts=("transposed",), probes=4)
    assert [finding.cause for finding in report.findings] == ["out-of-bounds"]


def test_a_module_gets_the_probe_for_a_wrap(checked):
    assert [finding.cause for finding in checked("NarrowModule", layouts=(), probes=1).findings] == [
        "index-overflow"
    ]


def test_other_configs_have_a_budget(checked, monkeypatch):
    monkeypatch.setattr("opscope.workbench.diagnose.triton.directing._TUNING_BUDGET", 0.01)
    assert any("only the first autotune config" in note.text for note in checked("reset", probes=6).notes)


def test_a_wrapper_that_asks_torch_for_triton_gets_it(checked):
    assert checked("asks_for_triton", probes=1).findings[0].cause == "race"


@pytest.mark.parametrize(
    ("name", "words"),
    [
        ("assembly", "cannot run the assembly at triton_faults.py"),
        ("falls_back", "cannot run the assembly at triton_faults.py"),
        ("times_itself", "which needs a GPU"),
        ("needs_a_cuda_op", "which has no kernel for the CPU"),
    ],
)
def test_what_the_interpreter_lacks_is_no_finding(checked, name, words):
    report = checked(name)
    assert (report.verdict, report.findings) == ("inconclusive", [])
    assert any(words in note.text for note in report.notes)


def test_what_triton_would_not_compile_is_a_refusal(checked):
    report = checked("powers_of_two")
    assert report.findings == []
    assert "must be a power of 2" in report.unsupported[0].message


def test_a_saved_case_needs_no_memory_to_wrap(checked):
    program = language.parse(checked("narrow_offset").findings[0].program)
    assert [fault.cause for fault in rerun(request("narrow_offset"), program, 0).faults] == ["index-overflow"]


def test_a_repro_fails_at_the_line(checked, tmp_path):
    finding = checked("unmasked_load").findings[0]
    (tmp_path / "repro.py").write_text(finding.repro)
    done = subprocess.run([sys.executable, tmp_path / "repro.py"], capture_output=True, text=True)
    assert f"AssertionError: {finding.location}: Program (0, 0)" in done.stderr
