import pytest

from opscope.engine import OpError
from opscope.workbench.explain.remedies import Method, method, with_remedy, written
from tests.support.explaining import explained, report_of

SQUARE, NARROW = "x = torch.rand(1024, 1024)", "x = torch.rand(32768, 3)"
VOTES = "x = torch.full((1024, 512), {}, dtype=torch.{})"
REMEDIES = [
    (f"{SQUARE}; x.max(0)", "x.amax(0)"),
    (f"{SQUARE}; x.max(0).values", "x.amax(0)"),
    (f"{SQUARE}; x.max(0)[0]", "x.amax(0)"),
    (f"{SQUARE}; torch.min(x, dim=0, keepdim=True)", "x.amin(0, keepdim=True)"),
    (f"{SQUARE}; x.t().max()", "x.t().amax()"),
    (f"{SQUARE}; x.norm(dim=0)", "x.square().sum(0).sqrt()"),
    (f"{SQUARE}; x.norm(1, 0)", "x.abs().sum(0)"),
    (f"{SQUARE}; x.cumsum(0)", "x.mT.contiguous().cumsum(-1).mT"),
    (f"{SQUARE}; x.t().softmax(-1)", "x.softmax(-2).mT"),
    (f"{SQUARE}; x.argmax(0)", "x.mT.contiguous().mT"),
    (f"{SQUARE}; F.embedding(torch.arange(1024), x.t())", "x.t().contiguous()"),
    (f"{SQUARE}; F.layer_norm(x.t(), (1024,))", "x.t().contiguous()"),
    (f"{SQUARE}; x[:, ::2] @ x[0, :512]", "x[:, ::2].contiguous()"),
    ("x = torch.rand(100, 100); torch.stack([x, x], -1)", "torch.stack([x, x]).movedim(0, -1)"),
    (f"{SQUARE}; x * torch.rand(1024, dtype=torch.float64)", "dtype=torch.float64).to(torch.float32)"),
    (f"{NARROW}; x.mT.contiguous().argmax(0)", "x.mT.contiguous().max(0).indices"),
    (f"{NARROW}; x.amax(0)", "x.unflatten(0, (-1, 32)).amax(0).amax(0)"),
    (f"{NARROW}; x.log_softmax(1)", "x.mT.log_softmax(0).mT"),
    ("x = torch.rand(8, 6, 64, 32); x.permute(0, 3, 1, 2).softmax(1)", "`x.softmax(3).permute(0, 3, 1, 2)"),
    ("x = torch.rand(2, 64, 64); x.exp().transpose(1, 2).softmax(-1)", "`x.exp().softmax(-2).mT"),
    ("x = torch.rand(64, 64); (x + x).T.softmax(-1)", "`(x + x).softmax(-2).mT"),
    ("x = torch.rand(64, 64); (x.mT + x.mT).softmax(-1)", "`(x.mT + x.mT).mT.softmax(-2).mT"),
    ("x = torch.rand(512, 1024)[:, ::2]; x.max(0)", "x.mT.contiguous().mT"),
    ("x = torch.ones(1024, 600, dtype=torch.uint8); x.sum(1)", "x.sum(1, dtype=torch.int32).long()"),
    ("x = torch.rand(4, 32, 256); F.avg_pool1d(x, 2)", "x.mT.contiguous().mT"),
    ("x = torch.rand(2**16); torch.dot(x[::2], x[:32768])", "x[::2].contiguous()"),
    (f"{VOTES.format(-128, 'int8')}; x.sum()", "x.unflatten(1, (-1, 256)).sum(2, dtype=torch.int16).sum()"),
    (f"{VOTES.format(255, 'uint8')}; x.sum(0)", "x.unflatten(0, (-1, 64)).sum(1, dtype=torch.int16).sum(0)"),
    (f"{VOTES.format(True, 'bool')}; x.sum(1)", "x.sum(1, dtype=torch.int16).long()"),
    (f"{VOTES.format(True, 'bool')}; x.sum()", "x.count_nonzero()"),
    (f"{VOTES.format(-32768, 'int16')}; x.sum(1)", "x.sum(1, dtype=torch.int32).long()"),
    (f"{VOTES.format(-32768, 'int16')}; x.sum()", "x.to(torch.int64)"),
]


def remedied(program):
    explanation = explained(program)
    report = explanation.selected
    return [with_remedy(explanation.program, report.call, x) for x in report.findings[0].remedies]


@pytest.mark.parametrize(("program", "text"), REMEDIES)
def test_the_first_remedy_is_in_the_programs_own_words(program, text):
    assert f"{text}`" in report_of(program).findings[0].remedy.advice


@pytest.mark.parametrize("program", [program for program, _ in REMEDIES])
def test_every_remedy_keeps_the_result_in_pytorch(program):
    torch = pytest.importorskip("torch")

    def result_of(text):
        names = {"torch": torch, "F": torch.nn.functional}
        *setup, last = text.split("; ")
        with torch.random.fork_rng():
            torch.manual_seed(0)
            exec("\n".join(setup), names)
            result = eval(last, names)
        return result[0] if isinstance(result, tuple) else result

    wanted = result_of(program)
    for text in remedied(program):
        result = result_of(text)
        assert result.dtype == wanted.dtype or "float64" in program
        torch.testing.assert_close(result, wanted.to(result.dtype), rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize(
    "call", ["x.bfloat16().mean(0)", "x.int().add_(x.long())", "isclose(x.long(), x.long())"]
)
def test_no_cast_is_advised_that_would_change_the_result(call):
    casts = [x for x in report_of(f"{SQUARE}; {call}").findings if x.code == "cast-temporary"]
    assert casts and not any(x.remedy for x in casts)


def test_a_gpu_is_not_advised_to_convert_what_the_call_writes():
    findings = report_of(f"{SQUARE}; h = x.half(); h.add_(x)", "cuda").findings
    assert findings and not any(x.remedy for x in findings)


def test_a_remedy_names_no_tensor_that_the_program_lacks():
    for call in (
        "x.t().isfinite()",
        "x[:, ::2].logsumexp(0)",
        "x.t().masked_fill(x > 0, 1)",
        "x.int()[:, ::2].sum(1)",
    ):
        report = report_of(f"{SQUARE}; {call}")
        labels = {None, *(operand.label for operand in report.given)}
        assert {finding.operand for finding in report.findings} <= labels
        assert {x.operand for finding in report.findings for x in finding.remedies} <= labels


@pytest.mark.parametrize(
    ("text", "cancels"),
    [
        *(
            (f"x.{link}", True)
            for link in ("t()", "T", "transpose(0, -1)", "permute(1, 0)", "swapaxes(0, 1)")
        ),
        *((f"x.{link}", False) for link in ("mH", "flip(0)", "transpose(0, 9)", "detach()", "weight")),
    ],
)
def test_a_transpose_cancels_only_a_link_that_just_swaps_the_dims(text, cancels):
    chain = Method("mT", kind="property"), method("contiguous")
    assert written(chain, text, ndim=2) == f"{'x' if cancels else text + '.mT'}.contiguous()"


@pytest.mark.parametrize("statement", ["values, at = x.max(0)", "x.max(0).indices", "both = x.max(0)"])
def test_a_spelling_without_indices_is_not_written_where_they_may_be_used(statement):
    with pytest.raises(OpError, match="gives no indices"):
        remedied(f"{SQUARE}; {statement}")
