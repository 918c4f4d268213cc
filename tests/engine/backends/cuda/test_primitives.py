"""Every primitive gives the same bits simulated, compiled to PTX and on the CPU, special values included."""

from itertools import product

import numpy as np
import pytest

from opscope.engine.core import dtypes
from opscope.engine.core.device import CUDA, CUDA_SIM
from opscope.engine.scalar import maths
from opscope.engine.scalar.expression import MATHS
from opscope.engine.scalar.value import Value, where
from tests.support import cuda_cases as cases
from tests.support.array_jobs import launch

FLOATS = [0.0, -0.0, 1.0, -2.5, 0.3, 65520.0, 1e-40, 3e38, np.inf, -np.inf, np.nan]
TWO_ARGUMENTS = {"copysign", "fmod", "hypot", "pow", "atan2"}


def integer_results(a, b):
    results = []
    for dtype in (*dtypes.INTEGERS, dtypes.uint32, dtypes.uint64):
        x, y = a.to(dtype), b.to(dtype)
        count = y & (8 * dtype.itemsize - 1)
        mixed = (x + y) * y - (-x ^ ~y | x & 5)
        results += [mixed, x << count, x >> count, *maths.integer_divmod(x, y), where(x < y, x, y)]
        results += [x.to(dtypes.float32).view(dtypes.int32)]
    less, odd = a <= b, (a & 1).to(dtypes.bool_)
    return [value.to(dtypes.int64) for value in (*results, less ^ odd, ~less & odd, less < odd, less == odd)]


def float_results(a, b):
    results = [(a + b) * b - a / b, -abs(a), maths.fma(a, b, a), where(a != b, a, b), maths.sqrt(a)]
    results += [rounding(a) for rounding in (maths.floor, maths.ceil, maths.trunc, maths.rint)]
    results += [(a * b).to(dtype).to(a.dtype) for dtype in (*dtypes.FLOATS, dtypes.bool_)]
    small = where(abs(a) < 1e5, a, 0)
    return results + [small.to(dtype).to(a.dtype) for dtype in dtypes.INTEGERS]


def maths_results(a, b):
    return [Value(name, a.dtype, *(a, b)[: 1 + (name in TWO_ARGUMENTS)]) for name in sorted(MATHS)]


def as_on_the_cpu(body, numbers, dtype, tolerance=0):
    with np.errstate(all="ignore"):
        a, b = np.array(list(product(numbers, repeat=2)), dtype).T
    count = len(body(*[Value("input", dtypes.BY_NAME[dtype])] * 2))
    outputs = [np.zeros(len(a), dtype) for _ in range(count)]
    case = cases.pointwise(
        body, outputs, [a, b], [np.zeros_like(out) for out in outputs], None, (), tolerance
    )
    launch(case.job, *case.expected, a, b)
    return case


@pytest.mark.parametrize("device", [CUDA_SIM, CUDA])
@pytest.mark.parametrize(
    "arguments",
    [
        (integer_results, [0, 1, -1, 7, -128, 2**31 - 1, -(2**31), 2**63 - 1, -(2**63)], "int64"),
        (float_results, FLOATS, "float32"),
        (float_results, FLOATS, "float64"),
        (maths_results, FLOATS, "float32", 1e-6),
    ],
    ids=["integers", "float32", "float64", "maths"],
)
def test_primitives(arguments, device, request):
    if device is CUDA:
        request.getfixturevalue("fake_gpu")
    as_on_the_cpu(*arguments).check(device)
