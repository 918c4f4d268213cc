"""The special functions over their whole ranges, which the records' samples do not reach."""

import numpy as np
import pytest
from scipy import special

from opscope import engine

WIDE = np.geomspace(1e-300, 1e300, 401)
NEAR = np.linspace(-30.03, 30.03, 1500)
UNIT = np.concatenate([WIDE[:200], np.linspace(0, 1, 300), 1 - np.geomspace(1e-16, 0.1, 50)])


@pytest.mark.parametrize(
    ("name", "oracle", "points", "atol"),
    [
        ("lgamma", special.gammaln, [*WIDE, *np.linspace(0.01, 12, 1200)], 0),
        ("lgamma", special.gammaln, [*NEAR, -1e-200, -3], 1e-14),
        ("digamma", special.digamma, [*WIDE, *NEAR, -2], 1e-13),
        ("erfinv", special.erfinv, [*UNIT, *-UNIT, 2], 0),
        ("special_ndtri", special.ndtri, [*UNIT, -1, 2], 0),
        ("special_erfcx", special.erfcx, [*WIDE, *NEAR], 0),
        ("special_log_ndtr", special.log_ndtr, [*-WIDE[:300], *NEAR], 0),
        ("i0", special.i0, [*NEAR, 700], 0),
        ("special_i1", special.i1, [*NEAR, -700], 0),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_one_argument(name, oracle, points, atol):
    points = np.array(points)
    ours = getattr(engine, name)(engine.from_numpy(points)).numpy()
    np.testing.assert_allclose(ours, oracle(points), rtol=5e-13, atol=atol)


def test_incomplete_gamma_from_tiny_shapes_to_huge_ones():
    a = np.geomspace(1e-2, 1e12, 57)[:, None]
    x = np.maximum(a + np.sqrt(a) * np.linspace(-4, 4, 17), 0)
    for ours, oracle in ((engine.igamma, special.gammainc), (engine.igammac, special.gammaincc)):
        np.testing.assert_allclose(ours(*map(engine.from_numpy, (a, x))).numpy(), oracle(a, x), rtol=1e-7)


def test_zeta_of_negative_and_large_arguments():
    s, q = np.array([[2.0], [3], [2.5], [30], [1], [0.5]]), np.array([-100.25, -2.5, -1, 1e-3, 1, 20, 1e6])
    ours = engine.special_zeta(*map(engine.from_numpy, (s, q))).numpy()
    np.testing.assert_allclose(ours, special.zeta(s, q), rtol=1e-12, atol=1e-300)


def test_frexp_and_ldexp_are_exact_to_the_ends_of_the_range():
    x = np.array([5e-324, 3e-310, -0.0, 1.7e308, np.inf, -1.5])
    mantissa, exponent = engine.from_numpy(x).frexp()
    assert [mantissa.tolist(), exponent.tolist()] == [part.tolist() for part in np.frexp(x)]
    assert mantissa.ldexp(exponent).tolist() == x.tolist()
