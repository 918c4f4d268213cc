import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from opscope.workbench.explain.editing import change_operand
from opscope.workbench.explain.findings import memory
from tests.support.explaining import EXAMPLE, explained, report_of

IMAGES = "x.view(4, 64, 128, 128)"


def found(text, device="cpu"):
    return [(f.code, f.operand) for f in report_of(text, device).findings]


@pytest.mark.parametrize(
    ("program", "expected"),
    [
        ("a = ones(512, 512); a + a", []),
        ("a = ones(512, 512); a + ones(512)", []),
        ("ones(512, 512).sum(0)", []),
        ("ones(512, 512).t().sum(1)", []),
        ("ones(0, 512) + 1", []),
        ("ones(512, 512).t() * 2", []),
        ("a = ones(65536, 3); b = ones(3); a + b", [("short-inner-loop", "b")]),
        ("a = ones(65536, 3); a.sum(1)", [("short-inner-loop", "a")]),
        ("a = ones(2**18)[::2]; a.neg()", [("strided-access", "a")]),
        ("a = ones(2**18, dtype=int32); a + ones(2**18)", [("cast-temporary", "a")]),
        ("a = ones(512, 600)[:, :512]; a.neg()", [("missed-fast-path", "a")]),
        ("b = ones(512, 512).t(); ones(512, 512) + b", [("strided-access", "b"), ("missed-fast-path", "b")]),
        ("a = ones(512, 512).t(); a.softmax(1)", [("hidden-copy", "a")]),
        ("a = ones(512, 512).t(); a.reshape(-1)", [("hidden-copy", "a")]),
        ("a = ones(18); stack([a] * 4000)", [("many-tensors", None)]),
        ("a = ones(512, 512); b = ones(512, 1); addcmul(b, a, b + 1)", [("unvectorised-loop", "b + 1")]),
        ("ones(32768) + 1", [("too-small-to-thread", None)]),
        ("ones(32769) + 1", []),
        ("ones(2048).exp()", [("too-small-to-thread", None)]),
        ("ones(2049).exp()", []),
        ("ones(64, 64).max(1)", []),
        ("ones(4, 3).t() + ones(3, 4)", [("too-small-to-thread", None)]),
    ],
)
def test_each_rule_fires_only_where_it_should(program, expected):
    assert found(program) == expected


def test_a_gpu_has_no_temporaries_or_thread_threshold_but_minds_strides():
    assert found("a = ones(4096, dtype=int32); a + ones(4096)", "cuda") == [("dynamic-cast", "a")]
    assert found("a = ones(4096)[::2]; a.neg()", "cuda") == [("strided-access", "a")]


@pytest.mark.parametrize(
    ("slow", "fast"),
    [
        ("x.max(0)", "x.max(1)"),
        ("x.t().max(1)", "x.t().max(0)"),
        ("x.cumsum(0)", "x.cumsum(1)"),
        ("x.norm(dim=0)", "x.t().norm(dim=0)"),
        ("x.argmax(0)", "x.argmax(1)"),
        ("x.topk(2, 0)", "x.topk(2, 1)"),
        ("x.t()[arange(2048)]", "x[arange(2048)]"),
        ("x[:, :24].contiguous().amax(0)", "x.view(-1, 32).amax(0)"),
        ("x.view(-1, 2).sum(1)", "x.view(-1, 8).sum(0)"),
        ("x.view(-1, 4).softmax(1)", "x.view(4, -1).softmax(0)"),
        ("x.t().softmax(1)", "x.softmax(0)"),
        ("x[:, ::2].sigmoid()", "x[::2].sigmoid()"),
        ("x[:, :4].exp()", "x[:, ::2].exp()"),
        ("x * ones(2048, dtype=float64)", "x * tensor(2, dtype=float64)"),
        ("x.to(int8).sum()", "x.long().sum()"),
        ("F.embedding(arange(999), ones(768, 1536).t())", "F.embedding(arange(999), ones(1536, 768))"),
        ("x.cummax(0)", "x.cummax(1)"),
        (f"F.max_pool2d({IMAGES}, 2)", f"F.max_pool2d({IMAGES}.to(memory_format=channels_last), 2)"),
        ("x + x.t()", "x.t() + x.t()"),
        ("x.bool().logical_or(x.bool().t())", "x.bool().logical_or(x.bool())"),
        ("x[:, ::2] % 3", "x.int()[:, ::2] % 3"),
        (
            f"F.adaptive_max_pool2d({IMAGES}, 4)",
            "F.adaptive_max_pool2d(x.view(4, 128, 128, 64).movedim(3, 1), 4)",
        ),
        (f"F.pixel_shuffle({IMAGES}.mT, 2)", f"F.pixel_shuffle({IMAGES}, 2)"),
    ],
)
def test_the_slow_one_of_a_pair_is_major_and_the_fast_one_is_not(slow, fast):
    reports = (report_of(f"x = ones(2048, 2048); {call}") for call in (slow, fast))
    assert [any(x.severity == "major" for x in report.findings) for report in reports] == [True, False]


