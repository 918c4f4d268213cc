import pytest

from tests.support.explaining import explained

IMAGE = "x = ones({}, 3, 4, 4).to(memory_format=channels_last); "
GRADIENT = ".requires_grad_(); (x * 2).sum().backward(); x.grad"


def notes(program):
    return explained(program).stride_notes


@pytest.mark.parametrize(
    ("program", "kind", "words"),
    [
        ("a = ones(3, 4).t(); b = ones(4, 3); a + b", "result", "in the order of `a`"),
        ("a = ones(3, 4).t(); b = ones(3); b + a", "result", "in the order of `a`"),
        ("a = ones(3, 4).t(); a.exp()", "result", "as the inputs are"),
        ("a = ones(3, 4).t(); a.clone()", "result", "takes the strides of `a`"),
        ("a = ones(6, 4).t()[:, ::2]; a.clone()", "result", "packed afresh"),
        ("a = ones(3, 4).t(); a.reshape(2, 6)", "result", "contiguous copy"),
        ("a = ones(3, 4).t(); a.mul_(2)", "result", "keeps its strides"),
        (IMAGE.format(2) + "cat([x, x.contiguous()])", "result", "the inputs differ in memory format"),
        (IMAGE.format(2) + "cat([x, x])", "result", "takes `x` for channels_last"),
        ("x = ones(4, 6); x.t()", "view", "dims 0 and 1 have the strides of its dims 1 and 0"),
        ("x = ones(4, 6); x[:, 1::2]", "view", "from element 1 on: dim 1 takes steps of 2 along its dim 1"),
        ("x = ones(4); x.expand(3, 4)", "view", "dim 0 has stride 0"),
        ("x = ones(4, 4); x.diagonal()", "view", "along its dims 0 and 1 at once"),
        ("x = ones(4, 6); x.view(-1)", "view", "runs along its dim 1 and on"),
        ("x = ones(4, 6); x.unsqueeze(1)", "view", "the next dim's size times stride, 6 × 1"),
        ("x = ones(3, 4).t()" + GRADIENT, "gradient", "the strides of its leaf `x`"),
        ("x = ones(3, 8)[:, ::2]" + GRADIENT, "gradient", "`x` is gapped"),
        (IMAGE.format(1) + "x[0].unsqueeze(0)", "format-lost", "dim 0 has stride 3, not 48"),
        (IMAGE.format(8) + "y = x[0][None]; cat([y, y])", "format-lost", "(from `x[0][None]`)"),
        ("ones(8, 3, 1, 1).contiguous(memory_format=channels_last)", "format-ambiguous", "for contiguous"),
    ],
)
def test_the_reason(program, kind, words):
    assert any(note.kind == kind and words in note.reason for note in notes(program)), notes(program)


@pytest.mark.parametrize(
    "program",
    [IMAGE.format(1) + "x[:1]", IMAGE.format(2) + "x + 1", "ones(8, 1, 4, 4) + 1", "ones(2, 3) + 1"],
)
def test_no_surprise_where_there_is_none(program):
    assert not any(note.is_surprise for note in notes(program))


def test_pytorch_loses_the_format_and_regains_it_as_the_note_says():
    torch = pytest.importorskip("torch", reason="the oracle is PyTorch")
    last = torch.channels_last
    lost = torch.ones(1, 3, 4, 4).to(memory_format=last)[0].unsqueeze(0)

    def keeps_format(x):
        results = torch.cat([x, x]), torch.max_pool2d(x, 2), torch.conv2d(x, torch.ones(5, 3, 1, 1))
        return [not result.is_contiguous() for result in results]

    assert lost.is_contiguous(memory_format=last)
    assert keeps_format(lost) == keeps_format(lost.contiguous(memory_format=last)) == [False] * 3
    assert keeps_format(lost.to(memory_format=last)) == [True] * 3
