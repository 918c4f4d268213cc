import re
import sys
from pathlib import Path

import numpy as np
import pytest

from opscope import engine
from opscope.engine.dispatch.pointwise import Pointwise
from opscope.engine.dispatch.reduction import Reduction
from opscope.engine.ops.products.driver import Product
from opscope.workbench.language import parse, run_program
from opscope.workbench.scenario import Options, Problem, comparisons, judging, load_scenario, replay_case
from opscope.workbench.scenario.step_titles import known_titles
from tests.support.registry import restored_registry

BACKWARD = "x = ones(2, 3, requires_grad=True); (x * ones(3)).backward(ones(2, 3)); ones(7) + 1"
COPY_ON_WRITE = "a = ones(2); b = a._lazy_clone(); b.add_(1)"
BETA_ZERO = "addmm(ones(2, 2), ones(2, 2), ones(2, 2), beta=0)"


@pytest.fixture
def replayed(scenario):
    def replay(run, keys="", head="", **options):
        (case,) = load_scenario(scenario(f"{head}\n[[case]]\nrun = '''{run} '''\n{keys}")).cases
        return replay_case(case, Options(**options))

    return replay


@pytest.mark.parametrize(
    ("run", "right", "wrong"),
    [
        ("ones(2, 3).t()", "shape = [3, 2]", "shape = [2, 3]"),
        ("ones(2, 3).t()", "strides = [1, 3]", "strides = [2, 1]"),
        ("ones(2)", 'dtype = "float"', 'dtype = "double"'),
        ("ones(2)", 'device = "cpu"', 'device = "cuda"'),
        ("ones(2, 3, names=('N', None))", 'names = ["N", ""]', 'names = ["", ""]'),
        ("tensor([[1.0, 2.0], [3.0, 4.0]]).t()", "values = [1, 3, 2, 4]", "values = [[1, 2], [3, 4]]"),
        ("ones(2, 1)", "values = [[1], [1]]", "values = [[1, 1]]"),
        ("ones(2)", "values = [1, 1]", "values = [1]"),
        ("ones(2)", "values = [1, 1]", "values = [[1], 1]"),
        ("ones(())", "values = 1", "values = 1.001"),
        ("ones(0, 2)", "values = []", "values = [0]"),
        ("ones(300)", f"values = {[1] * 300}", f"values = {[1] * 299 + [2]}"),
        ("ones(1)", "values = [1.05], rtol = 0.1", "values = [1.05], atol = 0.01"),
        ("tensor([0.1])", "values = [0.1], rtol = 0, atol = 0", "values = [0.1000001], rtol = 0, atol = 0"),
        ("tensor([nan, inf])", 'values = ["nan", inf]', "values = [nan, -inf]"),
        ("tensor([1.0])", "values = [1]", "values = [inf]"),
        ("tensor([nan])", "values = [nan]", "values = [0], atol = 9"),
        ("tensor([inf], dtype=half)", "values = [inf]", "values = [70000]"),
        ("tensor([2**53 + 1])", "values = [9007199254740993]", "values = [9007199254740992]"),
        ("tensor([True, False])", "values = [true, false]", "values = [true, true]"),
        ("tensor([1 + 2j, 3])", "values = [[1, 2], [3, 0]]", "values = [1, 3]"),
        ("ones(2), ones(3)", "results = [{}, { shape = [3] }]", "results = [{ shape = [2] }]"),
        ("a = ones(2); a.add_(1); a._version", "value = 1", "value = 0"),
        ("ones(2).shape", "value = [2]", "shape = [2]"),
        ("ones(2) + ones(3)", 'error = "shape"', 'error = "dtype"'),
        ("ones(2) + ones(3)", 'message = "ones(2)"', 'error = "shape", message = "^nothing"'),
        ("ones(2) + ones(3)", "message = 'ones.\\d.'", "message = '(('"),
        ("ones(2", 'error = "syntax"', 'error = "shape"'),
        ("ones(2)", "warnings = []", 'error = "shape"'),
        ("add(ones(2), 1, out=ones(5))", 'warnings = ["resized"]', "warnings = []"),
        ("ones(2, 3) + ones(3)", "plan.shape = [3, 2]", "plan.shape = [6]"),
        ("ones(3) + 1", "plan.operands = [{}, {}, { strides = [0] }]", "plan.operands = [{}, {}]"),
        ("ones(3) + 1", 'plan.common_dtype = "float"', "plan.operands = [{}, {}, {}, {}]"),
        ("ones(3) * 2 + ones(2, 3)", 'call = "mul", plan.shape = [3]', 'call = "sub"'),
        (BACKWARD, 'backward = true, call = "mul", plan.shape = [3, 2]', "backward = true, plan.shape = [7]"),
        (COPY_ON_WRITE, 'steps = ["copy on write", "version"]', 'steps = ["version", "copy on write"]'),
        (COPY_ON_WRITE, 'absent_steps = ["copy"]', 'absent_steps = ["copy on write"]'),
        (BETA_ZERO, 'skipped_steps = ["copy"]', "skipped_steps = []"),
    ],
    ids=lambda value: value[:28],
)
def test_each_expectation_can_hold_and_can_fail(replayed, run, right, wrong):
    assert replayed(run, f"expect = {{ {right} }}").problems == []
    outcome = replayed(run, f"expect = {{ {wrong} }}")
    assert (outcome.status, len(outcome.problems)) == ("failed", 1)


