"""Every op's predicted iterators against those that PyTorch builds. `--op-cases` and `--op-seed` apply."""

import pytest

from opscope.engine.aten.declare import declaration_of
from opscope.engine.dispatch.registry import OPS
from opscope.workbench.trace.spy import load_spy
from tests.support import op_cases, spying
from tests.support.tracing import needs_spy

torch = pytest.importorskip("torch", reason="the oracle is PyTorch")
pytestmark = needs_spy

RECORDS = [op for op in OPS.values() if declaration_of(op) and op_cases.torch_has(torch, op)]


@pytest.fixture(scope="module")
def spy():
    with load_spy(torch) as spy:
        yield spy


@pytest.mark.parametrize("op", RECORDS, ids=lambda op: op.name)
def test_aten_builds_what_is_predicted(op, spy, pytestconfig):
    count, seed = (pytestconfig.getoption(name) for name in ("--op-cases", "--op-seed"))
    failures = []
    for draw in spying.draws_of(op, 200 if count == "all" else int(count), seed):
        seen = (call := spying.planned(draw)) and spying.observed(torch, spy, draw)
        if seen and (difference := spying.difference(call, seen)):
            failures.append(f"{draw}:{difference}")
    assert not failures, "\n".join([f"--op-seed {seed}", *sorted(failures, key=len)[:3]])
