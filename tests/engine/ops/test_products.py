"""What products promise beyond agreeing with PyTorch: the beta=0 rule, steps, names and overlap."""

import math

import numpy as np
import pytest

from opscope import engine
from opscope.engine.dispatch.trace import tracing

SHAPES = {
    "addmm": lambda k: ((2, 3), (2, k), (k, 3)),
    "addmv": lambda k: ((2,), (2, k), (k,)),
    "baddbmm": lambda k: ((4, 2, 3), (4, 2, k), (4, k, 3)),
    "addbmm": lambda k: ((2, 3), (1, 2, k), (1, k, 3)),
}


def steps_of(function):
    with engine.plan_only(), tracing() as trace:
        function()
    return trace.calls[-1].steps


def refusal(function):
    with pytest.raises(engine.OpError) as caught, engine.plan_only():
        function()
    return caught.value.kind


def values_in(tensor):
    return set(tensor.flatten().tolist())


@pytest.mark.parametrize("k", [0, 5])
@pytest.mark.parametrize("dtype", [engine.float32, engine.float16, engine.complex64, engine.int32], ids=str)
@pytest.mark.parametrize("name", SHAPES)
def test_with_beta_0_neither_self_nor_a_stale_out_reaches_the_result(name, dtype, k):
    shape, *factor_shapes = SHAPES[name](k)
    factors = [engine.ones(factor, dtype=dtype) for factor in factor_shapes]
    poison, stale = (engine.full(shape, math.nan if dtype.is_inexact else 99, dtype=dtype) for _ in range(2))
    function = getattr(engine, name)
    assert values_in(function(poison, *factors, beta=0, alpha=2)) == {2 * k}
    assert values_in(function(poison, *factors, beta=0, alpha=2, out=stale)) == {2 * k}
    assert values_in(getattr(poison, f"{name}_")(*factors, beta=0.0, alpha=2)) == {2 * k}


def test_addr_with_beta_0_does_not_read_self():
    poison, ones = engine.full((2, 2), math.nan), engine.ones(2)
    assert values_in(engine.addr(poison, ones, ones, beta=0)) == {1}
    assert engine.addr(poison, ones, ones, beta=2).isnan().all()


@pytest.mark.parametrize("name", SHAPES)
def test_an_empty_inner_dim_gives_beta_times_the_broadcast_self(name):
    shape, *factor_shapes = SHAPES[name](0)
    result = getattr(engine, name)(
        engine.full((1,), 3.0), *map(engine.ones, factor_shapes), beta=2, alpha=math.nan
    )
    assert (result.shape, values_in(result)) == (shape, {6})


def test_the_trace_shows_the_copy_or_why_it_is_skipped():
    def addmm(beta):
        return steps_of(
            lambda: engine.addmm(engine.empty(3), engine.empty(2, 4), engine.empty(4, 3), beta=beta)
        )

    assert [(step.title, step.skipped) for step in addmm(2)] == [
        ("size the result", False), ("copy", False), ("addmm", False),
    ]  # fmt: skip
    _, copy, product = addmm(0)
    assert copy.skipped and "beta is 0" in copy.detail
    assert product.is_main and not product.job.reads_out


def test_strides_are_passed_on_without_a_copy():
    (step,) = steps_of(lambda: engine.empty(5, 3, 4).mT @ engine.empty(3, 12)[:, ::2])
    assert (step.job.batch, step.job.a_strides, step.job.b_strides) == (5, (12, 1, 4), (0, 12, 2))


def test_a_batch_that_shares_one_matrix_becomes_one_tall_product():
    (step,) = steps_of(lambda: engine.linear(engine.empty(5, 7, 3), engine.empty(2, 3)))
    assert (step.job.batch, step.job.m, step.job.n, step.job.k) == (1, 35, 2, 3)


def test_batch_dims_that_no_one_stride_walks():
    a = np.arange(48, dtype=np.float32).reshape(2, 3, 2, 4).transpose(1, 0, 2, 3)
    b = np.arange(40, dtype=np.float32).reshape(2, 4, 5)
    out = engine.full((2, 3, 2, 5), math.nan).transpose(0, 1)
    engine.matmul(engine.from_numpy(a), engine.from_numpy(b), out=out)
    np.testing.assert_array_equal(out.numpy(), a @ b)


def test_an_out_that_is_a_factor_warns_and_the_factor_is_read_first():
    data = np.arange(9, dtype=np.float32).reshape(3, 3)
    for _ in range(2):  # the second call finds its plan in the cache
        x = engine.from_numpy(data.copy())
        with pytest.warns(engine.OverlapWarning):
            x.addmm_(x, x.t(), beta=2)
        np.testing.assert_array_equal(x.numpy(), 2 * data + data @ data.T)


def test_an_out_that_overlaps_self_reads_it_first():
    x = engine.arange(4.0)
    with pytest.warns(engine.OverlapWarning):
        engine.addmv(x[:-1], engine.ones(3, 2), engine.ones(2), out=x[1:])
    assert x.tolist() == [0, 2, 3, 4]


def test_rejections():
    def square(**options):
        return engine.empty(2, 2, **options)

    assert refusal(lambda: square() @ square(device="cuda")) == "device"
    assert (
        refusal(lambda: engine.addmm(engine.empty(()), square(device="cuda"), square(device="cuda")))
        == "device"
    )
    assert refusal(lambda: engine.addmm(square(dtype=engine.float64), square(), square(), beta=0)) == "dtype"
    assert refusal(lambda: engine.addmm(engine.empty(3), square(), square(), beta=0)) == "shape"
    assert refusal(lambda: engine.empty(1).addbmm_(square()[None], square()[None])) == "shape"
    assert refusal(lambda: square(dtype=engine.bool) @ square(dtype=engine.bool)) == "dtype"
    assert refusal(lambda: engine.addmm(square(), square(), square(), alpha=1j)) == "argument"
    assert refusal(lambda: engine.mm(square(), square(), out=engine.empty(2).expand(2, 2))) == "overlap"


def test_names_of_batches_rows_and_columns_survive():
    with engine.plan_only():
        x, w = engine.empty(2, 3, 4, names=("N", "L", "C")), engine.empty(5, 4, names=("H", "K"))
        assert (
            (x @ w.t()).names == engine.linear(x, w, engine.empty(5, names=("H",))).names == ("N", "L", "H")
        )
        assert (x @ engine.empty(4)).names == ("N", "L")
        assert engine.outer(x[0, 0], w[:, 0]).names == ("C", "H")
    assert refusal(lambda: w @ w.t()) == "names"
    assert refusal(lambda: engine.linear(x, w, engine.empty(5, names=("W",)))) == "names"
    assert refusal(lambda: x @ engine.empty(2, 4, 5, names=("B", None, None))) == "names"
