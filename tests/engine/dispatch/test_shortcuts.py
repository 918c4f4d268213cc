"""A repeated call takes a shortcut, and must behave exactly as the first one did."""

import math

import pytest

from opscope import engine
from opscope.engine.dispatch.shortcuts import with_shortcuts


def pair(start):
    return engine.arange(start, start + 4.0), engine.full((4,), 10.0)


@pytest.mark.parametrize(
    ("call", "expected"),
    [
        (lambda a, b: a - b, lambda x: x - 10),
        (lambda a, b: engine.rsub(a, b), lambda x: 10 - x),
        (lambda a, b: 1 - a, lambda x: 1 - x),
        (lambda a, b: a.sub_(b), lambda x: x - 10),
        (lambda a, b: engine.mul(a, 3, out=b), lambda x: 3 * x),
        (lambda a, b: engine.add(a, b, alpha=2), lambda x: x + 20),
        (lambda a, b: engine.add(a, b, out=engine.empty(0)), lambda x: x + 10),
    ],
)
def test_a_repeat_reads_the_new_data(call, expected):
    for start in (1, 5, 9):
        assert call(*pair(start)).tolist() == [expected(x) for x in range(start, start + 4)]


def test_a_call_on_one_tensor_twice_teaches_no_wrong_order():
    a, b = engine.ones(7), engine.zeros(7)
    engine.rsub(a, a)
    assert engine.rsub(a, b).tolist() == [-1] * 7


def test_numbers_are_told_apart():
    a = engine.ones(2, dtype=engine.int32)
    assert [(a * number).dtype for number in (1, 1.0, 1)] == [engine.int32, engine.float32, engine.int32]
    assert [math.copysign(1, (a * zero)[0].item()) for zero in (0.0, -0.0)] == [1, -1]


def test_a_repeat_still_counts_versions_copies_on_write_and_records_gradients():
    a, b = pair(0)
    a.add_(b).add_(b)
    clone = a._lazy_clone()
    a.add_(b)
    assert (a._version, a[0].item(), clone[0].item()) == (3, 30, 20)
    assert not (a + b).requires_grad
    assert (a + b.requires_grad_()).requires_grad


def test_a_repeat_still_checks_values_and_flags():
    a = engine.ones(2, dtype=engine.int32)
    a // a.clone()
    with pytest.raises(engine.OpError, match="zero"):
        a // engine.zeros_like(a)
    for _ in range(2):
        x = -engine.ones(2)
        assert engine.relu(x, inplace=True) is x


def test_repeated_reductions_and_products_follow_their_data_and_options():
    for start in (1, 5, 9):
        x = engine.arange(start, start + 4.0).view(2, 2)
        (a, b), (c, d) = x.tolist()
        assert (x.sum(dim=0).tolist(), x.sum(dim=1).tolist()) == ([a + c, b + d], [a + b, c + d])
        assert (x.sum((0,), keepdim=True).shape, x.sum((0,), keepdim=False).shape) == ((1, 2), (2,))
        assert x.sum(dim=engine.tensor(start % 3 % 2)).tolist() == x.sum(start % 3 % 2).tolist()
        assert x.clone().cumsum_(1).tolist() == [[a, a + b], [c, c + d]]
        assert (x @ engine.ones(2)).tolist() == [a + b, c + d]
        assert engine.addmv(x[0], x, engine.ones(2), beta=2).tolist() == [3 * a + b, 2 * b + c + d]


def test_a_repeated_reduction_warns_again():
    for _ in range(3):
        x = engine.ones(2, 2)
        with pytest.warns(engine.OverlapWarning):
            engine.sum(x, 0, out=x[1])
        with pytest.warns(engine.ResizeWarning):
            assert engine.sum(x, 0, out=engine.ones(5)).shape == (2,)


def test_repeats_with_one_tensor_twice_keep_each_argument_in_its_place():
    for start in (1, 5, 9):
        a, b = (x[:3] for x in pair(start))
        assert (a * a)[0].item() == start * start
        assert engine.addcmul(a, a, b)[0].item() == start + start * 10
        assert engine.addcmul(b, a, a)[0].item() == 10 + start * start
        assert engine.addcmul(a, b, a.clone())[0].item() == start + 10 * start
        assert a.add_(a)[0].item() == 2 * start


def test_repeated_copies_and_fills():
    for start in (1, 5, 9):
        a, b = pair(start)
        assert b.copy_(a).tolist() == a.clone().tolist() == a.double().tolist() == a.tolist()
        assert a.view(2, 2).t().contiguous()[0].tolist() == [start, start + 2]
        assert a.flip(0)[0].item() == start + 3 and a.contiguous() is a
        assert b.fill_(2.0).tolist() == [2] * 4 and b.fill_(a[0]).tolist() == [start] * 4
        assert b.zero_().tolist() == [0] * 4 and b._version == 4
        with pytest.warns(UserWarning, match="imaginary"):
            b.copy_(a.to(engine.complex64))


def test_repeated_random_fills_draw_new_numbers():
    x = engine.empty(4)
    assert len({tuple(fill().tolist()) for fill in (x.uniform_, x.normal_) for _ in range(3)}) == 6


def test_repeated_calls_of_several_steps():
    for start in (1, 5, 9):
        a, b = pair(start)
        assert (a * start).var().item() == pytest.approx(start**2 * 5 / 3)
        assert a.logsumexp(0).item() == pytest.approx(start + math.log(sum(map(math.exp, range(4)))))
        assert engine.linear(a, engine.eye(4), b).tolist() == (a + 10).tolist()
        assert b.addmv_(engine.eye(4), a, beta=2).tolist() == (a + 20).tolist()
        assert engine.logsumexp(a.view(2, 2), 0, out=engine.empty(0)).shape == (2,)
        assert engine.outer(a, b)[0, 0].item() == start * (start + 20)


def test_a_tensor_that_stands_for_a_number_is_read_each_time():
    x = engine.arange(4.0).view(2, 2)
    assert [x.sum(engine.tensor(dim)).tolist() for dim in (0, 1, 0)] == [[2, 4], [1, 5], [2, 4]]


def test_an_op_that_looks_at_values_need_not_opt_out():
    def negated_if_first_is_negative(x):
        return -x if x[0].item() < 0 else x * 1

    quick = with_shortcuts(negated_if_first_is_negative)
    assert [quick(engine.full((2,), x))[1].item() for x in (1.0, -2.0, 3.0)] == [1, 2, 3]


def test_a_call_of_plain_launches_is_not_run_again():
    runs = []

    def doubled_plus_one(x):
        runs.append(x)
        return x * 2 + 1

    quick = with_shortcuts(doubled_plus_one)
    assert [quick(engine.full((2,), x))[1].item() for x in (1.0, 2.0, 3.0)] == [3, 5, 7]
    assert len(runs) == 1
