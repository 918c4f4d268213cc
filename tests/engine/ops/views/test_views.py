"""The views' own guarantees, which need no PyTorch to check."""

from contextlib import suppress

import numpy as np
import pytest
from hypothesis import strategies as st

from opscope import engine
from opscope.engine.core.tensor import Tensor
from opscope.engine.dispatch.trace import tracing
from tests.support import view_chains
from tests.support.strategies import one_in, share_accepted

EXTREMES = [-(2**63), -(2**62), -(2**31), -7, -1, 0, 1, 2, 3, 2**31, 2**62, 2**63 - 1, 2**64]
CALLS = [
    "x.as_strided(({}, {}), ({}, {}), {})", "x.as_strided(({},), ({},))", "x.narrow({}, {}, {})",
    "x[{}:{}:{}]", "x[..., {}]", "x.select({}, {})", "x.diagonal({})", "x.unfold({}, {}, {})",
    "x.expand({}, {}, *x.shape)", "x.view({}, {})", "x.reshape({}, -1)", "x.unflatten(0, ({}, {}))",
    "x.split({})[-1]", "x.chunk({})[-1]", "x.view(lib.uint8)", "x.view(lib.complex128)", "x.imag",
]  # fmt: skip


def inside_storage(x):
    last = x.storage_offset() + sum((n - 1) * stride for n, stride in zip(x.shape, x.stride(), strict=True))
    fits = 0 in x.shape or (last + 1) * x.element_size() <= x.storage.nbytes
    return fits and min(x.storage_offset(), *x.stride(), *x.shape, 0) >= 0


@st.composite
def wild_steps(draw):
    call, numbers = draw(st.sampled_from(CALLS)), draw(st.sampled_from([range(4), EXTREMES]))
    return call.format(*(draw(st.sampled_from(numbers)) for _ in range(call.count("{}"))))


@pytest.mark.filterwarnings("ignore:converting complex")
def test_no_view_reaches_outside_its_storage():
    def share_of_views_made(data):
        x, made = eval(data.draw(view_chains.starts()), {"lib": engine}), 0
        for _ in range(15):
            is_tame = max((x.numel(), *x.shape)) <= 1000 and data.draw(one_in(3))
            text = data.draw(view_chains.steps(x.shape) if is_tame else wild_steps())
            with suppress(engine.OpError):
                x, made = eval(text, {"lib": engine, "x": x}), made + 1
            assert inside_storage(x)
        return made / 15

    with engine.plan_only():
        assert share_accepted(st.data(), share_of_views_made, 150) > 0.1


def test_a_view_writes_through_to_its_base():
    base = engine.zeros(3, 4)
    base.t()[1:3].unsqueeze(0).diagonal(0, 1, 2).fill_(1)
    assert base.tolist() == [[0, 1, 0, 0], [0, 0, 1, 0], [0, 0, 0, 0]]
    assert base._version == 1


@pytest.mark.parametrize(
    ("index", "message"),
    [
        (1.5, "not float"),
        ("N", "not str"),
        (np.s_[::-1], "flip"),
        (np.s_[:1.5], "integers or None"),
        (np.s_[..., ...], "only one"),
        (np.s_[0, 0, 0], "3 indices"),
        (2, "out of range"),
    ],
)
def test_bad_indices(index, message):
    with pytest.raises(engine.OpError, match=message):
        engine.empty(2, 2)[index]


def test_integers_of_other_types_index():
    x = engine.arange(6).view(2, 3)
    assert x[np.int8(1), engine.tensor(2)].item() == 5
    assert x[0, np.int64(1) : 10**30].tolist() == [1, 2]


def test_iteration_gives_rows_and_is_lazy():
    assert [row.tolist() for row in engine.arange(4).view(2, 2)] == [[0, 1], [2, 3]]
    huge = engine.empty(10**12, device="meta")
    assert isinstance(next(iter(huge)), Tensor)
    with pytest.raises(engine.OpError, match="would make"):
        huge.unbind()
    with pytest.raises(engine.OpError, match="0-dim"):
        iter(engine.empty(()))


def test_reshape_says_whether_it_copied():
    x = engine.ones(2, 3)
    with tracing() as trace:
        x.reshape(6)
        x.t().reshape(6)
    viewed, _, copied = trace.calls
    assert [step.skipped for step in viewed.steps] == [True]
    assert copied.steps[0].title == "must copy" and copied.main_step.plan.shape == (2, 3)


def test_overlapping_windows_add_their_gradients():
    x = engine.zeros(5, requires_grad=True)
    (x.unfold(0, 3, 1).sum() + x[1:].as_strided((2, 2), (1, 1), 0).sum() * 10).backward()
    assert x.grad.tolist() == [1, 22, 13, 2, 1]
