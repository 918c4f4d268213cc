import os
import signal
import subprocess
import sys
import time
from functools import partial

import pytest

from opscope.engine.dispatch.registry import FUNCTIONS, OPS
from opscope.workbench import plugins
from opscope.workbench.cli.app import COMMANDS
from tests.support.command_line import opscope
from tests.support.registry import restored_registry

COMMAND = [sys.executable, "-m", "opscope"]


@pytest.mark.parametrize("command", COMMANDS)
def test_help_has_an_example(command):
    done = opscope(command, "--help")
    assert done.status == 0
    assert f"opscope {command}" in done.out.partition("Examples:")[2]


def test_version():
    assert opscope("--version").out.startswith("opscope 0.")


@pytest.mark.parametrize(
    ("program", "status", "kind"),
    [
        ("ones(2) + ones(3)", 1, "shape"),
        ("ones(2", 2, "syntax"),
        ("torch.fft", 2, "unsupported"),
        ("9**9**9", 2, "limit"),
    ],
)
def test_the_exit_status_follows_the_kind(program, status, kind):
    text, data = opscope("run", program), opscope("run", program, "--json")
    assert (text.status, text.out, data.status, data.json["error"]["kind"]) == (status, "", status, kind)
    assert text.err.startswith(f"error[{kind}]")


def test_our_own_fault_exits_3_without_a_traceback(monkeypatch):
    monkeypatch.setitem(FUNCTIONS, "ones", lambda: 1 / 0)
    monkeypatch.setattr("opscope.workbench.catalogue.all_ops", lambda: 1 / 0)
    for done in (opscope("run", "ones()"), opscope("ops")):
        assert done.status == 3
        assert "ZeroDivisionError" in done.err and "Traceback" not in done.err


def test_an_error_underlines_its_cause_even_in_a_long_line(monkeypatch):
    monkeypatch.setenv("COLUMNS", "40")
    line, underline = opscope("run", "a = '[/]'; " * 20 + "'字', oops; a").err.splitlines()[2:4]
    assert len(line) <= 40 and "[/]" in line
    assert underline.index("^^^^") == line.index("oops") + 1  # the one wide character takes two cells


def test_run_shows_layout_values_and_warnings():
    assert opscope("run", "tensor([[1, 2.5]], names=('N', None)).t()").out.splitlines() == [
        "float32  shape (2, 1)  strides (1, 2)  names (None, N)  contiguous, cpu",
        "[[1. ],",
        " [2.5]]",
    ]
    assert "indices: int64" in opscope("run", "ones(2).max(0)").out
    assert "was resized" in opscope("run", "add(ones(2), 1, out=ones(3))").err


def test_a_vast_result_is_shown_by_its_corners():
    done = opscope("run", "tensor([0, 1, 2, 3, 4, 5, 6, 7], dtype=bfloat16).expand(10**12, 8)")
    assert done.out.splitlines()[-1] == " [0., 1., 2., ..., 5., 6., 7.]]"
    assert "the first element is 1.0" in opscope("run", "ones(1).expand([2] * 62)").out
    assert opscope("run", "ones(1).expand(2**62)").out.endswith("[1., 1., 1., ..., 1., 1., 1.]\n")
    assert opscope("run", "[ones(1)] * 5000").out.endswith("of 5,000 tensors in all\n")


def test_ctrl_c_ends_a_long_kernel(tmp_path):
    plugin = tmp_path / "ready.py"
    plugin.write_text("import engine, os\nengine.ones(1).expand(10**6).sum()\nos.write(2, b'.')")
    command = [*COMMAND, "run", "--plugin", plugin, "ones(1).expand(10**12).sum()"]
    heed = partial(signal.signal, signal.SIGINT, signal.SIG_DFL)  # a shell's background job ignores it
    with subprocess.Popen(command, stderr=subprocess.PIPE, preexec_fn=heed) as process:
        try:
            process.stderr.read(1)
            time.sleep(0.5)
            process.send_signal(signal.SIGINT)
            assert (process.wait(20), process.stderr.read()) == (130, b"")
        finally:
            process.kill()


