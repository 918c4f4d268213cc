"""A user's scalar function inside a kernel."""

import math

import numba
import numpy as np
import pytest

from opscope.engine.backends import cache, cpu
from opscope.engine.core.errors import OpError
from opscope.engine.scalar.value import Value
from tests.support.pointwise_jobs import job_of, launch_of, run

X = np.linspace(-3, 3, 101, dtype="f4")


def calling(function):
    return lambda x: Value("call", x.dtype, x, payload=function)


def test_a_function_may_branch_loop_and_allocate():
    def shaped(x):
        return math.sqrt(x) if x > 0 else np.arange(4).sum() * x

    wanted = [shaped(x) for x in X]
    np.testing.assert_allclose(run(calling(shaped), [np.empty_like(X)], [X]), wanted, rtol=1e-6)


def test_a_simple_function_is_vectorised_and_never_kept_on_disk(monkeypatch):
    run(lambda x: x, [np.empty_like(X)], [X])
    monkeypatch.setattr(cache, "write", lambda *args: pytest.fail("the kernel was cached"))
    for factor in (2, 3):
        body = calling(times(factor))
        np.testing.assert_array_equal(run(body, [np.empty_like(X)], [X]), X * factor)
    assert "store <" in cpu.code(job_of(body, [X], [X]), "llvm")


def test_a_function_may_be_jitted_already_and_call_recursive_ones():
    jitted = numba.njit(lambda x: factorial(int(abs(x))))
    assert set(run(calling(jitted), [np.empty_like(X)], [X])) == {1, 2, 6}


@numba.njit
def factorial(n):
    return 1 if n < 2 else n * factorial(n - 1)


def times(factor):
    return lambda x: x * factor


@pytest.mark.parametrize(
    ("function", "words"),
    [
        (lambda x: input(x), "numba cannot compile `<lambda>.float32.`: Untyped global name 'input'"),
        (lambda x, y: x, "numba cannot compile"),
        (lambda x: (x, x), "must return one real number"),
        (lambda x: x if x > 0 else None, "must return one real number"),
    ],
)
def test_what_numba_cannot_compile_is_a_short_error(function, words):
    with pytest.raises(OpError, match=words) as caught:
        run(calling(function), [np.empty_like(X)], [X])
    assert "\n" not in str(caught.value)


def test_an_exception_in_the_function_is_reported_once():
    def picky(x):
        if x < 0:
            raise ValueError
        return x

    x = X.copy()
    launch = launch_of(calling(picky), [np.empty_like(x)], [x])
    with pytest.raises(OpError, match="`picky` raised an exception"):
        launch()
    x[:] = 1
    launch()


def test_a_sign_that_the_function_takes_from_a_float64_reaches_a_float16():
    body = calling(lambda x: math.copysign(2.0, x * 0.1))
    np.testing.assert_array_equal(run(body, [np.empty_like(X, "f2")], [X]), np.copysign(2, X))
