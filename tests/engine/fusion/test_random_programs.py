"""Any mix of views, writes, casts and reductions leaves the same tensors, fused or not."""

from unittest.mock import patch

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from opscope import engine
from opscope.engine.fusion import inlining

SHAPES = [(8, 16), (8, 16), (16,), (8, 1), (2, 4, 16), (16, 16), ()]
STEPS = [
    *("a + b", "a - b", "a * b", "maximum(a, b)", "where(a > b, a, b * 2)", "a * 2", "-a", "a.abs() + 1"),
    *("a.sin().mul(4).round()", "a.half()", "a.double()", "a.clone()", "a.contiguous()", "a.int().double()"),
    *("a.sum(-1, keepdim=True)", "a - a.amax(-1, keepdim=True)", "b * a.sum(-1, keepdim=True).sign()"),
    *("a.sum(0)", "a.sum()", "a.amin(-1)", "a.argmax(-1).double()", "a.mean(-1) + 1", "a.sum((0, -1))"),
    *("a.double().softmax(-1).mul(1001).round()", "(a * b).double().log_softmax(0).round()"),
    *("a.transpose(0, -1)", "a.flatten()", "a.reshape(-1, 4)", "a.reshape(8, -1)", "a[1:]", "a[..., ::2]"),
    *("a[0]", "a[..., :8] * a[..., 8:]", "a.expand(2, *a.shape)", "a.unfold(-1, 2, 1) + 1", "a.diagonal()"),
    *("a.add_(b)", "a.mul_(2)", "a.copy_(b)", "a.sub_(a.amax(-1, keepdim=True))", "add(a, 1, out=b)"),
    *("a[:1].zero_()", "a[..., 1::2].add_(1)", "a[1:].copy_(a[:-1] * 2)", "a.add_(b.sum(-1, keepdim=True))"),
    *("a.flip(0)", "a.cumsum(0)", "a.max(0).values", "a + b.sum().item()", "cat([a, b])", "zeros_like(a)"),
    *("a._lazy_clone()", "a.double().view(int64).eq(0).double()"),
]
CODE = {step: compile(step, step, "eval") for step in STEPS}
recent = st.sampled_from([1, 1, 1, 1, 2, 2, 3, 4, 5, 6, 7, 9, 12])
programs = st.lists(
    st.tuples(st.sampled_from(STEPS), recent, recent, st.sampled_from([False, False, False, True])),
    min_size=4,
    max_size=14,
)


def run(program, tensors):
    """Gives what is kept, and the errors. A step's operands are counted back from the latest result."""
    made, kept, errors = list(tensors), [], []
    for step, a, b, is_kept in program:
        try:
            made.append(
                eval(CODE[step], vars(engine), {"a": made[-a % len(made)], "b": made[-b % len(made)]})
            )
        except (engine.OpError, IndexError) as error:
            errors.append(str(error))
        kept += made[-1:] * is_kept
    return [*tensors, *kept, made[-1]], errors


def operands(device, shift=0):
    draw = np.random.default_rng(0).integers
    order = SHAPES[shift:] + SHAPES[:shift]
    return [
        engine.tensor(draw(-3, 4, shape).tolist(), dtype=engine.float64, device=device)
        for shape in order[::-1]
    ]


def assert_same(program, device, shift, calls):
    expected, errors = run(program, operands(device, shift))
    for _ in range(calls):  # later calls take shortcuts
        found, found_errors = engine.compile(run)(program, operands(device, shift))
        assert found_errors == errors
        for layout in (lambda x: (x.meta, x.offset, x._version), lambda x: x._base is None):
            assert list(map(layout, found)) == list(map(layout, expected))
        for ours, theirs in zip(found, expected, strict=True):
            np.testing.assert_allclose(ours.tolist(), theirs.tolist(), rtol=1e-12)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(("device", "examples"), [("cuda-sim", 60), ("cpu", 6)])
def test_fused_programs_leave_the_same_tensors(device, examples):
    @settings(max_examples=examples)
    @given(programs, st.integers(0, 5), st.sampled_from([0, inlining._SMALL]))
    def check(program, shift, small):
        with patch.object(inlining, "_SMALL", small):  # 0 applies the rules for large tensors
            assert_same(program, device, shift, calls=2)

    check()
