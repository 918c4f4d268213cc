"""Every step and refusal says whose it is, and `iterators` holds ATen's alone."""

import pytest

from opscope.engine.aten.declare import DECLARED
from opscope.engine.aten.predicting import predict
from opscope.workbench.render.explain import explanation_lines
from tests.support.command_line import opscope
from tests.support.explaining import explained, plain, report_of

X = "x = ones(6, 5, 4).permute(2, 0, 1); "


def iterators(program):
    return [(x["purpose"], x["shape"]) for x in explained(program).to_json()["iterators"] if x["shape"]]


@pytest.mark.parametrize(
    ("call", "expected"),
    [
        ("x.softmax(1)", [("copy", [30, 4])]),
        ("x.contiguous()", [("loop", [30, 4])]),
        ("x.int().sum(2)", [("cast", [120]), ("loop", [5, 6, 4]), ("fill", [24])]),
        ("2 / x", [("loop", [120])] * 2),
        ("x.view(4, 30)", []),
        ("(x + 1).mT", [("loop", [120])]),
        ("y = x[:, :, ::2]; cat([y, y, x[:, :, :3]], 1)", [("loop", [3, 6, 4])] * 3),
    ],
)
def test_iterators_are_those_of_the_last_call(call, expected):
    assert iterators(X + call) == expected


def test_every_command_reports_them(tmp_path):
    program = X + "x.softmax(1)"
    (tmp_path / "a.toml").write_text(f'format = 1\n[[case]]\nname = "a"\nrun = "{program}"\n')
    (case,) = opscope("replay", str(tmp_path / "a.toml"), "--json", "--plan-only").json["cases"]
    assert case["iterators"][0]["labels"] == ["copy of x", "x"]
    for command in ("run", "explain"):
        assert opscope(command, program, "--json").json["iterators"] == case["iterators"]


@pytest.mark.parametrize(
    ("call", "sources"),
    [
        ("x + 1", {"add": "predicted"}),
        ("x.isfinite()", {"isfinite": "engine"}),
        ("x.double().var(1)", {"mean": "engine", "var": "predicted"}),
        ("x[1:].add_(x[:-1])", {"read first": "engine", "add": "predicted", "version": "predicted"}),
        (
            "y = x._lazy_clone(); y.neg_()",
            {"copy on write": "predicted", "neg": "predicted", "version": "predicted"},
        ),
    ],
)
def test_each_of_the_engines_steps_says_whether_aten_takes_it(call, sources):
    assert {step["title"]: step["source"] for step in explained(X + call).to_json()["steps"]} == sources


def test_of_an_op_without_a_plan_nothing_is_claimed(monkeypatch):
    predict(report_of("ones(1)").call)  # loads the plans
    monkeypatch.delitem(DECLARED, "layer_norm")
    explanation = explained("F.layer_norm(ones(512, 512).t(), (512,))")
    report = explanation.to_json()
    assert (report["iterators"], report["findings"]) == ([], [])
    assert {step["source"] for step in report["steps"]} == {"engine"}
    assert "`opscope trace`" in report["iterators_unknown"]
    assert "Nothing is known" in plain(explanation_lines(explanation, 120))


def test_a_plan_for_the_cpu_is_not_passed_off_as_the_gpus():
    assert "on `cuda`" in explained("ones(4, 4).cumsum(0)", "cuda").to_json()["iterators_unknown"]


def test_a_plan_takes_dims_by_name():
    assert iterators("ones(3, 4, names=('N', 'C')).sum('N')") == [("loop", [3, 4]), ("fill", [4])]


@pytest.mark.parametrize(
    ("program", "source"),
    [
        ("ones(2) + ones(3)", "predicted"),
        ("ones(2, dtype=float16) * 1j", "engine"),
        ("ones(3).expand(2, 3).tril_()", "engine"),
        ("ones(3).masked_fill_(ones(4, dtype=bool), 0)", "predicted"),
    ],
)
def test_a_refusal_says_whether_pytorch_shares_it(program, source):
    assert explained(program).to_json()["error"]["source"] == source
