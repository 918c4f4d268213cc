"""Every op's predicted iterators against those that PyTorch builds. `--op-cases` and `--op-seed` apply."""

from importlib import import_module
from random import Random

import pytest

from opscope.engine.aten.declare import DECLARED, LENIENCIES, declaration_of
from opscope.engine.core import dtypes
from opscope.engine.dispatch.op import Form
from opscope.engine.dispatch.registry import OPS
from opscope.workbench.trace.spy import load_spy
from tests.support import op_cases, spying
from tests.support.tracing import needs_spy

torch = pytest.importorskip("torch", reason="the oracle is PyTorch")
pytestmark = needs_spy

import_module("opscope.engine.aten.plans")
RECORDS = [op for op in OPS.values() if declaration_of(op) and op_cases.torch_has(torch, op)]


@pytest.fixture(scope="module")
def spy():
    with load_spy(torch) as spy:
        yield spy


@pytest.mark.parametrize("op", RECORDS, ids=lambda op: op.name)
def test_aten_builds_what_is_predicted(op, spy, pytestconfig):
    count, seed = (pytestconfig.getoption(name) for name in ("--op-cases", "--op-seed"))
    draws = spying.draws_of(op, 200 if count == "all" else int(count), seed)
    failures = sorted(filter(None, spying.differences(torch, spy, draws)), key=len)
    assert not failures, "\n".join([f"--op-seed {seed}", *failures[:3]])


@pytest.mark.parametrize("name", ["cat", "stack", "zeros_like", "bmm", "matmul", "norm", "cumsum", "repeat"])
@pytest.mark.parametrize("lengths", [(0, 2), (3, 130, 260)], ids=["empty", "above the grain size"])
def test_so_it_does_at_other_sizes(name, lengths, spy):
    before = torch.get_num_threads()
    torch.set_num_threads(2)
    try:
        found = list(spying.differences(torch, spy, spying.draws_of(OPS[name], 3, "", lengths)))
    finally:
        torch.set_num_threads(before)
    assert set(found) == {None}


@pytest.mark.parametrize(
    "shapes", [[(4,), (0,)], [(0,), (4,), (4,)], [(2, 3), (0,), (2, 3)], [(2, 3), (0, 3)]], ids=str
)
def test_so_it_does_where_cat_skips_a_tensor(shapes, spy):
    parts = [spying.laid_out(shape, dtypes.float32, "contiguous", Random(0)) for shape in shapes]
    draw = spying.Draw(OPS["cat"], Form.FUNCTION, (parts,), {})
    assert list(spying.differences(torch, spy, [draw])) == [None]


def test_a_wrong_plan_is_caught(spy, monkeypatch):
    """Here the engine's steps are passed off as ATen's."""
    assert not any(spying.differences(torch, spy, spying.draws_of(OPS["isfinite"], 5, "")))
    monkeypatch.delitem(DECLARED, "isfinite")
    assert any(spying.differences(torch, spy, spying.draws_of(OPS["isfinite"], 5, "")))


def test_each_plan_belongs_to_an_op():
    assert set(DECLARED) | set(LENIENCIES) <= set(OPS)
