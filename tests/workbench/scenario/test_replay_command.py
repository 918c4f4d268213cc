import json
import os
import re
import shlex
import signal
import subprocess
import sys
import time
from pathlib import Path
from xml.etree import ElementTree

import pytest

from tests.support.command_line import opscope

COMMAND = [sys.executable, "-P", "-m", "opscope", "replay"]
ODD_NAME = "[/] <&> 'a|b',%\u001b"
MIXED = f"""
[[case]]
name = "good"
run = "ones(2, 3) + 1"
[[case]]
name = {json.dumps(ODD_NAME)}
run = "ones(2)"
expect.shape = [3]
[[case]]
name = "later"
run = "1"
skip = "not yet"
"""
UNRULY = """
import os, pathlib, time
from opscope import engine

def crash(x):
    print("noise")
    os.kill(os.getpid(), 9)

def hang(x):
    pathlib.Path("pid.tmp").write_text(str(os.getpid()))
    os.rename("pid.tmp", "pid")
    time.sleep(600)

engine.register("demo::crash(Tensor x) -> Tensor", crash)
engine.register("demo::hang(Tensor x) -> Tensor", hang)
"""


def test_the_json_report_is_the_documented_one(scenario):
    path = scenario("""
        setup = 'a = ones(2, 3, names=("N", "C"))'
        [[case]]
        name = "out-of-place"
        run = "a.add_(a); addcmul(a, a, a, value=0.5)"
        [[case]]
        run = "a"
        expect.values = [1, 1, 1, 1, 1, 1]
    """)
    done = opscope("replay", path, "--json")
    case, operand = done.json["cases"][0], {"dtype": "float32", "strides": [4]}
    assert (done.status, done.json["format"], case["status"], case["error"]) == (0, 1, "passed", None)
    layout = {"shape": [2, 3], "strides": [3, 1], "dtype": "float32", "names": ["N", "C"], "device": "cpu"}
    assert case["results"] == [{**layout, "values": [4.0] * 6}]
    operands = [{"role": role, **operand} for role in ("write", "read", "read", "read")]
    assert case["plan"] == {"shape": [6], "common_dtype": "float32", "operands": operands}


def test_every_report_keeps_names_as_text(scenario):
    done = opscope("replay", scenario(MIXED), "--plan-only", "--junit=j.xml", "--markdown=m.md", "--github")
    assert done.status == 1
    assert "FAILED  s.toml::[/] <&> 'a|b',%\ufffd\n  expect.shape: expected [3], got [2]" in done.out
    assert "1 skipped: not yet\n1 passed, 1 failed, 1 skipped" in done.out
    assert "::error file=s.toml,line=7,col=1,title=[/] <&> 'a|b'%2C%25" in done.out
    suite = ElementTree.parse("j.xml").find("testsuite")
    assert [suite.get(name) for name in ("tests", "failures", "errors", "skipped")] == ["3", "1", "0", "1"]
    assert [(test.get("name")[:7], [child.tag for child in test]) for test in suite] == [
        ("good", []),
        ("[/] <&>", ["failure"]),
        ("later", ["skipped"]),
    ]
    assert r"### failed: \[/\] &lt;&amp;&gt; 'a\|b'" in Path("m.md").read_text()
    assert "\x1b" not in done.out + Path("m.md").read_text()


PARTLY = '[[case]]\nrun = "ones(1)"\nexpect.values = [7]'
REMARK = "`values` not checked: --plan-only has no data"