def test_json_spells_special_values():
    results = opscope("run", "tensor([nan, -inf]), tensor([2j]), ones(257)", "--json").json["results"]
    assert [result["values"] for result in results] == [["nan", "-inf"], [[0, 2]], None]


def test_ops_derive_from_the_records():
    assert {op["name"] for op in opscope("ops", "--json").json["ops"]} == set(OPS)
    op = opscope("ops", "addcmul_", "--json").json
    assert op["variants"] == ["function", "method", "in-place", "out"]
    assert op["schemas"][0].partition("(")[0] in opscope("ops", "addcmul").out
    assert "addcmul" in opscope("ops").out
    done = opscope("ops", "addcmull")
    assert (done.status, "did you mean `addcmul`" in done.err) == (2, True)


def test_doctor():
    assert "kernel cache" in opscope("doctor", "--json").json["cpu"]
    assert "vector ISA" in opscope("doctor").out


def test_a_plugin_adds_ops_and_its_failure_is_placed(tmp_path, monkeypatch):
    monkeypatch.setattr(plugins, "_loaded", [])
    good, bad = tmp_path / "good.py", tmp_path / "bad.py"
    good.write_text(
        "import engine\nprint('hi')\nengine.register('my::twice(Tensor x) -> Tensor', lambda x: x + x)"
    )
    bad.write_text("\n1 / 0")
    with restored_registry():
        done = opscope("--plugin", good, "run", "my.twice(ones(1))", "--plugin", good, "--json")
    assert done.json["results"][0]["values"] == [2]
    done = opscope("ops", "--plugin", bad)
    assert (done.status, "bad.py:2 raised ZeroDivisionError" in done.err) == (2, True)


def test_standard_input_may_be_utf_16_and_the_output_ascii():
    environment = os.environ | {"PYTHONIOENCODING": "ascii"}
    program = "'größe 2×3'\r\n".encode("utf-16")
    done = subprocess.run([*COMMAND, "run", "-"], input=program, capture_output=True, env=environment)
    assert (done.returncode, done.stdout) == (0, b"gr??e 2x3\n")


@pytest.mark.parametrize("arguments", [["run", "1"], ["ops", "--json"]])
def test_a_closed_pipe_is_quiet(arguments):
    reader, writer = os.pipe()
    os.close(reader)
    done = subprocess.run([*COMMAND, *arguments], stdout=writer, stderr=subprocess.PIPE)
    os.close(writer)
    assert (done.returncode, done.stderr) == (141, b"")


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="needs /dev/full to stand for a full disk")
def test_a_full_disk_is_an_error_without_a_traceback():
    with open("/dev/full", "w") as full:
        done = subprocess.run(
            [*COMMAND, "run", "1", "--json"], stdout=full, stderr=subprocess.PIPE, text=True
        )
    assert (done.returncode, done.stderr) == (
        2,
        "error[limit]: cannot write the output: No space left on device\n",
    )


@pytest.mark.parametrize(("line", "status"), [("run 1 >&-", 0), ("run 'ones(' 2</dev/null", 2)])
def test_a_stream_that_cannot_be_written_leaves_the_status_alone(line, status):
    assert subprocess.run(["sh", "-c", f'"$@" {line}', "sh", *COMMAND]).returncode == status


def test_a_terminal_of_no_width_still_gets_the_result(monkeypatch):
    monkeypatch.setenv("COLUMNS", "0")
    assert opscope("run", "12345").out == "12345\n"


def test_the_shell_completes_op_names():
    request = {"_OPSCOPE_COMPLETE": "complete_bash", "COMP_WORDS": "opscope ops addcm", "COMP_CWORD": "2"}
    done = subprocess.run(COMMAND, capture_output=True, text=True, env=os.environ | request)
    assert done.stdout.split() == ["addcmul", "addcmul_"]
