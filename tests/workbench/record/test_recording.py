"""`opscope record` on real scripts. Each start of PyTorch takes seconds, so tests share recordings."""

import os
import signal
import subprocess
import sys
import tomllib
from importlib.util import find_spec
from pathlib import Path

import pytest

from tests.support.command_line import opscope

EXAMPLES = Path(__file__).parents[3] / "docs" / "examples"
needs_torch = pytest.mark.skipif(not find_spec("torch"), reason="recording needs PyTorch")

TRAINING = f"""
import runpy, sys
import engine, workbench
assert (engine.OWNER, workbench.OWNER) == ("user", "user")
for name in ("transformer", "convnet"):
    runpy.run_path({str(EXAMPLES)!r} + f"/train_{{name}}.py", run_name="__main__")
import torch
weights = [torch.ones(7, requires_grad=True), torch.ones(7, 9, requires_grad=True)]
optimiser = torch.optim.AdamW(weights, foreach=True)
for _ in range(5):
    sum(weight.sum() for weight in weights).backward()
    torch.nn.utils.clip_grad_norm_(weights, 1.0, foreach=True)
    optimiser.step()
    torch.fft.rfft(weights[0].detach())
"""

ODDITIES = """
import os, signal, threading, torch
a = torch.arange(24.0).view(4, 6)
a[1:].mul_(a[0])
torch.add(a, a, alpha=3, out=torch.empty(6, 4).t())
a.long() // torch.full((6,), 5)
(a[1:, ::2].bfloat16() / 7).sum(1)
torch.ones(40, 40, dtype=torch.float16) + torch.ones(40, 40)
for exponent in (2, 0.5, 1.3, 1.7):
    a.pow(exponent)
with torch.inference_mode():
    torch.nn.functional.linear(a, a)
a.to(torch.float8_e5m2).float()
a.to(torch.complex32)
torch._foreach_tan([a / (k + 50) for k in range(4)])
a.to_sparse().neg()
try:
    a @ a
except RuntimeError:
    pass
if not os.fork():
    a.cos()
    os._exit(0)
os.wait()
thread = threading.Thread(target=a.neg_)
thread.start()
thread.join()
a.sin()
os.kill(os.getpid(), signal.SIGKILL)
"""


def recorded(folder, script, *options):
    (folder / "script.py").write_text(script)
    done = opscope("record", "-o", folder / "calls.toml", *options, folder / "script.py", "--json")
    return done, folder / "calls.toml"


def cases_of(done, op):
    return [case for case in done.json["cases"] if case["op"] == op]


@pytest.fixture(scope="module")
def training(tmp_path_factory):
    folder = tmp_path_factory.mktemp("training")
    for name in ("engine", "workbench"):
        (folder / f"{name}.py").write_text("OWNER = 'user'")
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        return recorded(folder, TRAINING)


@pytest.fixture(scope="module")
def oddities(tmp_path_factory):
    return recorded(tmp_path_factory.mktemp("oddities"), ODDITIES, "--values")


@needs_torch
def test_training_beside_the_users_own_engine_replays_green(training):
    done, file = training
    assert done.status == 0
    replayed = opscope("replay", file, "--json").json["cases"]
    assert len(replayed) == done.json["summary"]["cases"] > 200
    assert [case["name"] for case in replayed if case["status"] != "passed"] == []
    assert {"native_layer_norm_backward", "convolution_backward", "addcdiv_"} <= {
        c["op"] for c in done.json["cases"]
    }


@needs_torch
def test_every_call_is_counted(training):
    report = training[0].json
    left_out = {entry["op"]: entry["count"] for entry in report["left_out"]}
    assert left_out["_fft_r2c"] == 5
    assert report["summary"]["calls"] == sum(left_out.values()) + sum(c["count"] for c in report["cases"])
    assert "5 × _fft_r2c: not in the op set" in tomllib.loads(training[1].read_text())["description"]


@needs_torch
def test_foreach_steps_with_a_changing_step_size_are_one_case_a_tensor(training):
    (case,) = [case for case in cases_of(training[0], "addcdiv_") if "self = randn(7, 9)" in case["run"]]
    assert case["count"] == 5
    assert [(site["phase"], site["source"]) for site in case["sites"]] == [("optimiser", "optimiser.step()")]


@needs_torch
def test_the_worst_call_names_its_line_also_in_the_backward_pass(training):
    report = training[0].json
    worst = next(case for case in report["cases"] if case["name"] == report["ranking"][0])
    assert worst["findings"][0]["code"] == "strided-access"
    line = "features = self.stem(images) * mask"
    assert {(site["phase"], site["source"]) for site in worst["sites"]} == {
        ("forward", line),
        ("backward", line),
    }