def test_every_report_says_what_a_pass_left_unchecked(scenario):
    done = opscope("replay", scenario(PARTLY), "--plan-only", "-v", "--junit=j.xml", "--markdown=m.md")
    assert (done.status, done.out.count(REMARK)) == (0, 2)
    assert ElementTree.parse("j.xml").findtext(".//testcase/system-out") == REMARK
    assert REMARK in Path("m.md").read_text().replace("\\", "")


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["bad.toml"], "not valid TOML"),
        (["gone.toml"], "cannot read"),
        (["s.toml", "-k", "nothing"], "matches"),
        (["s.toml", "--plugin=gone.py"], "plugin"),
        (["s.toml", "--plan-only", "--enforce-speed"], "needs data"),
        (["s.toml", "--device=cdua"], "did not run"),
        (["s.toml", "--jobs=0"], "did not run"),
    ],
)
def test_no_green_report_outlives_a_replay_that_ends_early(scenario, arguments, words):
    scenario("[[case", "bad.toml")
    reports = "--junit=j.xml", "--markdown=m.md"
    assert opscope("replay", scenario(PARTLY), "--plan-only", *reports).status == 0
    assert opscope("replay", *arguments, *reports).status == 2
    root = ElementTree.parse("j.xml").getroot()
    assert (root.get("errors"), words in root.findtext(".//testcase/error")) == ("1", True)
    assert words in Path("m.md").read_text() and "passed" not in Path("m.md").read_text()


def test_a_report_never_replaces_a_scenario(scenario):
    for name in ("cases.txt", "UP.TOML"):
        assert opscope("replay", scenario("[[case", name), "--junit", name).status == 2
        assert Path(name).read_text() == "[[case"


@pytest.mark.parametrize("text", [MIXED + PARTLY, "[[case"], ids=["replayed", "malformed"])
def test_junit_keeps_to_the_xunit_schema(scenario, text):
    allowed = {
        "testsuites": {"name", "time", "tests", "failures", "errors"},
        "testsuite": {"name", "time", "tests", "failures", "errors", "skipped", "file"},
        "testcase": {"name", "time", "classname"},
        "system-out": set(),
        **{tag: {"type", "message"} for tag in ("failure", "error", "skipped")},
    }
    opscope("replay", scenario(text), "--plan-only", "--junit=j.xml")
    for element in ElementTree.parse("j.xml").iter():
        assert element.attrib.keys() <= allowed[element.tag]
        assert re.fullmatch(r"\d+\.\d{3}", element.get("time", "0.000"))


@pytest.mark.parametrize(
    ("repositories", "workspace", "file"),
    [
        (["."], "", "a/b/s.toml"),
        ([], ".", "a/b/s.toml"),
        ([".", "a"], ".", "a/b/s.toml"),
        (["a"], ".", "b/s.toml"),
    ],
)
def test_annotations_name_files_from_the_repositorys_root(
    tmp_path, monkeypatch, repositories, workspace, file
):
    (tmp_path / "a/b").mkdir(parents=True)
    (tmp_path / "a/b/s.toml").write_text("titel = 1")
    for folder in repositories:
        (tmp_path / folder / ".git").mkdir()
    monkeypatch.setenv("GITHUB_WORKSPACE", workspace and str(tmp_path))
    monkeypatch.chdir(tmp_path / "a/b")
    for target in ("s.toml", "../b", tmp_path):
        assert opscope("replay", target, "--github").out.startswith(f"::error file={file},line=1,")


def test_update_warns_of_what_it_leaves_alone(scenario):
    done = opscope("replay", scenario('[[case]]\nrun = "ones(3).sum(dimm=0)"'), "--plan-only", "--update")
    assert (done.status, "warning: s.toml::case-1: not updated" in done.err) == (1, True)


def test_the_rerun_command_runs_that_case_alone(scenario):
    done = opscope("replay", scenario(MIXED.replace("\\u001b", "")), "--plan-only", "-x")
    assert "1 passed, 1 failed, 1 not run" in done.out
    again = opscope(*shlex.split(done.out.partition("rerun: opscope")[2].partition("\n")[0]), "--json")
    assert [(case["status"], case["results"][0]["values"]) for case in again.json["cases"]] == [
        ("failed", None)
    ]


