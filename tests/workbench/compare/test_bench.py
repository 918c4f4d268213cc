import json
from functools import partial
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pytest
from threadpoolctl import threadpool_info, threadpool_limits

from opscope import engine
from opscope.workbench.compare import advice, bench, machine
from opscope.workbench.compare.bench import bench_program
from opscope.workbench.compare.conversions import contents_of, library_of, tensors_within
from opscope.workbench.compare.sides import side_named
from opscope.workbench.compare.sweeps import parse_sweep
from opscope.workbench.compare.timing import BRISK, QUICK
from opscope.workbench.language import parse
from opscope.workbench.render.bench import bench_lines
from opscope.workbench.scenario import Options, load_scenarios, replay_case
from tests.support.command_line import opscope
from tests.support.fake_clock import FakeClock
from tests.support.registry import restored_registry

SUITE = Path(__file__).parents[3] / "scenarios" / "speed"
ADD = "a = ones(128, 128); b = ones(128, 128); a + b"


class Prices:
    """A call costs `engine`, three times that with a strided operand, and NumPy's 40 microseconds."""

    engine = 1e-5

    def __call__(self, run):
        run()
        if not isinstance(run, partial):
            return 4 * self.engine
        operands = list(tensors_within((run.args, run.keywords)))
        if any(library_of(x) == "numpy" for x in operands):
            return 4e-5
        return self.engine * (1 if all(x.is_contiguous() for x in operands) else 3)


@pytest.fixture(autouse=True)
def prices(monkeypatch):
    prices = Prices()
    monkeypatch.setattr(bench, "Clock", lambda: FakeClock(prices))
    return prices


def row_of(text, against=(), **options):
    return bench_program(parse(text), against, effort=QUICK, **options).rows[0]


def test_backends_are_timed_on_the_last_statement():
    row = row_of(ADD + "; a", ["numpy"])
    assert (row.timed, row.errors) == ("a + b", [])
    assert [entry.timing.seconds for entry in row.entries] == pytest.approx([1e-5, 4e-5])
    assert (row.speedup("numpy").ratio, row.speedup("numpy").verdict) == (pytest.approx(4), "faster")
    assert row.ceiling == pytest.approx(3 * 65536 / 4e-5, rel=0.05)


@pytest.mark.parametrize(
    ("text", "elements"),
    [
        ("ones(64, 64) + ones(64, 64)", 3 * 4096),
        ("a = ones(64, 64); add(a, ones(64).expand(64, 64), out=empty(64, 64))", 2 * 4096 + 64),
        ("a = ones(64, 64); a.add_(a)", 2 * 4096),
        ("a = ones(64, 64); a.copy_(ones(64, 64))", 2 * 4096),
        ("a = ones(64, 64); (a + a).view(-1) + 1", 4 * 4096),
        ("ones(64, 64)", 4096),
    ],
)
def test_traffic_counts_what_the_timed_calls_move(text, elements):
    assert row_of(text).entries[0].moved_bytes == 4 * elements


@pytest.mark.parametrize("call", ["a + b", "b.add_(a)", "add(a, a, out=b)"])
def test_a_remedy_is_tried_with_and_without_its_copy(call):
    row = row_of(f"a = ones(256, 256); b = ones(256, 256).t(); {call}")
    assert "strided-access" in [finding.code for finding in row.advice.findings]
    trial = row.advice.trials[0]
    assert trial.backend == ("torch" if find_spec("torch") else "cpu")
    if trial.remedy.operand == "b":
        assert (trial.prepared.ratio, trial.with_copy.ratio) == pytest.approx((3, 0.75))
        assert trial.break_even_calls == 2
    else:
        assert trial.remedy.method == ".mT.contiguous().mT"


def test_each_time_names_its_backend(monkeypatch):
    def words():
        report = bench_program(parse("x = ones(1024, 1024); x.max(0)"), effort=QUICK)
        assert [trial.remedy.action for trial in report.rows[0].advice.trials] == ["spelling", "layout"]
        return " ".join(line.plain for line in bench_lines(report, 200))

    assert ("measured in PyTorch" in words()) == bool(find_spec("torch"))
    monkeypatch.setattr(advice, "find_spec", lambda name: None)
    assert "measured on the engine (cpu), not in PyTorch" in words()


@pytest.mark.parametrize(
    ("last", "timed"),
    [
        ("x.max(0).values", "x.max(0).values"),
        ("(x * 2).shape", "(x * 2).shape"),
        ("x.T", "x.T"),
        ("y = x.max(0); y.values", "y = x.max(0)"),
    ],
)
def test_an_attribute_does_not_hide_the_last_call(last, timed):
    assert row_of(f"x = randn(10, 100); {last}").timed == timed


def test_small_calls_are_tried_in_a_batch():
    trial = row_of("ones(2, 4) + ones(4)").advice.trials[0]
    assert (trial.remedy.action, trial.prepared.ratio) == ("batch", pytest.approx(4))


def test_a_batch_is_not_called_a_copy():
    report = bench_program(parse("ones(2, 4) + ones(4)"), effort=QUICK)
    assert "once the operands are joined" in " ".join(line.plain for line in bench_lines(report, 200))


