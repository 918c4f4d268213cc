"""From captured calls to a file and a report, without PyTorch."""

import random
import tomllib
from pathlib import Path

import pytest

from opscope.workbench.children import Ending
from opscope.workbench.language import parse, run_program
from opscope.workbench.record.cases import sort_calls
from opscope.workbench.record.journal import Captured, Operand, Site, first_line, read_calls, repeat_line
from opscope.workbench.record.report import Recording
from opscope.workbench.record.writing import scenario_text
from opscope.workbench.render.record import record_lines

SITE = Site("train.py", 3, "forward")


def vector(dtype="float32", storage=0):
    return Operand(dtype, (300,), (1,), 0, storage)


def unary(op, operand, **fields):
    return Captured(op, SITE, {"self": operand}, results=(operand,), **fields)


def recording_of(*calls):
    return Recording(["train.py"], Path("calls.toml"), Ending(0, None), *sort_calls(calls, ""))


def test_the_journal_round_trips_and_ignores_a_torn_line():
    call = Captured("cat", SITE, {"tensors": (vector(), vector(storage=1)), "dim": 0}, results=(vector(),))
    journal = first_line(0, call)[:40] + first_line(1, call) + repeat_line(1, False) + repeat_line(1, True)
    (read,) = read_calls((journal + first_line(2, call)[:-9]).splitlines(keepends=True))
    assert (read.args, read.operands, read.site) == (call.args, call.operands, SITE)
    assert (read.count, read.varies) == (3, True)


def test_any_layout_is_rebuilt_exactly():
    generator = random.Random(0)
    for _ in range(300):
        shape = tuple(generator.choice((0, 1, 1, 2, 2, 3)) for _ in range(generator.randrange(4)))
        strides = tuple(generator.choice((0, 1, 1, 2, 3, 6)) for _ in shape)
        operand = Operand("float64", shape, strides, generator.choice((0, 0, 5)), 0)
        (case,) = recording_of(unary("alias", operand)).cases
        made = run_program(parse(case.program), plan_only=True).variables["self"]
        assert (made.shape, made.stride(), made.offset) == operand[1:4], case.program


@pytest.mark.parametrize(("op", "divisor"), [("floor_divide", "int64"), ("remainder", "bool")])
def test_made_up_divisors_are_never_zero(op, divisor):
    args = {"self": vector("int64"), "other": vector(divisor, 1)}
    (case,) = recording_of(Captured(op, SITE, args, results=(vector("int64"),))).cases
    run = run_program(parse(case.program))
    assert not run.error
    assert all(run.variables["other"].tolist())


def test_made_up_values_lie_in_the_ops_domain():
    (case,) = recording_of(unary("log", vector())).cases
    assert min(run_program(parse(case.program)).variables["self"].tolist()) > 0


def test_an_argument_that_python_takes_by_keyword_goes_by_keyword():
    call = Captured("add", SITE, {"self": vector(), "other": 2, "alpha": 3}, results=(vector(),))
    assert recording_of(call).cases[0].program.endswith("self.add(2, alpha=3)")


def test_an_unknown_argument_leaves_the_call_out():
    recording = recording_of(unary("neg", vector(), kwargs={"novelty": 1}, count=4))
    assert (recording.cases, recording.left_out_calls) == ([], 4)
    assert "novelty" in recording.left_out[0].reason


def test_a_disagreement_keeps_pytorchs_expectation_and_is_reported():
    call = Captured("neg", SITE, {"self": vector()}, results=(vector()._replace(strides=(2,)),))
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
        return Captured(
            "_to_copy", SITE, {"self": vector()}, {"dtype": f"torch.{dtype}"}, (vector(dtype),), count=count
        )

    recording = recording_of(cast("float64", 1), unary("neg", vector()), cast("float16", 10))
    assert [case.bytes_lost for case in recording.costly] == [10 * 300 * (4 + 2), 300 * (4 + 8)]
    lines = record_lines(recording, 60)
    assert "not timed" in " ".join(line.plain.strip() for line in lines)
    assert max(line.cell_len for line in lines) <= 60


@pytest.mark.parametrize("source", ["f('''a''', \"\\n\")", "x = '\x7f\x1b[red]\t😀'", "end = ''"])
def test_any_source_line_stays_text(source, tmp_path):
    (script := tmp_path / "odd.py").write_text(source, encoding="utf-8")
    call = Captured("neg", Site(str(script), 1, "forward"), {"self": vector()}, results=(vector(),))
    assert source in tomllib.loads(scenario_text(recording_of(call)))["case"][0]["description"]