def test_update_shows_its_changes_and_then_passes(scenario):
    done = opscope("replay", scenario(MIXED), "--plan-only", "--update")
    assert done.status == 0
    assert "-expect.shape = [3]\n+expect.shape = [2]\n" in done.out


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ((), "name scenario files"),
        (("gone.toml",), "cannot read gone.toml"),
        (("empty.toml",), "no [[case]]"),
        (("s.toml", "-k", "nothing"), "matches"),
        (("s.toml", "-k", "(x or y) and z"), "parentheses"),
        (("s.toml::god",), "did you mean `good`"),
        (("s.toml", "--device", "cdua"), "did you mean `cuda`"),
        (("s.toml", "--junit", "s.toml"), "is a scenario file"),
        (("s.toml", "--timeout", "nan"), "above 0"),
    ],
)
def test_bad_usage_exits_2(scenario, arguments, words):
    scenario(MIXED), scenario("", "empty.toml")
    done = opscope("replay", *arguments)
    assert (done.status, done.out) == (2, "")
    assert words in done.err


def test_malformed_files_are_all_reported_and_nothing_runs(scenario):
    scenario(MIXED), scenario("titel = 1", "a.toml"), scenario("[[case", "b.toml")
    done = opscope("replay", ".", "--json")
    assert (done.status, done.json["cases"]) == (2, [])
    assert [error["file"] for error in done.json["errors"]] == ["a.toml", "b.toml"]


def test_listing_and_the_schema(scenario):
    assert (
        opscope("replay", scenario(MIXED), "--list", "--shard", "1/2").out == "s.toml::good\ns.toml::later\n"
    )
    assert "case" in opscope("replay", "--schema").json["properties"]


def test_a_crash_and_a_hang_cost_one_case_each(scenario):
    scenario(UNRULY, "unruly.py"), scenario("raise SystemExit('the wrong engine')", "engine.py")
    runs = ['"demo.crash(ones(1))"', '"1"', '"demo.hang(ones(1))"\ntimeout = 0.5', *['"2"'] * 40]
    path = scenario("".join(f"[[case]]\nrun = {run}\n" for run in runs))
    arguments = [str(path), "--plugin=unruly.py", "--plan-only", "--json", "--jobs=2"]
    done = subprocess.run([*COMMAND, *arguments], capture_output=True, text=True)
    cases = json.loads(done.stdout)["cases"]
    assert (done.returncode, [case["status"] for case in cases]) == (
        1,
        ["error", "passed", "error", *["passed"] * 40],
    )
    assert "crashed" in cases[0]["error"]["message"] and "timed out" in cases[2]["error"]["message"]


def test_ctrl_c_is_quiet_and_leaves_no_worker(scenario):
    scenario(UNRULY, "unruly.py")
    path = scenario('[[case]]\nrun = "demo.hang(ones(1))"')
    command = [*COMMAND, str(path), "--plugin=unruly.py", "--plan-only", "--timeout=60"]

    def listen_for_ctrl_c():  # a shell's background jobs ignore it
        signal.signal(signal.SIGINT, signal.SIG_DFL)

    with subprocess.Popen(
        command, stderr=subprocess.PIPE, text=True, preexec_fn=listen_for_ctrl_c
    ) as process:
        while not Path("pid").exists() and process.poll() is None:
            time.sleep(0.02)
        process.send_signal(signal.SIGINT)
        assert (process.stderr.read().strip(), process.wait()) == ("", 130)
    with pytest.raises(ProcessLookupError):
        os.kill(int(Path("pid").read_text()), 0)


def test_pytest_collects_cases_on_request(scenario):
    scenario(MIXED), scenario("[tool]", "other.toml"), scenario(PARTLY, "UP.TOML")
    plugin = ["-p", "workbench.scenario.pytest_plugin", "--opscope-plan-only"]
    environment = os.environ | {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    command = [sys.executable, "-m", "pytest", *plugin, "-k", "not later"]
    done = subprocess.run(command, capture_output=True, text=True, env=environment)
    assert "1 failed, 2 passed, 1 deselected" in done.stdout
    assert f"1 passed with {REMARK}" in done.stdout
    assert "s.toml:7:1: expect.shape: expected [3], got [2]" in done.stdout
    scenario('[case]\nrun = "1"', "single.toml")
    done = subprocess.run(command, capture_output=True, text=True, env=environment)
    assert (done.returncode, "double brackets" in done.stdout) == (2, True)
