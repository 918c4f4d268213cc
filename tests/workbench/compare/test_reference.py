import numpy as np
import pytest

from opscope import engine
from opscope.engine.dispatch import launch
from opscope.engine.dispatch.binding import bind
from opscope.engine.dispatch.op import Like, Sample
from opscope.engine.dispatch.registry import OPS
from opscope.workbench.accuracy.evaluation import evaluate
from opscope.workbench.accuracy.floats import mismatches
from opscope.workbench.accuracy.model import allowed_error, reduction_length
from opscope.workbench.compare.reference import reference_mode
from tests.support import samples


def evaluation(name, *args, **kwargs):
    return evaluate(OPS[name], bind(OPS[name], args, kwargs)[1])


def test_rounds_once_and_keeps_the_engines_layout_and_names(monkeypatch):
    x = engine.full((2, 3), 1 + 2.0**-12, names=("N", "C")).t()
    monkeypatch.setattr(launch, "prepared_launch", lambda *job: pytest.fail("a kernel ran"))
    with reference_mode():
        result = engine.addcdiv(-x, x, 1 / x)
    assert (result.stride(), result.names) == ((1, 3), ("C", "N"))
    exact = (1 + 2.0**-12) * (1 / float(np.float32(1 / (1 + 2.0**-12))) - 1)
    assert result.tolist() == [[np.float32(exact)] * 2] * 3


def test_writes_through_views_and_moves_the_version():
    base = engine.zeros(4)
    with reference_mode():
        base[::2].add_(1)
        assert base.contiguous() is base
    assert (base.tolist(), base._version) == ([1, 0, 1, 0], 1)


def test_operands_are_rounded_to_the_common_dtype_first():
    with reference_mode():
        assert (engine.tensor([0.1], dtype=engine.float16) == 0.1).item()
        assert (engine.tensor([2**24 + 1]) - engine.tensor([2.0**24])).item() == 0


def test_refuses_what_the_engine_refuses():
    with reference_mode():
        with pytest.raises(engine.OpError, match="division by zero"):
            engine.tensor([1]) // engine.tensor([0])
        with pytest.raises(engine.OpError) as refusal:
            engine.ones(2) + engine.ones(3)
    assert refusal.value.kind == "shape"


def test_evaluating_writes_nothing():
    out = engine.empty(0)
    assert evaluate(OPS["neg"], {"input": engine.ones(2)}, out).expected()[0].tolist() == [-1, -1]
    assert out.shape == (0,)


def test_tolerance_is_tight_unless_terms_cancel():
    big = engine.tensor([1e6])
    assert allowed_error(evaluation("neg", big))[0] == 0
    assert allowed_error(evaluation("exp", engine.zeros(1)))[0] == 2 * 2.0**-23
    assert 0.05 < allowed_error(evaluation("addcmul", -big, big, engine.ones(1)))[0] < 1


def test_a_long_sum_may_be_sequential_but_not_lossy():
    values = np.random.default_rng(0).uniform(0, 1, 20_000).astype(np.float32)
    total = evaluation("sum", engine.from_numpy(values))
    (expected,), (allowed,) = total.expected(), allowed_error(total)
    assert reduction_length(total) == len(values)
    assert not mismatches(np.cumsum(values)[-1], expected, allowed)
    assert mismatches(np.cumsum(values.astype(np.float16))[-1], expected, allowed)
    assert mismatches(expected - values.max(), expected, allowed)


def test_samples_are_seeded_and_within_their_bounds():
    sample = Sample([Like("m 2", None, -3, -1)], mask=Like("m", engine.bool), dim=0)

    def drawn():
        random = np.random.default_rng(1)
        return samples.map_likes(sample, lambda like: samples.draw(like, engine.int8, {"m": 50}, random))

    ([first],), kwargs = drawn()
    assert (first.shape, set(first.flat)) == ((50, 2), {-3, -2, -1})
    assert (kwargs["mask"].dtype, kwargs["dim"]) == (bool, 0)
    np.testing.assert_array_equal(first, drawn()[0][0][0])
    assert samples.letters_of(sample) == ["m"]
