"""`with opscope.trace():` as a program sees it."""

import json
import zipfile

import numpy as np
import pytest

import opscope
from opscope.engine import OpError
from opscope.workbench.trace.file import read_trace
from tests.support import command_line
from tests.support.tracing import traced

torch = pytest.importorskip("torch", reason="tracing needs PyTorch")


def test_the_report_is_the_commands(tmp_path, monkeypatch):
    monkeypatch.setenv("COLUMNS", "110")
    trace = traced(lambda: torch.ones(3, 4).t().softmax(0), file=tmp_path / "a.trace")
    assert f"{trace}\n" == command_line.opscope("explain", tmp_path / "a.trace").out
    assert (
        json.loads(json.dumps(trace.to_json()))
        == command_line.opscope("explain", tmp_path / "a.trace", "--json").json
    )
    for call in trace.calls:
        keys = ("op", "file", "line", "module", "phase", "count", "seconds")
        assert {key: getattr(call, key) for key in keys}.items() <= call.to_json().items()


def test_users_text_stays_text_in_a_notebook():
    trace = traced(lambda: torch.ones(2) if "<script>[bold]" else None)
    assert "&lt;script&gt;[bold]" in trace._repr_html_()


@pytest.mark.parametrize(("error", "status"), [(ValueError, 1), (KeyboardInterrupt, -2)])
def test_an_error_passes_through_and_the_calls_are_kept(error, status, tmp_path):
    with pytest.raises(error), opscope.trace(tmp_path / "a.trace"):
        torch.ones(2)
        raise error
    trace = read_trace(tmp_path / "a.trace")
    assert ([x.call.op for x in trace.calls], trace.ending.status) == (["ones"], status)
    assert not torch._C._len_torch_dispatch_stack()
    assert not torch.nn.modules.module._global_forward_hooks


def test_regions_nest():
    with opscope.trace() as outer:
        x = torch.ones(2)
        inner = traced(x.exp)
        x.sin()
    assert [call.op for call in outer.calls] == ["ones", "exp", "sin"]
    assert [len(x.calls[k].iterators) for x, k in ((inner, 0), (outer, 1), (outer, 2))] == [1, 1, 1]


def test_a_compiled_function_shows_its_calls():
    compiled = torch.compile(lambda x: x.sin() + 1, backend="eager")
    compiled(x := torch.ones(2))
    assert [call.op for call in traced(compiled, x).calls] == ["sin", "add"]


def test_tensor_data_is_kept_only_when_asked(tmp_path):
    x = torch.tensor([0.25, 4.0])
    traced(x.sqrt, file=tmp_path / "bare.trace")
    assert zipfile.ZipFile(tmp_path / "bare.trace").namelist() == ["trace.json"]
    traced(x.sqrt_, file=tmp_path / "full.trace", values=True)
    (saved,) = read_trace(tmp_path / "full.trace").calls[0].values
    with np.load(tmp_path / "full.trace") as archive:
        values = [archive[f"values/{name}"].tolist() for name in saved.storages + saved.results]
    assert values == [[0.25, 4], [0.5, 2]]


def test_misuse_is_refused_at_once(tmp_path):
    with pytest.raises(OpError, match="it is a folder"), opscope.trace(tmp_path):
        pytest.fail("the block ran")
    with opscope.trace() as trace, pytest.raises(OpError, match="once its `with` block has ended"):
        trace.to_json()
