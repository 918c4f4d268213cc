"""Dim names through views and copies, by the rules of PyTorch 2.12."""

import pytest

from opscope import engine


def evaluate(text):
    x = engine.arange(24.0).view(2, 3, 4).rename("N", "C", None)
    return eval(text, {"x": x, "y": x.refine_names(..., "W"), "lib": engine})


@pytest.mark.parametrize(
    ("text", "names", "shape"),
    [
        ("x.rename(None)", "- - -", (2, 3, 4)),
        ("x.rename('A', ...)", "A C -", (2, 3, 4)),
        ("x.rename(N='C', C='N')", "C N -", (2, 3, 4)),
        ("x.rename(N=None)", "- C -", (2, 3, 4)),
        ("x.refine_names('N', '...', 'W')", "N C W", (2, 3, 4)),
        ("x.transpose('N', 'C')", "C N -", (3, 2, 4)),
        ("x[0].t()", "- C", (4, 3)),
        ("x.select('C', 1)", "N -", (2, 4)),
        ("x[:, 1:2].squeeze('C')", "N -", (2, 4)),
        ("x.unbind('C')[0]", "N -", (2, 4)),
        ("x.chunk(2, 2)[1]", "N C -", (2, 3, 2)),
        ("x.expand(5, 2, 3, 4)", "- N C -", (5, 2, 3, 4)),
        ("x.diagonal(0, 1, 2)", "N -", (2, 3)),
        ("x.diagonal(outdim='D', dim1='N', dim2='C')", "- D", (4, 2)),
        ("x.align_to('C', 'K', ...)", "C K N -", (3, 1, 2, 4)),
        ("y.align_to('W', None, 'N', 'C')", "W - N C", (4, 1, 2, 3)),
        ("y[0].align_as(y.align_to('W', ...))", "W N C", (4, 1, 3)),
        ("x.flatten(['N', 'C'], 'F')", "F -", (6, 4)),
        ("y.transpose(1, 2).flatten('W', 'C', 'F')", "N F", (2, 12)),
        ("x.flatten(1, 1, 'F')", "N F -", (2, 3, 4)),
        ("y.unflatten('W', [('P', 2), ('Q', -1)])", "N C P Q", (2, 3, 2, 2)),
        ("x.transpose(0, 1).contiguous()", "C N -", (3, 2, 4)),
        ("x.to('cuda-sim')", "N C -", (2, 3, 4)),
        ("x._lazy_clone()", "N C -", (2, 3, 4)),
        ("lib.cat([x, y.rename(C=None)], 'N')", "N C W", (4, 3, 4)),
        ("lib.empty(5, 2, 3, 4).copy_(x)", "- N C -", (5, 2, 3, 4)),
        ("x.new_zeros(2, 3, 4)", "- - -", (2, 3, 4)),
        ("lib.tensor([[1, 2]], names=('A', None))", "A -", (1, 2)),
    ],
)
def test_names_follow(text, names, shape):
    result = evaluate(text)
    assert (" ".join(name or "-" for name in result.names), result.shape) == (names, shape)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("x.rename('A', 'B')", "2 names"),
        ("x.rename(N='C')", "twice"),
        ("x.rename(Z='A')", "no dim is named"),
        ("x.rename(N='not valid')", "identifier"),
        ("x.rename(..., 'A', ...)", "only one"),
        ("x.refine_names('A', ...)", "cannot become"),
        ("x.refine_names(None, ...)", "cannot become"),
        ("x.align_to('N', 'C', 'W')", "dim 2 has no name"),
        ("y.align_to('N', 'C')", "'W' is not among"),
        ("y.align_to(None, ...)", "None"),
        ("y.flatten(['N', 'W'], 'F')", "neighbours"),
        ("y.flatten(['C', 'W'], 'N')", "twice"),
        ("y.unflatten('W', [('C', 2), ('Q', 2)])", "twice"),
        ("lib.cat([x, x.rename(N='M')])", "clash"),
        ("lib.cat([y, y], out=lib.empty(4, 3, 4, names=('A', 'B', 'D')))", "rename it"),
        ("lib.zeros(5, out=x)", "cannot be resized"),
        *(
            (text, r"rename\(None\)")
            for text in (
                "x.view(-1)", "x.reshape(-1)", "x.flatten()", "x.unflatten(2, (2, 2))", "x.permute(2, 1, 0)",
                "x.unsqueeze(0)", "x[None]", "x.T", "x.mT", "x.unfold(0, 1, 1)", "x.flip(0)",
                "lib.stack([x])",
            )
        ),
    ],
)  # fmt: skip
def test_names_refuse(text, message):
    with pytest.raises(engine.OpError, match=message) as refusal:
        evaluate(text)
    assert refusal.value.kind == "names"


def test_rename_in_place_writes_no_data():
    x = engine.zeros(2, 3)
    other_view = x[:]
    assert x.rename_("N", "C") is x
    assert (x.names, other_view.names, x._version) == (("N", "C"), (None, None), 0)
    x.names = ["A", None]
    assert x.names == ("A", None)
    x.names = None
    assert not x.has_names()


def test_gradients_flow_through_dims_given_by_name():
    x = engine.zeros(2, 2, 2, names=("N", "H", "W"), requires_grad=True)
    joined = engine.cat([x, x], "W").transpose("N", "W").select("N", 1)
    joined.diagonal(outdim="D", dim1="H", dim2="W", offset=2).sum().backward()
    assert x.grad.tolist() == [[[0, 0], [0, 0]], [[1, 0], [0, 1]]]


def test_alignment_moves_values_and_gradients():
    x = engine.tensor([[1.0, 2.0, 3.0], [4.0, 5.0, 6.0]], names=("N", "C"), requires_grad=True)
    aligned = x.align_to("C", "K", "N")
    assert aligned.tolist() == [[[1, 4]], [[2, 5]], [[3, 6]]]
    aligned.backward(aligned.detach())
    assert x.grad.tolist() == x.tolist()
