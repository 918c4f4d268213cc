"""Each schedule of the sort, and what the generic op test cannot say of the ops on it."""

import numpy as np
import pytest

from opscope import engine
from tests.support.threads import thread_count


def with_ties(shape, dtype):
    values = (np.random.default_rng(0).normal(size=shape) * 40).round().astype(dtype)
    if values.dtype.kind == "f":
        values.flat[::7], values.flat[::11], values.flat[::13], values.flat[5] = np.nan, -0.0, 0.0, -np.inf
    else:
        values.flat[:2] = np.iinfo(dtype).min, np.iinfo(dtype).max
    return values


@pytest.mark.parametrize("dtype", ["float32", "float64", "int64"])
@pytest.mark.parametrize(
    ("device", "shape"),
    [("cpu", (3, 127)), ("cpu", (3, 129)), ("cpu", (5000,)), ("cpu", (70001,)), ("cuda-sim", (2, 75))],
)
def test_every_schedule_is_stable(device, shape, dtype):
    x = engine.from_numpy(values := with_ties(shape, dtype)).to(device)
    ascending = np.argsort(values, kind="stable")
    descending = shape[-1] - 1 - np.argsort(values[..., ::-1], kind="stable")[..., ::-1]
    with thread_count(3):
        assert np.array_equal(x.argsort().tolist(), ascending)
        assert np.array_equal(x.sort(descending=True).indices.tolist(), descending)
        for k in (1, 9, 65):
            assert np.array_equal(x.topk(k).indices.tolist(), descending[..., :k])
            assert np.array_equal(x.topk(k, largest=False).indices.tolist(), ascending[..., :k])


def test_sorting_into_the_input_itself():
    x = engine.tensor([3.0, 1.0, 2.0])
    engine.sort(x, out=(x, engine.empty(0, dtype=engine.int64)))
    assert x.tolist() == [1, 2, 3]


@pytest.mark.parametrize("count", [1, 2])
@pytest.mark.parametrize("replacement", [False, True])
def test_multinomial_draws_in_proportion(count, replacement):
    engine.manual_seed(0)
    draws = engine.tensor([0.0, 1.0, 0.0, 3.0, 0.0]).expand(4000, 5).multinomial(count, replacement)
    np.testing.assert_allclose(draws[:, 0].bincount(minlength=5).tolist(), [0, 1000, 0, 3000, 0], rtol=0.1)
    assert bool((draws[:, :1] == draws[:, 1:]).any()) == (replacement and count > 1)


@pytest.mark.parametrize("weights", [[1.0, -1.0], [1.0, np.nan], [0.0, 0.0]])
def test_multinomial_refuses_what_are_no_weights(weights):
    with pytest.raises(engine.OpError, match=r"weight|all zeros"):
        engine.tensor(weights).multinomial(1)


def test_randperm_gives_each_integer_once_and_follows_the_seed():
    def draw(device):
        engine.manual_seed(1)
        return engine.randperm(50, device=device).tolist()

    assert sorted(draw("cpu")) == list(range(50)) != draw("cpu") == draw("cuda-sim")


def test_the_gradient_of_cumprod_passes_zeros():
    x = engine.tensor([2.0, 3.0, 0.0, 5.0, 0.0, 7.0], requires_grad=True)
    x.cumprod(0).sum().backward()
    assert x.grad.tolist() == [4, 2, 36, 0, 0, 0]