def test_a_wrong_op_is_caught_at_the_right_elements(replayed):
    np.save("x.npy", np.array([[1, 2], [3, 4]], np.float32))
    np.save("doubled.npy", np.array([[2, 4], [6, 8]]))
    with restored_registry():
        engine.register("demo::twice(Tensor x) -> Tensor", lambda x: x + x.t())
        (problem,) = replayed("torch.ops.demo.twice(load('x.npy'))", 'expect.values = "doubled.npy"').problems
    assert problem.message.startswith("2 of 4 elements differ")
    assert problem.detail == (
        "at [0, 1]: expected 4.0, got 5.0, error 1",
        "at [1, 0]: expected 6.0, got 5.0, error 1",
    )


def test_a_changed_plan_is_a_diff(replayed):
    (problem,) = replayed("a = ones(2); a + a", "expect.plan.operands = [{}, { strides = [8] }, {}]").problems
    changed = [" ".join(line.split()) for line in problem.detail if line[0] != " "]
    assert changed == ["- a read float32 strides [8]", "+ a read float32 strides [4]"]


@pytest.mark.parametrize(
    ("run", "keys", "options", "status"),
    [
        ("ones(2) + ones(3)", "", {}, "failed"),
        ("onse(2)", "", {}, "error"),
        ("onse(2)", "xfail = true", {}, "error"),
        ("ones(2) + ones(3)", 'xfail = "known"', {}, "xfailed"),
        ("ones(2)", 'xfail = "known"', {}, "failed"),
        ("ones(2)", 'xfail.cuda = "known"', {}, "passed"),
        ("ones(2)", 'xfail = "known"\nexpect.values = [0, 0]', {"plan_only": True}, "skipped"),
        ("onse(2)", 'skip.cuda = "slow"', {"device": "cuda", "plan_only": True}, "skipped"),
        ("ones(2)", 'skip.cuda = "slow"', {}, "passed"),
        ("ones(2)", 'kernel = "k.py:f"\nlike = "add"', {"plan_only": True}, "skipped"),
        ("ones(2", 'expect.error = "syntax"\nxfail = true', {}, "failed"),
        ("ones(1).item()", "", {"plan_only": True}, "skipped"),
        ("ones(2).tolist()", "", {"plan_only": True}, "skipped"),
        ("load('metadata only.npy')", "", {"plan_only": True}, "error"),
        ("ones(10**12) + 1", 'plan_only = true\ndevice = "cuda"\nexpect.device = "cuda"', {}, "passed"),
        ("ones(2)", 'device = "cuda"', {}, "skipped"),
        ("ones(2)", 'kernel = "k.py:f"\nlike = "add"', {}, "skipped"),
    ],
)
def test_statuses(replayed, monkeypatch, run, keys, options, status):
    monkeypatch.setattr(judging, "has_gpu", lambda: False)
    assert replayed(run, keys, **options).status == status


@pytest.mark.parametrize("plan_only", [False, True])
@pytest.mark.parametrize(
    ("run", "keys", "words"),
    [
        ("ones(1, device='meta')", "expect.values = [7]", "meta tensor"),
        ("ones(1), ones(1).to('meta')", "expect.results = [{}, { values = [1] }]", "meta tensor"),
        ("ones(1)", "plan_only = true\nexpect.values = [1]", "`plan_only` case"),
        ("ones(1)", "plan_only = true\nexpect.results = [{ values = [1] }]", "`plan_only` case"),
        ("ones(1)", "plan_only = true\nagainst = ['reference']", "`plan_only` case"),
        ("ones(1)", "plan_only = true\nkernel = 'k.py:f'\nlike = 'add'", "`plan_only` case"),
        (COPY_ON_WRITE, "expect.absent_steps = ['copy on writ']", "did you mean `copy on write`"),
        ("-ones(1)", "expect.absent_steps = ['copy', 'Read First']", "did you mean `read first`"),
        ("-ones(1)", "expect.absent_steps = ['clone']", "no step is ever titled"),
        ("ones(2", "expect = { error = 'syntax', steps = ['add'] }", "no such op call"),
        ("ones(2", "expect = { error = 'syntax', warnings = ['resized'] }", "got []"),
    ],
)
def test_what_can_never_be_checked_fails(replayed, run, keys, words, plan_only):
    outcome = replayed(run, keys, plan_only=plan_only)
    assert (outcome.status, len(outcome.problems)) == ("failed", 1)
    assert words in outcome.problems[0].message


