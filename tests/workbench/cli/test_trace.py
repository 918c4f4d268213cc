"""`opscope trace` on real scripts, and `opscope explain` on what it keeps."""

import os
import shlex
import signal
import subprocess
import sys
from importlib import import_module
from pathlib import Path

import pytest

from opscope.workbench.trace import running
from tests.support.command_line import opscope
from tests.support.tracing import needs_torch, traced

COMMAND = [sys.executable, "-m", "opscope", "trace"]
FROZEN = Path(__file__).parents[1] / "format_1" / "run.trace"

SHOWS_ITSELF = """
import sys, warnings
print(sys.argv, __name__, __file__, __package__, sys.path, input(), 'torch' in sys.modules, flush=True)
import engine, torch
print(engine.OWNER, flush=True)
torch.add(torch.ones(2), 1, out=torch.ones(3))
try:
    torch.ones(2) + torch.ones(3)
except RuntimeError as error:
    raise ValueError from error
"""


def counts_in(file):
    return {call["op"]: call["count"] for call in opscope("explain", file, "--json").json["calls"]}


@needs_torch
@pytest.mark.parametrize("script", [["show.py"], ["-m", "show"]])
def test_the_script_sees_and_says_what_it_would_under_python(script, tmp_path):
    (tmp_path / "show.py").write_text(SHOWS_ITSELF)
    (tmp_path / "engine.py").write_text("OWNER = 'user'")
    traced(import_module, "torch")  # the observer is compiled once
    plain, watched = (
        subprocess.run(
            [*start, *script, "-o", "--help"], input="typed", cwd=tmp_path, capture_output=True, text=True
        )
        for start in ([sys.executable], [*COMMAND, "--json"])
    )
    said = [line for line in watched.stderr.splitlines() if not line.startswith("opscope: ")]
    assert said == (plain.stdout + plain.stderr).splitlines()
    assert (watched.returncode, '"status": 1' in watched.stdout) == (1, True)


@needs_torch
def test_pasted_text_gets_its_imports_and_keeps_its_lines():
    text = (
        "In [1]: x = randn(3, dtype=float64)\n\nIn [2]: %timeit -n 20 -r 1 F.relu(x)\n2 µs ± 1 ns per loop\n"
    )
    done = subprocess.run([*COMMAND, "-"], input=text, capture_output=True, text=True)
    assert "from torch import randn" in done.stderr
    for words in ("<stdin>:3", "│ In [2]: %timeit -n 20 -r 1 F.relu(x)", "relu × 20"):
        assert words in done.stdout


@needs_torch
def test_compiling_is_off_but_a_compiled_module_keeps_its_names():
    text = "m = torch.compile(nn.Linear(2, 2), fullgraph=True); m(torch.ones(1, 2)); m._orig_mod"
    done = opscope("trace", "--json", "-c", text)
    assert (done.status, [x["module"] for x in done.json["calls"] if x["op"] == "addmm"]) == (
        0,
        ["_orig_mod"],
    )


@needs_torch
def test_a_crash_keeps_every_call_and_a_fork_adds_none(tmp_path, monkeypatch, capfd):
    monkeypatch.setattr(running, "FIRST_PROGRESS_SECONDS", 0.05)
    text = """
import ctypes, os, torch
for _ in range(7): x = torch.ones(3)
if not os.fork():
    for _ in range(2): x.cos()
    os._exit(0)
os.wait()
ctypes.string_at(0)
"""
    done = opscope("trace", "-o", tmp_path / "a.trace", "-c", text)
    assert (done.status, counts_in(tmp_path / "a.trace")) == (1, {"ones": 7})
    assert "crashed (Segmentation fault)" in done.out
    assert "Ctrl-C stops the script" in done.err
    assert 'File "<stdin>", line 8' in capfd.readouterr().err