def test_mixed_memory_formats_are_named():
    program = "a = ones(8, 64, 32, 32); a + a.to(memory_format=channels_last)"
    assert "mixes the channels_last and contiguous formats" in report_of(program).findings[0].evidence


def test_a_rejected_call_has_no_findings():
    assert found("ones(3) + ones(4)") == []


def test_evidence_gives_the_figures():
    (finding,) = report_of("a = ones(2**18)[::4]; a.neg()").findings
    assert "moves 16 bytes" in finding.evidence
    assert "uses 16 of the 64 in each cache line" in finding.evidence


@pytest.mark.parametrize(
    ("program", "words"),
    [
        ("ones(512, 512) + ones(512, 512).t()", "tiles"),
        ("ones(65536, 3) + ones(3)", "end to end"),
        ("ones(65536, 3).sum(0)", "end to end"),
        ("ones(65536, 3).sum(1)", "across the outputs"),
        ("ones(2**18, dtype=int32) + ones(2**18)", "in registers"),
    ],
)
def test_a_finding_says_when_the_engine_escapes_it(program, words):
    assert words in report_of(program).findings[0].engine


def test_the_engine_does_not_escape_gaps():
    assert report_of("ones(2**18)[::4].neg()").findings[0].engine is None


def test_a_short_loop_is_measured_in_bytes():
    assert found("a = ones(65536, 32, dtype=float64); a + a[0]") == []
    assert found("a = ones(65536, 32, dtype=int8); b = a[0]; a + b") == [("short-inner-loop", "b")]


def test_long_dense_runs_are_not_worth_a_copy():
    (finding,) = report_of("ones(512, 600)[:, :512].neg()").findings
    assert finding.severity == "minor"
    assert finding.remedy is None


@pytest.mark.parametrize("copy", ["contiguous()", "clone(memory_format=contiguous_format)"])
def test_a_copy_is_not_told_to_copy_first(copy):
    (blocked,) = report_of(f"ones(512, 512).t().{copy}").findings
    (strided,) = report_of(f"ones(8, 128, 128).mT.{copy}").findings
    assert "in blocks" in blocked.evidence
    assert "moves 512 bytes" in strided.evidence
    assert blocked.remedy is strided.remedy is None


def test_a_copy_that_changes_layout_is_preferred_to_one_that_expands():
    (finding,) = report_of(EXAMPLE).findings
    assert (finding.operand, finding.remedy.operand, finding.remedy.method) == (
        "ones(3, 1, 1)",
        "a",
        ".contiguous()",
    )


@st.composite
def operands(draw, shape):
    order = draw(st.permutations(range(len(shape))))
    sizes = [draw(st.sampled_from([shape[dim]] * 6 + [1])) for dim in order]
    step = draw(st.sampled_from([1, 1, 1, 2]))
    sizes[-1] *= step
    back = ", ".join(str(order.index(dim)) for dim in range(len(shape)))
    dtype = draw(st.sampled_from(["float32", "float32", "int32"]))
    return f"ones({sizes}, dtype={dtype})[..., ::{step}].permute({back})"


@st.composite
def programs(draw):
    operand = operands(draw(st.lists(st.sampled_from([32, 20, 3]), min_size=2, max_size=4)))
    call = draw(st.sampled_from(["a + b", "mul(a, b)", "a.sum(1)"]) | operand.map("a + {}".format))
    return f"a = {draw(operand)}; b = {draw(operand)}\n{call}"


def test_a_remedy_written_into_the_program_cures_its_finding():
    cured = set()

    @settings(max_examples=200)
    @given(programs())
    def check(program):
        before = explained(program)
        findings = before.selected.findings
        for finding in findings:
            if not (finding.remedy and finding.remedy.operand):
                continue
            text = change_operand(
                before.program, before.selected.call, finding.remedy.operand, finding.remedy.method
            )
            after = report_of(text)
            assert after.call.results[0].meta.shape == before.selected.call.results[0].meta.shape, text
            counts = [sum(f.code == finding.code for f in side) for side in (after.findings, findings)]
            assert counts[0] < counts[1], (finding, text)
            cured.add(finding.code)

    check()
    assert cured == {"strided-access", "short-inner-loop", "cast-temporary"}


@pytest.mark.parametrize(
    ("program", "on_xeon"),
    [
        ("a = ones(1024, 1024); a.mul_(ones(1024, 2048)[:, ::2])", "minor"),
        ("a = ones(1024, 1024); a + a.t()", "major"),
        ("F.embedding(arange(512), ones(1024, 50_000).t())", "major"),
    ],
)
def test_lost_vectors_count_for_less_where_memory_is_slow(program, on_xeon, monkeypatch):
    for name, severity in (("AMD EPYC", "major"), ("Intel(R) Xeon(R) Processor", on_xeon)):
        monkeypatch.setattr(memory, "processor_name", lambda name=name: name)
        finding = report_of(program).findings[0]
        assert (finding.code, finding.severity) == ("strided-access", severity)
