"""From captured calls to a file and a report, without PyTorch."""

import tomllib
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from opscope.workbench.calls import Call, Site, Symbol, TensorSpec
from opscope.workbench.children import Ending
from opscope.workbench.language import parse, run_program
from opscope.workbench.record.cases import sort_calls
from opscope.workbench.record.report import Recording
from opscope.workbench.record.writing import scenario_text
from opscope.workbench.render.record import record_lines
from opscope.workbench.trace.observations import TracedCall

SITE = Site("train.py", 3, "forward")


def vector(dtype="float32", storage=0):
    return TensorSpec(dtype, (300,), (1,), 0, storage)


def traced(op, site, args, kwargs=None, results=(), count=1):
    return TracedCall(Call(op, args, kwargs or {}, results, site), caller=site[:2], count=count)


def unary(op, operand, **fields):
    return traced(op, SITE, {"self": operand}, results=(operand,), **fields)


def recording_of(*calls):
    return Recording(["train.py"], Path("calls.toml"), Ending(0, None), *sort_calls(calls, ""))


@st.composite
def layouts(draw):
    shape = draw(st.lists(st.sampled_from((0, 1, 2, 3)), max_size=3))
    strides = [draw(st.sampled_from((0, 1, 2, 3, 6))) for _ in shape]
    return TensorSpec("float64", tuple(shape), tuple(strides), draw(st.sampled_from((0, 5))))


@given(layouts())
@settings(max_examples=300)
def test_any_layout_is_rebuilt_exactly(operand):
    (case,) = recording_of(unary("alias", operand)).cases
    made = run_program(parse(case.program), plan_only=True).variables["self"]
    assert (made.shape, made.stride(), made.offset) == operand[1:4], case.program


@pytest.mark.parametrize(("op", "divisor"), [("floor_divide", "int64"), ("remainder", "bool")])
def test_made_up_divisors_are_never_zero(op, divisor):
    args = {"self": vector("int64"), "other": vector(divisor, 1)}
    (case,) = recording_of(traced(op, SITE, args, results=(vector("int64"),))).cases
    run = run_program(parse(case.program))
    assert not run.error
    assert all(run.variables["other"].tolist())


def test_made_up_values_lie_in_the_ops_domain():
    (case,) = recording_of(unary("log", vector())).cases
    assert min(run_program(parse(case.program)).variables["self"].tolist()) > 0


def test_an_argument_that_python_takes_by_keyword_goes_by_keyword():
    call = traced("add", SITE, {"self": vector(), "other": 2, "alpha": 3}, results=(vector(),))
    assert recording_of(call).cases[0].program.endswith("self.add(2, alpha=3)")


def test_an_unknown_argument_leaves_the_call_out():
    recording = recording_of(unary("neg", vector(), kwargs={"novelty": 1}, count=4))
    assert (recording.cases, recording.left_out_calls) == ([], 4)
    assert "novelty" in recording.left_out[0].reason


def test_a_disagreement_keeps_pytorchs_expectation_and_is_reported():
    call = traced("neg", SITE, {"self": vector()}, results=(vector()._replace(strides=(2,)),))
    recording = recording_of(call)
    (case,) = tomllib.loads(scenario_text(recording))["case"]
    assert case["expect"]["strides"] == [2]
    assert "strides expected [2], got [1]" in case["xfail"]
    assert any("differs from PyTorch" in line.plain for line in record_lines(recording, 100))


def test_a_huge_call_is_only_planned():
    recording = recording_of(unary("neg", vector()._replace(shape=(2**33,))))
    assert tomllib.loads(scenario_text(recording))["case"][0]["plan_only"] is True


def test_the_ranking_weighs_each_loss_by_its_count():
    def cast(dtype, count):
        return traced(
            "_to_copy",
            SITE,
            {"self": vector()},
            {"dtype": Symbol(f"torch.{dtype}")},
            (vector(dtype),),
            count=count,
        )

    recording = recording_of(cast("float64", 1), unary("neg", vector()), cast("float16", 10))
    assert [case.bytes_lost for case in recording.costly] == [10 * 300 * (4 + 2), 300 * (4 + 8)]
    lines = record_lines(recording, 60)
    assert "not timed" in " ".join(line.plain.strip() for line in lines)
    assert max(line.cell_len for line in lines) <= 60


@pytest.mark.parametrize("source", ["f('''a''', \"\\n\")", "x = '\x7f\x1b[red]\t😀'", "end = ''"])
def test_any_source_line_stays_text(source, tmp_path):
    (script := tmp_path / "odd.py").write_text(source, encoding="utf-8")
    call = traced("neg", Site(str(script), 1, "forward"), {"self": vector()}, results=(vector(),))
    assert source in tomllib.loads(scenario_text(recording_of(call)))["case"][0]["description"]


def test_made_up_indices_are_in_range():
    args = {"self": vector()._replace(shape=(2,)), "dim": 0, "index": vector("int64", 1)}
    (case,) = recording_of(traced("gather", SITE, args, results=(vector(),))).cases
    run = run_program(parse(case.program))
    assert not run.error and set(run.variables["index"].tolist()) == {0, 1}


def test_a_size_that_depends_on_values_is_not_recorded_without_them():
    recording = recording_of(unary("nonzero", vector()))
    assert not recording.cases and "--values" in recording.left_out[0].reason