@needs_torch
def test_a_crash_keeps_every_call_and_a_fork_adds_none(oddities):
    done, _ = oddities
    assert (done.status, done.json["script"]["status"]) == (1, -signal.SIGKILL)
    assert done.json["cases"][-1]["op"] == "sin"
    assert not cases_of(done, "cos")


@needs_torch
def test_like_parts_of_a_foreach_op_are_one_case_with_values_too(oddities):
    assert [case["count"] for case in cases_of(oddities[0], "tan")] == [4]


@needs_torch
def test_other_threads_are_seen(oddities):
    assert cases_of(oddities[0], "neg_")


@needs_torch
def test_recorded_values_replay_and_are_checked(oddities):
    _, file = oddities
    assert {case["status"] for case in opscope("replay", file, "--json").json["cases"]} == {"passed"}
    altered = file.with_name("altered.toml")
    altered.write_text(file.read_text().replace("self.sin()", "self.neg()"))
    assert opscope("replay", altered, "-k", "sin").status == 1


@needs_torch
def test_aliasing_and_out_are_kept(oddities):
    assert cases_of(oddities[0], "mul_")[0]["run"].splitlines()[1:] == [
        "self = memory0.as_strided((3, 6), (6, 1), 6)",
        "other = memory0.as_strided((6,), (1,))",
        "self.mul_(other)",
    ]
    assert cases_of(oddities[0], "add")[0]["run"].endswith(".t()\ntorch.add(self, self, alpha=3, out=out)")


@needs_torch
def test_scalars_that_choose_a_kernel_stay_apart(oddities):
    calls = [(case["run"].splitlines()[-1], case["count"]) for case in cases_of(oddities[0], "pow")]
    assert calls == [("self.pow(2)", 1), ("self.pow(0.5)", 1), ("self.pow(1.3)", 2)]


@needs_torch
def test_inference_mode_and_casts(oddities):
    assert cases_of(oddities[0], "mm")
    assert not cases_of(oddities[0], "linear")
    assert cases_of(oddities[0], "add")[1]["findings"][0]["code"] == "cast-temporary"


@needs_torch
def test_what_cannot_be_expressed_is_listed(oddities):
    reasons = {entry["op"]: entry["reason"] for entry in oddities[0].json["left_out"]}
    assert reasons["_to_copy"] == "the engine has no dtype complex32"
    assert reasons["neg"] == "a tensor is nested or sparse"
    assert reasons["mm"] == "PyTorch raised RuntimeError"


@needs_torch
def test_an_interrupt_keeps_the_calls(tmp_path):
    script = tmp_path / "slow.py"
    script.write_text("import time, torch\ntorch.ones(3)\nprint('ready', flush=True)\ntime.sleep(60)")
    command = [sys.executable, "-m", "opscope", "record", "-o", tmp_path / "calls.toml", script]
    with subprocess.Popen(
        command,
        stdout=subprocess.PIPE,
        text=True,
        start_new_session=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        assert process.stdout.readline() == "ready\n"
        process.send_signal(signal.SIGINT)
        assert "was interrupted" in process.stdout.read()
    assert process.returncode == 130
    assert tomllib.loads((tmp_path / "calls.toml").read_text())["case"][0]["run"] == "torch.ones([3])"


@needs_torch
def test_the_script_sees_what_python_would_show_it(tmp_path):
    script = tmp_path / "show.py"
    script.write_text(
        "import sys\nprint(sys.argv, __name__, __file__, sys.path, input(), 'torch' in sys.modules)\n1 / 0"
    )
    arguments = [os.path.relpath(script), "-o", "x", "--help"]
    ours = ["-m", "opscope", "record", "--json", "-o", str(tmp_path / "calls.toml")]
    plain, watched = (
        subprocess.run([sys.executable, *start, *arguments], input="typed", capture_output=True, text=True)
        for start in ([], ours)
    )
    assert watched.stderr == plain.stdout + plain.stderr
    assert watched.returncode == 1
    assert '"file": null' in watched.stdout
    assert not (tmp_path / "calls.toml").exists()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["-o", "calls.toml", "absent.py"], "no such file"),
        (["-o", "calls.toml", "."], "not a file"),
        (["-o", ".", "script.py"], "it is a folder"),
        (["-o", "script.py/calls.toml", "script.py"], "cannot write"),
        (["-o", "script.py", "script.py"], "overwrite"),
        (["script.py", "-o", "calls.toml"], "before the script"),
        (["-o", "calls.toml", "script.py"], "needs PyTorch"),
    ],
)
def test_bad_usage_is_refused_before_the_script_runs(arguments, message, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("opscope.workbench.trace.running.find_spec", lambda name: None)
    Path("script.py").write_text("open('ran', 'w')")
    done = opscope("record", *arguments)
    assert (done.status, os.listdir()) == (2, ["script.py"])
    assert message in done.err