@needs_torch
def test_an_interrupt_keeps_the_calls(tmp_path):
    text = "import time, torch\ntorch.ones(3)\nprint('ready', flush=True)\ntime.sleep(60)"
    with subprocess.Popen(
        [*COMMAND, "-o", tmp_path / "a.trace", "-c", text],
        stdout=subprocess.PIPE,
        text=True,
        start_new_session=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        assert process.stdout.readline() == "ready\n"
        process.send_signal(signal.SIGINT)
        assert "was interrupted" in process.stdout.read()
    assert (process.returncode, counts_in(tmp_path / "a.trace")) == (130, {"ones": 1})


@needs_torch
def test_each_rank_writes_its_own_trace(tmp_path):
    text = f"""
import os, time, torch, torch.distributed as dist
rank = int(os.environ["RANK"])
dist.init_process_group("gloo", init_method="file://{tmp_path}/store", rank=rank, world_size=2)
model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(2, 2))
model(torch.ones(rank + 1, 2)).sum().backward()
dist.destroy_process_group()
time.sleep(0.5)  # gloo's threads live on, and abort if they free a tensor while Python shuts down
"""
    environment = os.environ | {"WORLD_SIZE": "2", "GLOO_SOCKET_IFNAME": "lo"}
    command = [*COMMAND, "-o", tmp_path / "a.trace", "-c", text]
    ranks = [subprocess.Popen(command, env=environment | {"RANK": str(rank)}) for rank in range(2)]
    assert [process.wait(120) for process in ranks] == [0, 0]
    for rank in range(2):
        file = tmp_path / f"a.rank{rank}.trace"
        assert "allreduce_" in counts_in(file)
        assert opscope("explain", file, "--call", "addmm", "--json").json["results"][0]["shape"] == [
            rank + 1,
            2,
        ]


@needs_torch
def test_a_run_with_no_calls_replaces_no_trace(tmp_path):
    (file := tmp_path / "a.trace").write_bytes(FROZEN.read_bytes())
    done = opscope("trace", "-o", file, "-c", "pass")
    assert (done.status, file.read_bytes()) == (0, FROZEN.read_bytes())
    assert "never imported torch" in done.out


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["absent.py"], "no such file"),
        (["-o", ".", "script.py"], "it is a folder"),
        (["-o", "script.py/a.trace", "script.py"], "cannot write"),
        (["-o", "script.py", "script.py"], "overwrite"),
        (["--values", "script.py"], "needs `-o"),
        (["-c", " "], "no text"),
        (["-c", "x = ("], "never closed"),
        (["-m", "-c", "script"], "together"),
        ([FROZEN], "use `opscope explain"),
        (["script.py"], "needs PyTorch"),
    ],
)
def test_bad_usage_is_refused_before_the_script_runs(arguments, message, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(running, "find_spec", lambda name: None)
    Path("script.py").write_text("open('ran', 'w')")
    done = opscope("trace", *arguments)
    assert (done.status, os.listdir()) == (2, ["script.py"])
    assert message in done.err


def test_a_trace_opens_without_torch():
    code = "import sys, opscope.workbench.cli as cli; cli.main(sys.argv[1:]); print('torch' in sys.modules)"
    out = subprocess.check_output(
        [sys.executable, "-c", code, "explain", FROZEN, "--call", "index"], text=True
    )
    assert out.endswith("The planner's last stage equals what ATen built.\nFalse\n")
    assert "self (restrided)        read" in out
    assert "coalesce_dimensions" in out


@pytest.mark.parametrize("width", [40, 80, 160])
def test_every_view_of_every_call_fits(width, monkeypatch):
    monkeypatch.setenv("COLUMNS", str(width))
    count = len(opscope("explain", FROZEN, "--json").json["calls"])
    views = [[], ["--full"], ["--step"], ["--device", "cuda"]] if width == 80 else [[]]
    for options in [[], ["--calls"], *(["--call", k + 1, *view] for k in range(count) for view in views)]:
        done = opscope("explain", FROZEN, *options)
        assert (done.status, done.err) == (0, "")
        assert 0 < max(map(len, done.out.splitlines())) <= width


def test_a_plan_for_cuda_says_that_it_is_predicted():
    done = opscope("explain", FROZEN, "--call", 9, "--device", "cuda")
    assert "predicted for cuda" in done.out and "✓" not in done.out
    call = opscope("explain", FROZEN, "--call", 9, "--device", "cuda", "--json").json
    assert [(x["source"], len(x["stages"])) for x in call["iterators"]] == [("predicted", 12)]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--call", "0"], "numbered 1 to"),
        (["--call", "indx"], "did you mean `index`"),
        (["--full"], "--call N"),
    ],
)
def test_a_wrong_choice_is_explained(options, message):
    done = opscope("explain", FROZEN, *options)
    assert (done.status, message in done.err) == (2, True)


@pytest.mark.parametrize(
    "program", ["for k in 'ab': ones(2)", "ones(2).cholesky", "import time", "%matplotlib inline"]
)
def test_a_program_outside_the_language_gives_the_trace_command(program, tmp_path):
    assert shlex.split(opscope("run", program).err.splitlines()[-1]) == ["opscope", "trace", "-c", program]
    (file := tmp_path / "my repro.py").write_text(program)
    assert opscope("explain", file, "--json").json["error"]["trace"] == f"opscope trace '{file}'"


@pytest.mark.parametrize("program", ["ones(2) + ones(3)", "ones(("])
def test_other_errors_do_not(program):
    assert "opscope trace" not in opscope("run", program).err


def test_run_shows_each_print_as_it_was():
    program = "x = zeros(1); print('before', x); x += 1; print(1, 'a', sep='-'); print(); print(x)"
    layout = "float32  shape (1,)  strides (1,)  contiguous, cpu"
    assert opscope("run", program).out.splitlines() == ["before", layout, "[0.]", "1-a", "", layout, "[1.]"]
    assert opscope("run", "print(1); 2").out == "1\n2\n"
    assert opscope("run", "print(1); ones(2) + ones(3)").out == "1\n"
    assert opscope("run", "print(1); print(2)", "--json").json["printed"] == ["1", "2"]


@needs_torch
def test_a_programs_call_and_a_traced_one_are_described_alike():
    program = "x = torch.ones(3, 4).t()[1:]\nx.softmax(1).to(torch.float64).mul_(x)"
    planned = opscope("explain", program, "--json").json["calls"][-1]
    seen = traced(exec, program, {"torch": pytest.importorskip("torch")}).to_json()["calls"][-1]
    for call in (planned, seen):
        call["operands"] = [operand | {"name": None} for operand in call["operands"]]
    keys = ("op", "phase", "module", "operands", "results")
    assert [planned[key] for key in keys] == [seen[key] for key in keys]
