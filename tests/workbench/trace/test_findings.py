"""Times are made up wherever a test depends on them."""

import json
import subprocess
import sys
from dataclasses import replace

import pytest

from opscope.workbench.render import trace_findings
from opscope.workbench.render.trace_findings import detail_lines, loss_lines
from opscope.workbench.trace.findings import trials
from opscope.workbench.trace.observations import Trial
from opscope.workbench.trace.report import TraceReport
from tests.support.tracing import needs_spy, source_of, traced

torch = pytest.importorskip("torch")
pytestmark = needs_spy

X, TABLE = torch.rand(4, 256, 256), torch.rand(256, 256)
SCALE, VOTES = torch.rand(256, dtype=torch.float64), torch.ones(1024, 512, dtype=torch.int8)


def untimed(step, monkeypatch):
    """A trace in which every call but a view takes a second, and a hidden copy half of that."""
    monkeypatch.setattr(trials, "_MOST_FINDINGS", 0)
    trace = traced(lambda: [step() for _ in range(2)])._report.trace
    for call in trace.calls:
        call.seconds, call.copy_seconds = float(not call.is_view), 0.5 * bool(call.copies)
    return trace


def retimed(trace, *changed_seconds):
    """With a trial for each remedy of the worst loss, in which the call as it is takes a second."""
    loss = max(TraceReport(trace).leading_losses, key=lambda loss: loss.seconds)
    pairs = zip(loss.remedies, changed_seconds, strict=True)
    found = [Trial(loss.call.number, remedy.key, 1, *seconds) for remedy, seconds in pairs]
    return TraceReport(replace(trace, trials=found))


def test_a_promotion_is_charged_with_what_later_calls_lose(monkeypatch):
    def step():
        unrelated = SCALE.expand(256, 256).contiguous().exp()
        scaled = X * SCALE
        shifted = scaled + TABLE
        narrow = shifted.softmax(-1).float()
        return narrow.exp(), unrelated

    (finding,) = TraceReport(untimed(step, monkeypatch)).findings
    assert (finding.code, finding.title) == ("hidden-cast", "silent promotion")
    assert source_of(finding.call) == "scaled = X * SCALE"
    assert [call.op for call in finding.later_calls] == ["_to_copy", "add", "_softmax"]
    assert (finding.seconds_lost, finding.later_seconds) == (2.75, 2.25)
    assert finding.remedy is None
    assert finding.untimed_advice.startswith("`SCALE.to(torch.float32)`")


def test_a_cast_that_only_serves_the_wide_dtype_is_charged_too(monkeypatch):
    def step():
        scaled = X * SCALE
        return scaled @ TABLE.to(scaled.dtype)

    (finding,) = TraceReport(untimed(step, monkeypatch)).findings
    assert [call.op for call in finding.later_calls][:2] == ["_to_copy", "mm"]


def test_the_backward_pass_of_a_promotion_is_charged_too(monkeypatch):
    weight = TABLE.clone().requires_grad_()

    def step():
        scaled = weight * SCALE
        scaled.tanh().float().sum().backward()

    finding = TraceReport(untimed(step, monkeypatch)).findings[0]
    assert "tanh_backward" in [call.op for call in finding.later_calls]


def test_a_table_is_charged_with_the_copies_that_its_strides_cause(monkeypatch):
    def step():
        mixed = TABLE.t() + X
        return (mixed * 2).softmax(-1)

    (finding,) = TraceReport(untimed(step, monkeypatch)).findings
    assert (finding.code, finding.op, finding.later_seconds) == ("strided-access", "add", 0.5)
    assert finding.untimed_advice.startswith("`TABLE.t().contiguous()`")


def test_a_finding_names_the_line_that_made_the_strides(monkeypatch):
    def step():
        turned = X.exp().mT
        return turned.softmax(-1)

    (finding,) = TraceReport(untimed(step, monkeypatch)).findings
    assert source_of(finding.source) == "turned = X.exp().mT"
    assert "`turned`" in finding.evidence


def test_the_clock_sets_the_loss_or_refutes_the_finding(monkeypatch):
    trace = untimed(lambda: X + TABLE.t(), monkeypatch)
    assert not TraceReport(trace).findings[0].is_measured
    (finding,) = retimed(trace, (0.25, 0.25)).findings
    assert (finding.seconds_lost, finding.share, finding.severity) == (0.75, 0.75, "major")
    assert (finding.remedy.speedup, finding.remedy.speedup_with_copy, finding.is_measured) == (4, 2, True)
    assert retimed(trace, (0.99, 0.25)).findings == []


def test_a_fresh_operand_pays_for_its_copy(monkeypatch):
    trace = untimed(lambda: X.exp().mT.softmax(-1), monkeypatch)
    spelled, copied = (retimed(trace, (left, 0), (0.25, 0.75)).findings[0].remedy for left in (0.8, 1.5))
    assert (spelled.remedy.action, spelled.speedup) == ("spelling", pytest.approx(1.25))
    assert (copied.remedy.action, copied.speedup, copied.speedup_with_copy) == ("layout", 4, 1)
    assert "have it made with the strides that `.contiguous()` would give it" in copied.advice


def test_moving_a_hidden_copy_is_no_gain_whatever_the_clock_says(monkeypatch):
    trace = untimed(lambda: X.exp().mT.softmax(-1), monkeypatch)
    assert retimed(trace, (0.8, 0), (0.25, 0.1)).findings[0].remedy.remedy.action == "spelling"


def test_only_a_copy_that_can_be_kept_is_to_be_kept(monkeypatch):
    steps = lambda: X + TABLE.t(), lambda: X + TABLE.exp().t(), lambda: NORM(X.exp().mT)
    kept, fresh, hidden = (TraceReport(untimed(x, monkeypatch)).findings[0].untimed_advice for x in steps)
    assert kept.endswith("keep it") and fresh.endswith("65,536") and hidden.startswith("converting")