def test_contenders_must_agree():
    with restored_registry():
        engine.register("t::twice(Tensor x) -> Tensor", lambda x: x + 1, reference=lambda x: 2 * x)
        done = opscope("bench", "twice(ones(8) + 2)", "--against", "numpy", "--quick")
    assert done.status == 1
    assert "numpy gives another result (8 of 8 elements" in done.out


def test_torch_runs_the_same_calls_on_as_many_threads():
    torch = pytest.importorskip("torch", reason="times torch")
    counts, before = set(), torch.get_num_threads()

    def progress(message):
        if "round" in message:
            counts.add((torch.get_num_threads(), engine.get_num_threads()))

    text = "w = ones(8, requires_grad=True); x = w + w; (x + w).backward(ones(8))"
    assert row_of(text, ["torch"], threads=3, progress=progress).errors == []
    assert (counts, torch.get_num_threads()) == ({(3, 3)}, before)


def test_page_faults_are_pointed_out(prices):
    def cost(run):
        clock.faults += 5000
        return prices(run)

    clock = FakeClock(cost)
    assert "page faults" in row_of(ADD, clock=clock).notes[0]


def test_a_sweep_of_two_programs():
    program = "n = 2; a = ones(n, n); a + a"
    done = opscope("bench", program, "--vs", "a = ones(n, n); a + a.t()", "--sweep", "n=3,8..20", "--json")
    rows = done.json["rows"]
    assert [row["name"] for row in rows] == ["n = 3", "n = 8", "n = 16"]
    assert [row["contenders"][0]["bytes"] for row in rows] == [72, 512, 2048]
    assert done.json["geometric_mean"] == {"vs": pytest.approx(3)}
    assert parse_sweep("n = 1k, 2M").sizes == (1024, 2 << 20)


def test_a_baseline_gates_only_on_its_own_machine(tmp_path, prices, monkeypatch):
    saved = tmp_path / "base.json"
    assert opscope("bench", ADD, "--quick", "--save", saved).status == 0
    assert opscope("bench", ADD, "--quick", "--against", saved).status == 0
    prices.engine *= 2
    slower = opscope("bench", ADD, "--quick", "--baseline", saved)
    assert (slower.status, "slower: cpu has 0.50× the speed of baseline" in slower.out) == (1, True)
    assert "holds no timing of this program" in opscope("bench", "ones(3) + 1", "--baseline", saved).out
    monkeypatch.setattr(machine, "processor_name", lambda: "another")
    elsewhere = opscope("bench", ADD, "--quick", "--baseline", saved)
    assert (elsewhere.status, "the machine differs" in elsewhere.out) == (0, True)


@pytest.mark.parametrize("text", ["", "[]", '{"format": 2}', '{"format": 1, "rows": [{"contenders": 1}]}'])
def test_a_damaged_baseline_is_refused(tmp_path, text):
    (tmp_path / "base.json").write_text(text)
    done = opscope("bench", ADD, "--baseline", tmp_path / "base.json")
    assert (done.status, "base.json" in done.err) == (2, True)


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        (["1 + 1"], 2, "nothing to time"),
        (["ones(2) + ones(3)"], 1, "error[shape]"),
        ([ADD, "--against", "trch"], 2, "did you mean `torch`"),
        ([ADD, "--sweep", "n=4"], 2, "does not use `n`"),
        ([ADD, "--sweep", "n=0"], 2, "cannot read the sweep"),
        ([ADD, "-k", "add"], 2, "only to scenarios"),
        ([ADD, "--save", "cases.toml"], 2, "name a file of its own"),
        (["w = ones(8, requires_grad=True); y = w * w; y.backward(ones(8))"], 2, "cannot be repeated"),
    ],
)
def test_bad_input(arguments, status, message):
    done = opscope("bench", *arguments)
    assert (done.status, message in done.err) == (status, True), done.err


@pytest.fixture
def budgets(tmp_path):
    cases = [("easy", 2), ("hard | harder", 8)]
    path = tmp_path / "budgets.toml"
    path.write_text(
        "".join(
            f'[[case]]\nname = "{name}"\nrun = "{ADD}"\nplan_only = true\n'
            f'speed = {{ against = "numpy", ratio = {ratio} }}\n'
            for name, ratio in cases
        )
    )
    return path


def test_scenarios_make_one_table(budgets, tmp_path):
    table = tmp_path / "table.md"
    done = opscope("bench", budgets, "--against", "numpy", "--quick", "--json", "--markdown", table)
    assert done.status == 0
    assert [row["target"]["standing"] for row in done.json["rows"]] == ["met", "missed"]
    assert done.json["geometric_mean"] == {"numpy": pytest.approx(4)}
    assert "| hard \\| harder | 10.0 µs | 19.7 | 393% | 4.00× | 8× numpy missed |" in table.read_text()
    assert opscope("bench", budgets, "--against", "numpy", "--quick", "--enforce-speed").status == 1
    assert opscope("bench", budgets, "--against", "numpy", "--enforce-speed", "-k", "easy").status == 0


