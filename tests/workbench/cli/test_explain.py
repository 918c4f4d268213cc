import json
import os
import pty
import subprocess
import sys

import pytest

from tests.support.command_line import opscope
from tests.support.explaining import EXAMPLE, steady_machine  # noqa: F401


def explain(*arguments):
    return opscope("explain", *arguments)


def test_a_pipe_gets_plain_text():
    status, out, err = explain(EXAMPLE)
    assert (status, err) == (0, "")
    assert "`a` decided the order" in out
    assert "\x1b" not in out
    assert all(line == line.rstrip() for line in out.split("\n"))


def test_a_rejected_call_exits_1_with_its_stages():
    status, out, err = explain("a = ones(3, 3); a += a.t()")
    assert status == 1
    assert "✗ compute_mem_overlaps" in out
    assert "compute_shape" not in out
    assert "error[overlap]" in err


def test_json_is_the_case_report_with_stages():
    status, out, _ = explain(EXAMPLE, "--json")
    report = json.loads(out)
    assert (status, report["status"], report["plan"]["shape"]) == (0, "passed", [3, 8192])
    assert report["results"][0]["values"] is None
    last = report["stages"][-1]
    assert (last["name"], last["dims"]) == ("coalesce_dimensions", [[1], [3, 2, 0]])
    assert report["findings"][0]["remedy"]["method"] == ".contiguous()"
    assert report["steps"][0]["schedule"]["workers"] == 2


def test_json_of_a_rejection_and_of_a_syntax_error():
    status, out, _ = explain("ones(2) + ones(3)", "--json")
    report = json.loads(out)
    assert (status, report["error"]["kind"], report["stages"][-1]["outcome"]) == (1, "shape", "refused")
    status, out, _ = explain("ones(2", "--json")
    assert (status, json.loads(out)["error"]["kind"], json.loads(out)["stages"]) == (2, "syntax", [])
    report = explain("ones(2, dtype=complex64).floor()", "--json").json
    assert (report["error"]["kind"], report["plan"]) == ("dtype", None)


def test_call_chooses_the_plan():
    program = "x = ones(4, 3, requires_grad=True); (x * x).sum().backward()"
    assert "mul (in backward)" in explain(program, "--calls")[1]
    report = json.loads(explain(program, "--call", "mul", "--json")[1])
    assert report["plan"]["operands"][1]["strides"] == [0]
    assert report["calls"][report["call"] - 1]["backward"]


def test_vs_starts_at_the_first_difference():
    status, out, _ = explain("ones(4, 4) + ones(4, 4)", "--vs", "ones(4, 4) + ones(4, 4).t()")
    assert status == 0
    assert "the first difference is in `fast_set_up`" in out
    assert "compute_shape" not in out


def test_vs_device_shows_the_cast_temporary():
    report = json.loads(explain("ones(4, dtype=int32) + ones(4)", "--vs-device", "cuda", "--json")[1])
    assert report["first_difference"] == "compute_types"
    assert [side["plan"]["operands"][1]["dtype"] for side in (report, report["vs"])] == ["float32", "int32"]


def test_kernel_prints_the_code_alone():
    status, out, _ = explain("ones(4096) + ones(4096)", "--kernel", "source")
    assert status == 0
    compile(out, "kernel", "exec")
    assert "fadd <" in explain("ones(4096) + ones(4096)", "--kernel", "llvm")[1]


def test_ptx_implies_cuda():
    pytest.importorskip("numba_cuda", reason="needs the cuda extra")
    assert ".entry" in explain("ones(4096) + ones(4096)", "--kernel", "ptx")[1]


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["ones(2) + y"], "`y` is not defined"),
        (["ones(2) + y", "--call", "add"], "`y` is not defined"),
        (["ones(2).neg()", "--call", "7"], "numbered 1 to 2"),
        (["ones(2)", "--kernel", "lvm"], "did you mean `llvm`"),
        (["ones(2)", "--kernel", "asm", "--device", "cuda"], "choose from source, ptx, sass"),
        (["ones(2, 2).t()", "--call", "t", "--kernel", "asm"], "launches no kernel"),
        (["ones(2)", "--step", "--json"], "cannot be used together"),
        (["ones(2)", "--vs", "1 + 1"], "makes no op call"),
        (["ones(2)", "--vs-device", "gpu"], "unknown device"),
    ],
)
def test_bad_usage_exits_2(arguments, words):
    status, out, err = explain(*arguments)
    assert (status, out) == (2, "")
    assert words in err


def test_step_without_a_terminal_prints_every_stage():
    out = explain(EXAMPLE, "--step")[1]
    assert out.index("populate_operands") < out.index("coalesce_dimensions") < out.index("Findings")


def test_step_advances_by_key_and_honours_no_color():
    master, slave = pty.openpty()
    command = [sys.executable, "-m", "opscope", "explain", EXAMPLE, "--step"]
    environment = {**os.environ, "NO_COLOR": "1", "TERM": "xterm"}
    with subprocess.Popen(command, stdin=slave, stdout=slave, stderr=slave, env=environment) as process:
        seen = b""
        for prompts, key in enumerate([b"n", b"p", b"q"], 1):
            while seen.count(b"q: quit") < prompts:
                seen += os.read(master, 4096)
            os.write(master, key)
        assert process.wait(60) == 0
    os.close(master)
    os.close(slave)
    assert [seen.count(name) for name in (b"populate_operands", b"mark_outputs", b"compute_shape")] == [
        2,
        1,
        0,
    ]
    assert b"\x1b[32m" not in seen


def test_it_touches_no_data_and_imports_nothing_heavy():
    script = (
        "import sys; from opscope.workbench.cli import main\n"
        "for device in ('cpu', 'cuda'):\n"
        "    assert not main(['explain', 'x = randn(2**20, 2**20); x + x.t()', '--device', device])\n"
        "assert not {'numpy', 'numba', 'llvmlite', 'scipy', 'textual', 'torch'} & set(sys.modules)"
    )
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=False)
    assert result.returncode == 0, result.stderr
    assert "4 TiB" in result.stdout
