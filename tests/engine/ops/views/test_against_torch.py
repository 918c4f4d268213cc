"""Generated chains of views and copies give PyTorch's layouts, values and refusals."""

import pytest
from hypothesis import strategies as st

from opscope import engine
from opscope.engine.core.errors import REJECTIONS
from tests.support import view_chains
from tests.support.strategies import share_accepted

torch = pytest.importorskip("torch", reason="PyTorch is the oracle")
pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

STEPS = 7


def described(result, source):
    memory = (
        (lambda x: x.storage) if isinstance(result, engine.Tensor) else lambda x: x.untyped_storage()._cdata
    )
    return {
        "shape": tuple(result.shape),
        "strides": result.stride(),
        "offset": result.storage_offset(),
        "dtype": str(result.dtype).removeprefix("torch."),
        "is a view": memory(result) == memory(source),
        "values": result.tolist(),
    }


def share_of_steps_accepted(data):
    start, accepted = data.draw(view_chains.starts()), 0
    ours, theirs = (eval(start, {"lib": lib}) for lib in (engine, torch))
    for _ in range(STEPS):
        if ours.numel() > 1000:
            break
        text = data.draw(view_chains.steps(ours.shape))
        try:
            expected = eval(text, {"lib": torch, "x": theirs})
        except (RuntimeError, IndexError, ValueError):
            with pytest.raises(engine.OpError, check=lambda error: error.kind in REJECTIONS):
                eval(text, {"lib": engine, "x": ours})
            continue
        actual = eval(text, {"lib": engine, "x": ours})
        assert described(actual, ours) == described(expected, theirs)
        ours, theirs, accepted = actual, expected, accepted + 1
    return accepted / STEPS


def test_chains():
    assert 0.4 < share_accepted(st.data(), share_of_steps_accepted, 300) < 1


@pytest.mark.parametrize("name", ["uint8", "int16", "float32", "float64", "complex64"])
@pytest.mark.parametrize(
    "index", ["[...]", "[:, 1:]", "[:, 2:]", "[:, :3]", "[::2]", "[:, ::2]", "[0, 0]", ".t()"]
)
def test_views_as_another_dtype(name, index):
    text = f"lib.arange(16, dtype=lib.int32).view(4, 4){index}.view(lib.{name})"
    try:
        expected = eval(text, {"lib": torch})
    except RuntimeError:
        with pytest.raises(engine.OpError, match="cannot view"):
            eval(text, {"lib": engine})
    else:
        actual = eval(text, {"lib": engine})
        assert described(actual, actual) == described(expected, expected)


@pytest.mark.parametrize(
    "statement",
    [
        "x[0] = 5",
        "x[:, ::2] = lib.tensor([1, 2])",
        "x[1] = lib.ones(1, 1, 4)",
        "x[..., -1] += 2",
        "x[None, 1:] = lib.tensor(2.5)",
        "x[0, 0] = True",
        "x.t()[1:3] = x[:, 0]",
        "x = x.half(); x[0] = 1e6",
        "x = x[0].expand(2, 4); x.fill_(3)",
        "x.fill_(x[0, 1])",
        "x.t_().unsqueeze_(0).transpose_(0, 2).squeeze_(2)[0] = 7",
        "x = x.cfloat(); x.imag[1] = 4; x.real.zero_()",
    ],
)
def test_assignment(statement):
    results = []
    for lib in (engine, torch):
        scope = {"lib": lib, "x": lib.arange(12.0).view(3, 4)}
        exec(statement, scope)
        results.append(scope["x"].tolist())
    assert results[0] == results[1]