def test_replay_times_a_case_only_when_asked(budgets):
    cases = load_scenarios([budgets])[0].cases
    assert [replay_case(case).status for case in cases] == ["passed", "passed"]
    easy, hard = (replay_case(case, Options(enforce_speed=True)) for case in cases)
    assert (easy.status, hard.status) == ("passed", "failed")
    assert hard.problems[0].message.startswith("4.00 times the speed of numpy")


def test_a_budget_within_the_noise_is_neither_passed_nor_failed(tmp_path, prices, monkeypatch):
    monkeypatch.setattr(bench, "Clock", lambda: FakeClock(prices, noise=0.05))
    speedup = bench.Bench("cpu", effort=BRISK).row("a", parse(ADD), [side_named("numpy")], 0).speedup("numpy")
    budget = f'{{ against = "numpy", ratio = {(speedup.ratio + speedup.high) / 2} }}'
    (path := tmp_path / "close.toml").write_text(f'[[case]]\nrun = "{ADD}"\nspeed = {budget}')
    outcome = replay_case(load_scenarios([path])[0].cases[0], Options(enforce_speed=True))
    assert (outcome.status, "neither meets the budget" in outcome.remark) == ("skipped", True)


@pytest.mark.parametrize(("allowed", "asked"), [(1, 2), (2, 1)])
def test_blas_gets_no_more_threads_than_it_was_allowed(allowed, asked):
    def counts():
        return {library["num_threads"] for library in threadpool_info() if library["user_api"] == "blas"}

    with threadpool_limits(allowed, "blas"):
        with machine.using_threads(asked):
            assert counts() == {1}
        assert counts() == {allowed}


def test_the_suite_plans_without_data():
    cases = [case for scenario in load_scenarios([SUITE]) for case in scenario.cases]
    outcomes = [replay_case(case) for case in cases]
    assert [outcome.case.name for outcome in outcomes if outcome.status != "passed"] == []
    sizes = [
        np.prod(result["shape"]) for o in outcomes for result in o.report.results if not o.case.plan_only
    ]
    assert max(sizes) == 8


@pytest.mark.parametrize("width", [60, 120])
def test_reports_fit(width):
    program = parse("n = 256; a = ones(n, n); a + a.t()")
    for sweep in (None, parse_sweep("n=8,256")):
        report = bench_program(program, ["numpy"], effort=QUICK, sweep=sweep)
        assert max(line.cell_len for line in bench_lines(report, width)) <= width
        json.dumps(report.to_json(), allow_nan=False)


def test_contenders_are_timed_on_the_same_memory_with_their_own_values(prices):
    seen = set()

    def cost(run):
        if isinstance(run, partial) and run.args[0].shape == (8,):
            values = contents_of(run.args[0]).values
            seen.add((library_of(run.args[0]), values.ctypes.data, float(values[0])))
        return prices(run)

    versus = parse("a = full((8,), 2.0); a + a")
    row_of("a = ones(8); a + a", ["numpy"], versus=versus, clock=FakeClock(cost))
    assert {(library, value) for library, _, value in seen} == {("engine", 1), ("numpy", 1), ("engine", 2)}
    assert len({address for _, address, _ in seen}) == 1


CHAIN = "a = ones(64, 64); ((a + 1) * 2).relu()"


def test_a_fused_statement_is_timed_against_its_plain_calls():
    row = row_of(CHAIN, fuse=True)
    assert [(entry.name, entry.moved_bytes) for entry in row.entries] == [
        ("fused", 2 * 16384),
        ("cpu", 6 * 16384),
    ]
    assert ([group.ops for group in row.fusion.groups], row.errors) == ([("add", "mul", "relu")], [])


def test_a_fused_statement_has_no_findings_about_its_single_calls():
    assert row_of(CHAIN).advice.findings and not row_of(CHAIN, fuse=True).to_json()["findings"]


def test_a_fused_result_that_differs_is_an_error(monkeypatch):
    monkeypatch.setattr(engine, "compile", lambda function: lambda *operands: function(*operands) + 1)
    assert "fused" in "".join(row_of(CHAIN, fuse=True).errors)


def test_a_fused_write_says_that_it_was_not_compared():
    row = row_of("a = ones(64, 64); a.mul_(2).add_(1)", fuse=True)
    assert not row.errors and "not compared" in "".join(row.notes)


def test_torch_compile_gets_the_whole_statement(monkeypatch):
    torch = pytest.importorskip("torch")
    graphs, real = [], torch.compile

    def backend(module, inputs):  # Inductor would take half a minute
        graphs.append([node for node in module.graph.nodes if node.op.startswith("call")])
        return module.forward

    monkeypatch.setattr(torch, "compile", partial(real, backend=backend))
    row = row_of(CHAIN, ["compile"])
    assert ([entry.name for entry in row.entries], row.errors) == (["cpu", "compile"], [])
    assert list(map(len, graphs)) == [3]


def test_only_bench_takes_torch_compile():
    status, _, err = opscope("diff", CHAIN, "--against", "compile")
    assert status == 2 and "only `opscope bench`" in err
