"""Every primitive at every dtype, against NumPy. One kernel with many outputs serves each dtype."""

import math
import operator
import platform

import numpy as np
import pytest

from opscope.engine.core import dtypes
from opscope.engine.scalar import maths
from opscope.engine.scalar.expression import MATHS
from opscope.engine.scalar.value import Value, constant, where
from tests.support.pointwise_jobs import output_of, run, start_python

INTEGERS = [*dtypes.INTEGERS, dtypes.uint16, dtypes.uint32, dtypes.uint64]
COMPARISONS = [operator.eq, operator.ne, operator.lt, operator.le]
SPECIAL = [0.0, -0.0, 0.5, -0.5, 1.0, -1.0, 1.5, 2.5, -3.75, 1e-40, 1e30, np.inf, -np.inf, np.nan]

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


def pairs(values, dtype):
    return [grid.ravel() for grid in np.meshgrid(*[np.array(values, dtype.numpy)] * 2)]


def unary_rule(name):
    return lambda a, b: getattr(maths, name)(a), lambda a, b: getattr(np, name)(a)


def check(rules, inputs, **tolerance):
    """Each rule is a body and its NumPy reference, or one function that serves as both."""
    rules = [rule if isinstance(rule, tuple) else (rule, rule) for rule in rules]
    expected = [reference(*inputs) for _, reference in rules]
    outputs = [np.empty_like(array) for array in expected]
    run(lambda *values: [body(*values) for body, _ in rules], outputs, inputs)
    for number, (got, wanted) in enumerate(zip(outputs, expected, strict=True)):
        if tolerance:
            np.testing.assert_allclose(got, wanted, **tolerance, err_msg=f"rule {number}")
        else:
            assert list(map(repr, got.tolist())) == list(map(repr, wanted.tolist())), f"rule {number}"


