import pytest

from tests.support.explaining import explained, report_of

SQUARE = "a = empty(2048, 2048); "
HALVES = "a = empty(4096, 768, dtype=float16); w = empty({}, 768, dtype=float16); "


def found(program):
    return [(x.code, x.operand, x.severity) for x in report_of(program, "cuda").findings]


@pytest.mark.parametrize(
    ("program", "findings"),
    [
        (SQUARE + "a + a", []),
        (SQUARE + "a.t().exp()", []),
        (SQUARE + "a.sum(0)", []),
        (SQUARE + "a + a[0]", []),
        (SQUARE + "a.double()", []),
        (SQUARE + "b = a.t(); a + b", [("strided-access", "b", "major")]),
        (SQUARE + "b = a[:, ::8]; b.sum(1)", [("strided-access", "b", "major")]),
        ("a = empty(64, 64); b = a.t(); a + b", [("strided-access", "b", "minor")]),
        (SQUARE + "b = a[:, :1000]; b.neg()", [("missed-fast-path", "b", "minor")]),
        (SQUARE + "b = a.view(-1)[1:]; b.neg()", [("misaligned-access", "b", "major")]),
        (SQUARE + "b = a.view(-1)[2:]; b.neg()", [("misaligned-access", "b", "minor")]),
        (SQUARE + "b = a.half(); a + b", [("dynamic-cast", "b", "minor")]),
        (SQUARE + "b = a.t(); b.softmax(1)", [("hidden-copy", "b", "major")]),
        (SQUARE + "b = a.char(); b.sum()", [("cast-temporary", "b", "major")]),
        (HALVES.format(50257) + "a @ w.t()", [("no-tensor-cores", None, "major")]),
        (HALVES.format(50304) + "a @ w.t()", []),
        ("a = empty(4096, 767); a @ a.t()", []),
    ],
)
def test_what_is_found(program, findings):
    assert found(program) == findings


def test_a_strided_load_counts_sectors_and_claims_no_measurement():
    (finding,) = report_of(SQUARE + "a + a.t()", "cuda").findings
    assert "32 sectors of 32 bytes, and uses 128 of those 1,024 bytes" in finding.evidence
    assert finding.evidence.endswith("(not confirmed on a GPU)")


@pytest.mark.parametrize(
    ("setup", "call"),
    [
        ("b = a.t()", "a + b"),
        ("b = a.t()", "b.softmax(1)"),
        ("b = a.view(-1)[1:]", "b.neg()"),
        ("b = empty(2048, dtype=float64)", "a * b"),
    ],
)
def test_a_remedy_cures_its_finding(setup, call):
    (finding,) = report_of(f"{SQUARE}{setup}; {call}", "cuda").findings
    name, method = finding.remedy.operand, finding.remedy.method
    assert (name, found(f"{SQUARE}{setup}; {name} = {name}{method}; {call}")) == ("b", [])


def test_json_has_the_launch():
    (step,) = explained(SQUARE + "a + a.half()", "cuda").to_json()["aten_steps"]
    assert (step["launch"]["casts"], step["launch"]["confirmed_on_gpu"]) == (["a.half()"], False)