def test_no_copy_is_advised_of_a_fresh_operand_that_the_call_writes(monkeypatch):
    (finding,) = TraceReport(untimed(lambda: X.exp().mT.add_(X), monkeypatch)).findings
    assert "a copy will not do" in finding.untimed_advice


def test_a_remedy_for_a_pooled_sequence_takes_its_three_dims(monkeypatch):
    (finding,) = TraceReport(untimed(lambda: torch.avg_pool1d(X, 2), monkeypatch)).findings
    assert finding.untimed_advice.startswith("`X.movedim(1, -1).contiguous().movedim(-1, 1)`")


def test_a_large_loss_is_explained_though_nothing_cures_it(monkeypatch):
    report = TraceReport(
        untimed(
            lambda: (TURNED.reshape(-1), X.neg().abs().exp().sin().cos().relu().tanh().sqrt().log()),
            monkeypatch,
        )
    )
    assert report.findings[0].severity == "minor"
    assert any("through a copy" in line.plain for line in loss_lines(report, 200))


def test_later_calls_on_the_findings_own_line_are_said_to_be_there(monkeypatch):
    (finding,) = TraceReport(untimed(lambda: (X * SCALE).exp(), monkeypatch)).findings
    assert "use its result, on this line." in detail_lines(finding, 400)[0].plain


@pytest.mark.parametrize(("part", "is_offered"), [(0, True), (1, False)])
def test_amax_is_not_offered_where_the_indices_are_used(monkeypatch, part, is_offered):
    table = torch.rand(512, 1024)
    (finding,) = TraceReport(untimed(lambda: table.max(0)[part] + 1, monkeypatch)).findings
    assert ("amax" in finding.untimed_advice) == is_offered


class Attention(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.softmax = torch.nn.Softmax(-1)

    def forward(self, scores):
        return self.softmax(scores)


NORM, EMBEDDING = torch.nn.LayerNorm(256), torch.nn.Embedding.from_pretrained(TABLE.t())
IDS, TURNED = torch.arange(256), X.mT


@pytest.mark.parametrize(
    ("step", "name"),
    [
        (lambda: X - TURNED, "`TURNED`"),
        (lambda: torch.add(X, other=TURNED), "`TURNED`"),
        (lambda: X.clone().mul_(TURNED), "`TURNED`"),
        (lambda: torch.nn.functional.softmax(TURNED, -1), "`TURNED`"),
        (lambda: TABLE.t().norm(dim=1), "`TABLE.t()`"),
        (lambda: Attention()(TURNED), "`scores`"),
        (lambda: NORM(TURNED), "`TURNED`"),
        (lambda: EMBEDDING(IDS), "`EMBEDDING.weight`"),
        (lambda: torch.nn.functional.embedding(IDS, TABLE.t()), "`TABLE.t()`"),
        (lambda: torch.cat([X, TURNED]), "`TURNED`"),
        (lambda: torch.add(*[X, TURNED]), "`<tensor 4×256×256>`"),
    ],
)
def test_operands_go_by_the_users_names(monkeypatch, step, name):
    finding = TraceReport(untimed(step, monkeypatch)).findings[0]
    assert name in finding.evidence and name[1:-1] in finding.untimed_advice


@pytest.mark.parametrize(
    "step",
    [
        lambda: VOTES.sum(),
        lambda: (X * SCALE).exp(),
        lambda: EMBEDDING(IDS),
        lambda: TABLE.t()[IDS],
        lambda: torch.cat([X, TURNED]),
        lambda: torch.stack([IDS[:4]] * 500),
        lambda: TURNED.contiguous(),
    ],
)
def test_trials_run_and_leave_the_process_as_it_was(monkeypatch, step):
    monkeypatch.setattr(trials, "LEAST_SECONDS_A_CALL", 0)
    monkeypatch.setattr(trials, "WORTH_A_REMEDY", 0)
    monkeypatch.setattr(trials, "_SECONDS_A_RACE", 0)
    before, threads = torch.get_rng_state(), torch.get_num_threads()
    found = traced(step)._report.trace.trials
    assert found and all(trial.seconds > 0 and trial.changed_seconds > 0 for trial in found)
    assert torch.equal(torch.get_rng_state(), before) and torch.get_num_threads() == threads


def test_trials_are_not_seen_by_an_outer_trace():
    assert [call.op for call in traced(traced, VOTES.sum).calls] == ["sum"]


def test_timed_remedies_are_kept_in_the_file_and_open_without_torch(tmp_path):
    made = traced(VOTES.sum, file=tmp_path / "run.trace")
    assert made._report.trace.trials
    start = "import sys, runpy; sys.modules['torch'] = None; runpy.run_module('opscope', run_name='__main__')"
    command = [sys.executable, "-c", start, "explain", str(tmp_path / "run.trace"), "--json"]
    opened = json.loads(subprocess.run(command, capture_output=True, check=True).stdout)
    assert opened["findings"] == made.to_json()["findings"]


def test_the_findings_that_are_not_listed_are_summed(monkeypatch):
    monkeypatch.setattr(trace_findings, "_MINORS_SHOWN", 1)
    monkeypatch.setattr(trace_findings, "_MAJORS_SHOWN", 1)
    trace = untimed(lambda: (X.mT.softmax(-1), X.mT.log_softmax(-1), TURNED.reshape(-1)), monkeypatch)
    last = loss_lines(TraceReport(trace), 200)[-1].plain
    assert last.split() == ["33%", "1.00", "s", "2", "other", "findings"]