@pytest.mark.parametrize(
    ("run", "keys", "plan_only", "unchecked"),
    [
        ("ones(1)", "expect.values = [7]\nagainst = ['numpy']", True, ["values", "against"]),
        ("ones(1)", "expect.results = [{ values = [7] }]", True, ["values"]),
        ("ones(1)", "expect.shape = [1]", True, []),
        ("ones(1)", "expect.values = [1]", False, []),
        ("-ones(1)", "speed = { against = 'numpy', ratio = 1e9 }", False, ["speed"]),
        ("ones(2", "expect.error = 'syntax'\nagainst = ['numpy']", False, ["against"]),
    ],
)
def test_a_pass_says_what_it_left_unchecked(replayed, run, keys, plan_only, unchecked):
    report = replayed(run, keys, plan_only=plan_only).to_json()
    assert (report["status"], report["unchecked"]) == ("passed", unchecked)
    assert re.findall(r"`(\w+)` not checked", report["reason"] or "") == unchecked


def test_a_backend_must_refuse_what_the_case_expects_to_be_refused(replayed, monkeypatch):
    case = "ones(2) + ones(3)", "expect.error = 'shape'\nagainst = ['reference']"
    assert replayed(*case).status == "passed"
    monkeypatch.setattr(comparisons, "agreement_problems", lambda *_: [Problem(("against",), "accepts it")])
    assert replayed(*case).status == "failed"


def test_every_title_that_the_engine_gives_a_step_is_known():
    modules = [module for name, module in sys.modules.items() if name.startswith("opscope.engine.ops.")]
    kernels = [found for module in modules for found in vars(module).values()]
    titles = {kernel.name for kernel in kernels if type(kernel) in (Pointwise, Reduction, Product)}
    made = "rand(1), randn(1), randint(2, (1,)), ones(1).bernoulli_(), arange(1), linspace(0, 1, 2), eye(2)"
    titles |= {step.title for call in run_program(parse(made), plan_only=True).calls for step in call.steps}
    makers = r'\b(?:note|Step|plan_or_raise|Pointwise|Reduction|Product)\(\s*"([^"]+)"'
    for path in Path(engine.__file__).parent.rglob("*.py"):
        titles.update(re.findall(makers, path.read_text(encoding="utf-8")))
    assert len(titles) > 40
    assert titles - known_titles() == set()


def test_an_error_in_the_setup_meets_no_expectation(replayed):
    outcome = replayed("1", 'expect.error = "shape"', head='setup = "ones(2) + ones(3)"')
    assert (outcome.status, outcome.report.error.span.location) == ("error", "s.toml:1:10")


def test_a_missing_backend_skips_the_case_but_hides_no_disagreement(replayed, monkeypatch):
    def agreement(case, backend, device):
        if backend == "torch":
            raise comparisons.Skipped("no torch")
        return [Problem(("against",), f"{backend} differs")]

    monkeypatch.setattr(comparisons, "agreement_problems", agreement)
    assert replayed("ones(2)", 'against = ["torch"]').status == "skipped"
    assert replayed("ones(2)", 'against = ["torch", "numpy"]').status == "failed"


def test_planning_does_not_judge_a_size_that_it_had_to_assume(replayed):
    case = "tensor([0, 5, 0]).nonzero()", "expect.shape = [1, 1]\nagainst = ['reference']"
    assert (replayed(*case).status, replayed(*case, plan_only=True).status) == ("passed", "skipped")


def test_the_plan_of_an_indexing_op_is_atens(replayed):
    run = "ones(4, 5)[:, tensor([0, 2, 1])]"
    assert replayed(run, "expect.plan.shape = [3, 4]").status == "passed"
    assert replayed(run, "expect.plan.shape = [5, 4]").status == "failed"


def test_pytorch_may_pick_another_of_equal_elements(replayed):
    pytest.importorskip("torch", reason="PyTorch is the other side")
    assert replayed("zeros(50).topk(20)", "against = ['torch']").status == "passed"
