import os
import tomllib

import pytest

from opscope.workbench.diagnose.checking import check_kernel
from opscope.workbench.diagnose.report import Request
from tests.support.command_line import opscope

QUICK = ("--dtypes", "float32", "--layouts", "transposed,huge")
LOSING = "import numpy as np\ndef neg_(x):\n    print('chatter')\n    np.ascontiguousarray(x)[...] *= -1\n"
FIXED = "import numpy as np\ndef neg_(x):\n    x *= -1\n"
EXITING = """
import os, numpy
def k(x):
    if x.size == 48:
        os._exit(7)
    return -x.ravel("K").reshape(x.shape)
"""
SWIGLU = """
import numpy as np
def plain(gate, up):
    return gate / (1 + np.exp(-gate)) * up
def rewritten(gate, up):
    return up * gate * (np.tanh(gate / 2) + 1) / 2
def swapped(gate, up):
    return plain(up, gate)
def fused(gate, up):
    return plain(gate, up.ravel("K").reshape(up.shape))
"""


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return tmp_path


def test_a_finding_becomes_a_case_that_fails_until_the_kernel_is_fixed(folder, capfd):
    (folder / "k.py").write_text(LOSING)
    arguments = ("check", "k.py:neg_", "--like", "neg_", *QUICK, "--save", "cases/k.toml", "--repro", "r")
    done = opscope(*arguments, "--json")
    (finding,) = done.json["findings"]
    assert (done.status, finding["cause"], finding["operand"]) == (1, "lost-write", "self")
    assert done.json["arrays"] == "numpy"
    assert "chatter" not in "".join(capfd.readouterr())
    assert opscope("run", finding["program"]).status == 0
    assert (folder / "r" / "neg_lost_write.py").read_text() == finding["repro"]

    again = opscope(*arguments)
    assert "lost-write in `self`" in again.out and "Added 0 cases" in again.err
    assert tomllib.loads((folder / "cases/k.toml").read_text())["case"][0]["kernel"] == "../k.py:neg_"

    assert opscope("replay", "cases", "--json").json["cases"][0]["status"] == "skipped"
    failed = opscope("replay", "cases", "--run-kernels")
    assert failed.status == 1 and "lost-write in `self`" in failed.out
    (folder / "k.py").write_text(FIXED)
    assert opscope("replay", "cases", "--run-kernels", "--json").json["cases"][0]["status"] == "passed"


def test_a_reference_of_the_users_own(folder):
    (folder / "k.py").write_text(SWIGLU)
    for kernel, causes in (("rewritten", []), ("swapped", ["unexplained"])):
        done = opscope(
            "check", f"k.py:{kernel}", "--reference", "k.py:plain", "--dtypes", "float32,half", "--json"
        )
        assert (done.status, [x["cause"] for x in done.json["findings"]]) == (len(causes), causes)
    done = opscope("check", "k.py:fused", "--reference", "k.py:plain", *QUICK, "--json", "--save", "k.toml")
    assert [(x["cause"], x["operand"]) for x in done.json["findings"]] == [("input-strides", "up")]
    assert "input-strides in `up`" in opscope("replay", "k.toml", "--run-kernels").out


def test_the_kernels_folder_may_have_its_own_engine(folder):
    (folder / "engine.py").write_text("def negate(x):\n    return -x\n")
    (folder / "k.py").write_text("import numpy\nfrom engine import negate\n")
    for kernel in ("k.py:negate", "engine.py:negate"):
        done = opscope("check", kernel, "--like", "neg", "--arrays", "numpy", *QUICK)
        assert done.status == 0 and "No findings" in done.out


def test_a_kernel_that_exits_is_a_finding_and_the_run_goes_on(folder):
    (folder / "k.py").write_text(EXITING)
    findings = opscope("check", "k.py:k", "--like", "neg", *QUICK, "--json").json["findings"]
    assert [finding["cause"] for finding in findings] == ["input-strides", "crash"]
    assert "exit status 7" in findings[1]["evidence"]


def test_cancelling_ends_the_kernels_process(folder):
    (folder / "k.py").write_text(
        "import os, time\ndef k(x):\n    open('pid', 'w').write(str(os.getppid()))\n    time.sleep(60)"
    )

    def progress(_):
        if (folder / "pid").exists() and (folder / "pid").read_text():
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        check_kernel(Request("k.py:k", "neg", "numpy", timeout=60), progress)
    with pytest.raises(ProcessLookupError):
        os.kill(int((folder / "pid").read_text()), 0)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("absent.py:k --like neg", "there is no file absent.py"),
        ("k.py --like neg", "FILE.py:FUNC"),
        ("k.py:neg --like neg", "did you mean `neg_`"),
        ("k.py:neg_", "--like OP"),
        ("k.py:neg_ --like negg", "no op named `negg`"),
        ("k.py:neg_ --like relu.out", "no out= form"),
        ("k.py:neg_ --like mm", "signature does not fit"),
        ("k.py:neg_ --like neg_ --arrays jax", "torch or numpy"),
        ("k.py:neg_ --like neg_ --dtypes flaot32", "did you mean `float32`"),
        ("k.py:neg_ --like neg_ --layouts steped", "did you mean `stepped`"),
        ("k.py:neg_ --like neg_ --save k.txt", "ends in .toml"),
        ("broken.py:k --like neg", "broken.py:2 raised ModuleNotFoundError"),
        ("exiting.py:k --like neg", "ended the process with exit status 3"),
    ],
)
def test_bad_usage(folder, arguments, message):
    (folder / "k.py").write_text(FIXED)
    (folder / "broken.py").write_text("\nimport no_such_module\n")
    (folder / "exiting.py").write_text("import os\nos._exit(3)\n")
    done = opscope("check", *arguments.split())
    assert (done.status, done.out) == (2, "")
    assert message in " ".join(done.err.split())


def test_a_maximum_that_starts_from_zero_is_not_blamed_on_infinities(folder):
    (folder / "k.py").write_text(
        "import numpy as np\ndef k(x, dim=None, keepdim=False):\n"
        "    return np.max(x, dim, keepdims=keepdim, initial=0)\n"
    )
    findings = opscope("check", "k.py:k", "--like", "amax", *QUICK, "--json").json["findings"]
    assert "only negative values" in findings[0]["evidence"]
    assert not any("inf" in finding["program"] for finding in findings)


def test_a_clean_report_says_that_numpy_may_promote_in_its_own_way(folder):
    (folder / "k.py").write_text("import numpy as np\ndef k(a, b):\n    return np.maximum(a, b)\n")
    done = opscope("check", "k.py:k", "--like", "maximum", "--dtypes", "float32,int32", "--layouts", "offset")
    assert done.status == 0
    assert "NumPy's own promotion" in done.out
