import numpy as np
import pytest
from scipy import special

from benchmarks import ulp_sweep
from benchmarks.ulp_sweep import CASES, Case, ulp_errors, worst_errors
from opscope.engine.backends import cpu
from opscope.engine.backends.cpu.vector_maths import KERNELS, expand
from opscope.engine.backends.jobs import PointwiseJob
from opscope.engine.core import dtypes
from opscope.engine.scalar.expression import argument, flatten
from opscope.engine.scalar.value import Value
from tests.support.array_jobs import launch, nest_of

EVERY = 20_011
PARTS = [Case("erfc", special.erfc), Case("normal_cdf", special.ndtr, bound=3)]
BY_KEY = {(case.name, case.dtype.__name__): case for case in [*CASES, *PARTS]}
kernels = pytest.mark.parametrize(
    "key", [(name, d.name) for d in KERNELS for name in KERNELS[d]], ids="-".join
)


def body_of(case):
    dtype = dtypes.BY_NAME[case.dtype.__name__]
    return flatten(case.name, [Value(case.name, dtype, *(argument(k, dtype) for k in range(case.arity)))])


def without_fma(body):
    def unfused(node, args):
        if node.primitive == "fma":
            a, b, c = (x.to(dtypes.float64) for x in args)
            return (a * b + c).to(node.dtype)
        return None

    return flatten(body.name, expand(body).replay(unfused))


def over_arrays(body):
    def run(*arrays):
        out = np.empty_like(arrays[0])
        launch(PointwiseJob(nest_of([out], arrays), body), out, *arrays)
        return out

    return run


@kernels
def test_within_its_bound_with_and_without_fma(key):
    case = BY_KEY[key]
    if case.dtype is np.float64 and np.finfo(np.longdouble).nmant < 60:
        pytest.skip("the reference needs a long double that is wider than float64")
    functions = [over_arrays(body) for body in (body_of(case), without_fma(body_of(case)))]
    for error, arguments in worst_errors(case, functions, EVERY):
        assert error <= case.bound, arguments


@pytest.mark.parametrize(
    ("name", "low", "high"),
    [("asin", 0.83, 0.85), ("log2", 1.36, 1.42), ("log10", 1.3, 1.34), ("expm1", 0.34, 0.35)],
)
def test_every_float_where_rounding_is_least_kind(name, low, high):
    x = np.arange(*np.float32([low, high]).view(np.int32), dtype=np.int32).view(np.float32)
    case = BY_KEY[name, "float32"]
    for body in (body_of(case), without_fma(body_of(case))):
        assert ulp_errors(over_arrays(body)(x), case.exact(x.astype(float))).max() <= 2


@pytest.mark.parametrize("case", [case for case in CASES if case.bound > 2], ids=lambda case: case.name)
def test_composite_ops(case):
    ((error, arguments),) = worst_errors(case, [ulp_sweep.over_arrays("engine", case.name)], EVERY)
    assert error <= case.bound, arguments


@pytest.mark.parametrize("name", ["sin", "cos", "tan"])
def test_the_floats_nearest_to_multiples_of_half_pi(name):
    hardest = np.array([16367173 * 2.0**72, 10741887 * 2.0**11, 16573937 * 2.0**-16])
    x = np.concatenate([hardest, 2 * hardest, np.arange(1, 90_000) * np.pi / 2]).astype(np.float32)
    case = BY_KEY[name, "float32"]
    assert ulp_errors(over_arrays(body_of(case))(x), case.exact(x.astype(float))).max() <= 2


@pytest.mark.parametrize(
    ("name", "arguments", "results"),
    [
        ("exp2", [np.arange(-149.0, 128)], 2.0 ** np.arange(-149, 128)),
        ("log2", [2.0 ** np.arange(-149, 128)], np.arange(-149, 128)),
        ("log10", [10.0 ** np.arange(11)], np.arange(11)),
        ("pow", [np.arange(-255.0, 256), np.full(511, 3)], np.arange(-255, 256) ** 3),
        ("pow", [np.arange(4000) ** 2, np.full(4000, 0.5)], np.arange(4000)),
        ("hypot", [[3, 5e30], [4, 0]], np.float32([5, 5e30])),
        ("exp", [[0]], [1]),
        ("cos", [[0]], [1]),
        ("cosh", [[0]], [1]),
        ("tanh", [[-20, np.inf]], [-1, 1]),
        ("erf", [[-5, np.inf]], [-1, 1]),
    ],
)
def test_results_that_should_be_exact(name, arguments, results):
    function = over_arrays(body_of(BY_KEY[name, "float32"]))
    np.testing.assert_array_equal(function(*map(np.float32, arguments)), results)


@pytest.mark.parametrize("name", ["exp", "log", "sin", "pow"])
def test_the_loop_is_vectorised_and_calls_no_library(name):
    case = BY_KEY[name, "float32"]
    x = np.empty(4096, np.float32)
    code = cpu.code(PointwiseJob(nest_of([x], [x] * case.arity), body_of(case)), "llvm")
    assert "store <" in code and f"@{name}f" not in code


@pytest.mark.parametrize(
    ("name", "rare"),
    [("sin", 1e30), ("cos", -3e5), ("log", 0), ("log", 1e-42), ("normal_cdf", -9), ("normal_cdf", np.nan)],
)
def test_a_rare_value_changes_no_other_lane(name, rare):
    function, x = over_arrays(body_of(BY_KEY[name, "float32"])), np.linspace(0.1, 5, 9001, dtype=np.float32)
    expected = function(x)
    x[::37], expected[::37] = rare, function(np.float32([rare]))
    np.testing.assert_array_equal(function(x), expected)


def test_the_measure_of_error():
    result = np.float32([1 + 2**-23, 0.0, np.nan, 1, np.inf, 2**-149])
    exact = np.array([1, -0.0, np.nan, np.nan, 1e300, 0])
    assert ulp_errors(result, exact).tolist() == [1, np.inf, 0, np.inf, 0, 1]
