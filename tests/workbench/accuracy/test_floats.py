import numpy as np
import pytest

from opscope import engine
from opscope.workbench.accuracy.floats import distance, mismatches, ulp

nan, inf = np.nan, np.inf


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
def test_ulp_is_numpys_spacing(dtype):
    values = np.array([0, 1e-7, 0.75, 1, 1000], dtype)
    np.testing.assert_array_equal(ulp(values, getattr(engine, dtype.__name__)), np.spacing(values))


def test_special_values_match_only_themselves():
    expected = np.array([nan, inf, inf, 1, nan])
    actual = np.array([nan, inf, 1e308, nan, 1])
    assert mismatches(actual, expected, inf).tolist() == [False, False, True, True, True]


@pytest.mark.parametrize(
    ("actual", "expected", "gap"),
    [
        (complex(nan, 1), complex(5, nan), inf),
        (complex(nan, 1), complex(nan, 3), 2),
        (complex(inf, 1), complex(inf, 1), 0),
        (complex(inf, nan), complex(-inf, nan), inf),
        (3 + 4j, 0j, 5),
    ],
)
def test_complex_numbers_are_compared_by_parts(actual, expected, gap):
    assert distance(actual, expected) == gap
