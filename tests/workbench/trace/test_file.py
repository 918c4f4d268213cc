import io
import json
import zipfile
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from opscope.engine.core.errors import OpError
from opscope.workbench.calls import Call, Symbol, TensorSpec
from opscope.workbench.children import Ending
from opscope.workbench.trace.file import path_for_rank, read_trace, write_trace
from opscope.workbench.trace.journal import COUNT, Entry, JournalWriter, calls_so_far, read_journal
from opscope.workbench.trace.observations import Conditions, Trace, TracedCall
from tests.support.command_line import opscope

FROZEN = Path(__file__).parents[1] / "format_1" / "run.trace"
ARGUMENTS = {
    "tensors": (TensorSpec("int8", (2,), (3,), 1), None),
    "numbers": (1, 1.0, True, 2**70, float("-inf"), 1 - 2j),
    "words": ("tensor", Symbol("torch.half"), ()),
}


def rezipped(change):
    document = json.loads(zipfile.ZipFile(FROZEN).read("trace.json"))
    change(document)
    with zipfile.ZipFile(data := io.BytesIO(), "w") as archive:
        archive.writestr("trace.json", json.dumps(document))
    return data.getvalue()


def test_every_kind_of_argument_comes_back(tmp_path):
    trace = Trace(
        ["a.py"], Ending(-9), 1.5, Conditions(), [TracedCall(Call("f", ARGUMENTS))], {"a": {1: "x"}}
    )
    write_trace(tmp_path / "a.trace", trace, tmp_path)
    assert repr(read_trace(tmp_path / "a.trace")) == repr(trace)


def test_a_journal_that_was_cut_short_keeps_its_whole_lines(tmp_path):
    journal = JournalWriter(tmp_path)
    for count in range(1, 9001):
        journal.add(Entry(TracedCall(Call("f", {"k": count})), 0, False))[COUNT] = count
    journal.close()
    (tmp_path / "calls").write_bytes((tmp_path / "calls").read_bytes()[:-9])
    calls = [entry.traced for entry in read_journal(tmp_path)[1]]
    assert [(x.call.args["k"], x.count) for x in calls] == [(k, k) for k in range(1, 9000)]
    assert calls_so_far(tmp_path) == sum(range(9001))


@given(st.data())
def test_a_damaged_file_is_refused_or_else_unharmed(tmp_path_factory, data):
    content = bytearray(FROZEN.read_bytes())
    position = data.draw(st.integers(0, len(content) - 1))
    content[position:] = data.draw(
        st.sampled_from([b"", bytes([content[position] ^ 0x55]) + content[position + 1 :]])
    )
    (path := tmp_path_factory.getbasetemp() / "damaged.trace").write_bytes(content)
    try:
        assert read_trace(path) == read_trace(FROZEN)
    except OpError as error:
        assert "damaged.trace" in str(error)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (lambda: b"", "is not a trace"),
        (lambda: b'{"traceEvents": []}', "is not a trace"),
        (lambda: FROZEN.read_bytes()[:200], "is damaged: it is cut short"),
        (
            lambda: rezipped(lambda x: x["trace"]["calls"][6]["iterators"][0].update(operands=[])),
            "no operands",
        ),
        (lambda: rezipped(lambda x: x.update(format=2, trace=None)), "has format 2"),
        (lambda: rezipped(lambda x: x["trace"]["calls"][1].update(count="many")), "calls[1].count"),
    ],
)
def test_the_error_names_the_cause(content, message, tmp_path):
    (tmp_path / "a.trace").write_bytes(content())
    done = opscope("explain", tmp_path / "a.trace")
    assert done.status == 2
    assert message in done.err


@pytest.mark.parametrize(
    ("world", "name", "written"),
    [
        ("1", "run.trace", "run.trace"),
        ("2", "run.trace", "run.rank1.trace"),
        ("2", "gpt2-1.trace", "gpt2-1.rank1.trace"),
        ("2", "{rank}/run.trace", "1/run.trace"),
        ("2", "rank1.trace", "rank1.trace"),
    ],
)
def test_each_rank_has_its_own_file(world, name, written, monkeypatch):
    monkeypatch.setenv("RANK", "1")
    monkeypatch.setenv("WORLD_SIZE", world)
    assert path_for_rank(Path(name)) == Path(written)
