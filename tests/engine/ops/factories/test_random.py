from math import cos, log, pi, sin, sqrt
from statistics import NormalDist

import numpy as np
import pytest

from opscope import engine

COUNT = 200_003  # enough for threads, with a tail


@pytest.fixture(autouse=True)
def seeded():
    engine.manual_seed(0)


def philox(position, stream, seed):
    """Philox4x32-10 on Python integers."""
    counter, key = [position % 2**32, position >> 32, stream, 0], [seed % 2**32, seed >> 32]
    for _ in range(10):
        high0, low0 = divmod(0xD2511F53 * counter[0], 2**32)
        high1, low1 = divmod(0xCD9E8D57 * counter[2], 2**32)
        counter = [high1 ^ counter[1] ^ key[0], low1, high0 ^ counter[3] ^ key[1], low0]
        key = [(key[0] + 0x9E3779B9) % 2**32, (key[1] + 0xBB67AE85) % 2**32]
    return counter


def test_the_published_vector_for_a_zero_key_and_counter():
    published = [0x6627E8D5, 0xE169C58D, 0xBC57AC4C, 0x9B00DBD8]
    assert philox(0, 0, 0) == published
    # With a span of 2**64 - 1, an integer is its 64 random bits less one.
    drawn = engine.randint(-(2**63), 2**63 - 1, (2,)).tolist()
    assert [word for value in drawn for word in divmod(value + 2**63 + 1, 2**32)] == published


@pytest.mark.parametrize("count", [1, 3, 4, 6, 403])
def test_each_counter_fills_one_place_in_each_quarter(count):
    seed = 2**64 - 12345
    engine.manual_seed(seed)
    engine.rand(5)
    blocks = [philox(position, 1, seed) for position in range(count // 4 + 1)]
    words = [block[part] for part in range(4) for block in blocks[:-1]] + blocks[-1][: count % 4]
    assert engine.rand(count).tolist() == [(word >> 8) / 2**24 for word in words]


@pytest.mark.parametrize(("dtype", "tolerance"), [(engine.float32, 2e-6), (engine.float64, 4e-15)])
def test_normal_values_are_the_box_muller_transform_of_the_uniform_ones(dtype, tolerance):
    firsts, seconds = engine.rand(4000, dtype=dtype).chunk(16 // dtype.itemsize)[:2]
    engine.manual_seed(0)
    xs, ys = engine.randn(4000, dtype=dtype).chunk(16 // dtype.itemsize)[:2]
    for first, second, x, y in zip(*(part.tolist() for part in (firsts, seconds, xs, ys)), strict=True):
        radius, angle = sqrt(-2 * log(1 - first)), 2 * pi * (second - 0.25)
        assert (x, y) == pytest.approx((radius * cos(angle), radius * sin(angle)), abs=tolerance, rel=0)


def test_threads_device_and_layout_do_not_change_the_values():
    def drawn(make):
        engine.manual_seed(7)
        return make().cpu().numpy()

    threads, expected = engine.get_num_threads(), drawn(lambda: engine.randn(COUNT))
    try:
        engine.set_num_threads(1)
        np.testing.assert_array_equal(drawn(lambda: engine.randn(COUNT)), expected)
    finally:
        engine.set_num_threads(threads)
    small = drawn(lambda: engine.rand(5, 7))
    np.testing.assert_array_equal(drawn(lambda: engine.rand(5, 7, device="cuda-sim")), small)
    np.testing.assert_array_equal(drawn(lambda: engine.empty(7, 10)[:, ::2].t().uniform_()), small)
    simulated = drawn(lambda: engine.randn(35, device="cuda-sim"))
    np.testing.assert_allclose(simulated, drawn(lambda: engine.randn(35)), atol=1e-6)


def test_planning_draws_nothing():
    with engine.plan_only():
        engine.rand(4)
    first = engine.rand(4).tolist()
    engine.manual_seed(0)
    assert engine.rand(4).tolist() == first != engine.rand(4).tolist()


def largest_gap(values, quantile):
    """Kolmogorov's statistic at 99 points, scaled so that it exceeds 2 about once in 1,500 draws."""
    shares = np.arange(1, 100) / 100
    below = np.searchsorted(np.sort(values), [quantile(share) for share in shares]) / len(values)
    return np.abs(below - shares).max() * sqrt(len(values))


@pytest.mark.parametrize("dtype", [engine.float32, engine.float64])
def test_distributions(dtype):
    x = engine.empty(COUNT, dtype=dtype)
    assert largest_gap(x.uniform_(-3, 5).numpy(), lambda share: 8 * share - 3) < 2
    assert largest_gap(x.normal_(1, 2).numpy(), NormalDist(1, 2).inv_cdf) < 2
    correlations = np.corrcoef(x.numpy()[: COUNT // 4 * 4].reshape(4, -1)) - np.eye(4)
    assert np.abs(correlations).max() < 4 / sqrt(COUNT / 4)


def test_complex_values_have_variance_one():
    values = engine.randn(COUNT, dtype=engine.complex64).numpy()
    assert (values.real.var(), values.imag.var()) == pytest.approx((0.5, 0.5), abs=0.01)


@pytest.mark.parametrize("dtype", [engine.float16, engine.bfloat16])
def test_half_types_never_round_up_to_one(dtype):
    values = engine.rand(COUNT, dtype=dtype).numpy().astype(np.float64)
    assert values.min() >= 0 and 0.99 < values.max() < 1
    assert values.mean() == pytest.approx(0.5, abs=0.005)


def test_integers_cover_their_range_evenly():
    values, counts = np.unique(engine.randint(-3, 4, (COUNT,)).numpy(), return_counts=True)
    assert values.tolist() == list(range(-3, 4))
    assert np.abs(counts - COUNT / 7).max() < 4 * sqrt(COUNT / 7)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: engine.rand(2, dtype=engine.int32), "randint"),
        (lambda: engine.randn_like(engine.empty(2, dtype=engine.bool)), "randint"),
        (lambda: engine.randint(3, 3, (2,)), "low < high"),
        (lambda: engine.randint(257, (2,), dtype=engine.uint8), "cannot hold"),
        (lambda: engine.empty(2).uniform_(2, 1), "from <= to"),
        (lambda: engine.empty(2).uniform_(-3e38, 3e38), "the width"),
        (lambda: engine.empty(2).normal_(0, -1), "std"),
        (lambda: engine.empty(1).expand(2).normal_(), "stride 0"),
        (lambda: engine.manual_seed(2**64), "64 bits"),
        (lambda: engine.manual_seed("1"), "integer"),
    ],
)
def test_refusals(call, message):
    with pytest.raises(engine.OpError, match=message):
        call()