@pytest.mark.parametrize("dtype", INTEGERS, ids=str)
def test_integers_wrap_at_their_own_width(dtype):
    low, high = dtype.bounds
    count = 8 * dtype.itemsize - 1
    rules = [
        *(operator.add, operator.sub, operator.mul, operator.and_, operator.or_, operator.xor, *COMPARISONS),
        lambda a, b: -a,
        lambda a, b: ~a,
        lambda a, b: a << (b & count),
        lambda a, b: a >> (b & count),
        lambda a, b: a + 1 < a,  # LLVM folds this to false unless it knows that the sum may wrap
        lambda a, b: a ^ high,
        (maths.maximum, np.maximum),
        (lambda a, b: maths.integer_divmod(a, b)[1], np.fmod),
        (lambda a, b: maths.integer_divmod(a, b)[0], lambda a, b: (a - np.fmod(a, b)) // b),
    ]
    check(rules, pairs([low, low + 1, -1 if low else 2, 0, 1, 3, 7, 100, high - 1, high], dtype))


def test_bools_are_logical_and_any_byte_but_zero_is_true():
    rules = [operator.and_, operator.or_, operator.xor, *COMPARISONS, lambda a, b: ~a]
    check(
        [*rules, (lambda a, b: where(a, b, True), lambda a, b: np.where(a, b, True))],
        pairs([0, 1], dtypes.bool_),
    )
    untidy = np.array([0, 1, 2, 255], np.uint8).view(bool)
    assert run(lambda a: a, [np.empty(4, np.int32)], [untidy]).tolist() == [0, 1, 1, 1]


@pytest.mark.parametrize("dtype", [dtypes.float32, dtypes.float64], ids=str)
def test_exact_float_operations_keep_signed_zeros_and_nan(dtype):
    rules = [operator.add, operator.sub, operator.mul, operator.truediv, *COMPARISONS]
    rules += [lambda a, b: -a, lambda a, b: abs(a), lambda a, b: a * 0.1 + b, lambda a, b: a * -0.0]
    rules += [lambda a, b: a + math.inf, lambda a, b: a + math.nan, (maths.copysign, np.copysign)]
    rules += map(unary_rule, ("floor", "ceil", "trunc", "rint", "sqrt"))
    check([*rules, (maths.fmod, np.fmod)], pairs(SPECIAL, dtype))


@pytest.mark.parametrize(("dtype", "rtol"), [(dtypes.float32, 5e-7), (dtypes.float64, 1e-15)], ids=str)
def test_maths_functions(dtype, rtol):
    def rule(name):
        arity = 2 if name in ("copysign", "fmod", "hypot", "pow", "atan2") else 1
        function = getattr(np, name, None) or np.vectorize(getattr(math, name))
        return (
            lambda *args: Value(name, dtype, *args[:arity]),
            lambda *args: function(*(x.astype(float) for x in args[:arity])).astype(dtype.numpy),
        )

    check([rule(name) for name in sorted(MATHS)], pairs(SPECIAL, dtype), rtol=rtol, atol=1e-44)


@pytest.mark.parametrize("source", dtypes.ALL, ids=str)
def test_casts(source):
    values = np.array([0, 1, 2.75, 100.5, 127] * 8).astype(source.numpy)
    outputs = [np.empty(len(values), target.numpy) for target in dtypes.ALL]
    for got in run(lambda x: [x] * len(outputs), outputs, [values]):
        assert got.tolist() == values.astype(complex).real.astype(got.dtype).tolist(), got.dtype


def test_scalars_and_constants_keep_all_their_bits():
    outputs = [np.empty(3, kind) for kind in ("i8", "f8", "u8", "u1")]
    fixed = [constant(2**64 - 1, dtypes.uint64), constant(-1, dtypes.uint8)]
    run(lambda n, x: [n, x, *fixed], outputs, [], (-(2**63) + 1, 0.1))
    assert [output[2] for output in outputs] == [-(2**63) + 1, 0.1, 2**64 - 1, 255]


HALF_CONVERSIONS = """
    import ml_dtypes
    np.seterr(all="ignore")
    for half in (np.float16, ml_dtypes.bfloat16):
        every = np.arange(1 << 16).astype(np.uint16).view(half)
        wide = every.astype(np.float32)
        ties = (wide[:-1] / 2 + wide[1:] / 2).view(np.int32)
        edges = np.float32([65519.996, 65520, 1e5, 3.4e38, 1e-45])
        near = np.concatenate([wide, edges, *((ties + step).view(np.float32) for step in (-1, 0, 1))])
        for values, target in ((every, np.float32), (near, half)):
            got, wanted = run(lambda x: x, [np.empty(len(values), target)], [values]), values.astype(target)
            bits = f"u{got.itemsize}"
            assert np.all((got.view(bits) == wanted.view(bits)) | (np.isnan(got) & np.isnan(wanted))), target
    print(cpu.diagnose()["float16 conversion"])
"""


def test_half_conversions_round_to_nearest_even():
    assert output_of(start_python(HALF_CONVERSIONS)).startswith("in ")


def test_half_conversions_on_a_processor_without_f16c():
    how = output_of(start_python(HALF_CONVERSIONS, NUMBA_CPU_NAME="generic"))
    assert how == ("in software (no F16C)" if "x86" in platform.machine() else "in hardware")


@pytest.mark.parametrize("dtype", ["i1", "u1", "i2", "i4", "i8"])
def test_integer_division_is_exact_beside_every_multiple(dtype):
    limits, generator = np.iinfo(dtype), np.random.default_rng(0)
    divisors, quotients = (
        generator.integers(limits.min, limits.max, 20_000, dtype)
        >> generator.integers(0, limits.bits, 20_000, dtype)
        for _ in range(2)
    )
    ends = np.array([limits.min, limits.min + 1, limits.max - 1, limits.max, 1, 2, 3], dtype)
    a = np.concatenate([quotients * divisors + generator.integers(0, 3, 20_000, dtype) - 1, ends.repeat(7)])
    b = np.concatenate([np.where(divisors == 0, 1, divisors), np.tile(ends, 7)])
    a, b = a[b != 0], b[b != 0]
    quotient, rest = run(
        lambda a, b: list(maths.integer_divmod(a, b)), [np.empty_like(a), np.empty_like(a)], [a, b]
    )
    assert np.array_equal(rest, np.fmod(a, b)) and np.array_equal(quotient * b + rest, a)
