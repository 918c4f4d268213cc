"""Views, factories, list ops and indexed calls, repeated, against the same calls planned afresh."""

import gc
import warnings
import weakref
from concurrent.futures import ThreadPoolExecutor

import pytest

from opscope import engine
from opscope.engine.dispatch import calls, registry
from opscope.engine.dispatch.interceptors import Interceptor, intercepting
from opscope.engine.dispatch.registry import OPS
from opscope.engine.dispatch.shortcuts import with_shortcuts
from opscope.engine.dispatch.trace import tracing
from tests.support import op_cases


def outcome(call, operands):
    """All that a user could see of a call."""
    given = calls.tensors_in(operands)

    def described(x):
        if isinstance(x, tuple):
            return type(x), [*map(described, x)]
        if not isinstance(x, engine.Tensor):
            return x
        base = None if x._base is None else (x._base.meta, x._base.offset)
        kinship = [(x is y, x.storage is y.storage, x._base is y, x._base is y._base) for y in given]
        marks = x._version, x._piece_of, x._flips, x._history is None, x.requires_grad
        return x.meta, x.offset, x.storage.nbytes, base, kinship, marks, repr(x.tolist())

    engine.manual_seed(0)
    with warnings.catch_warnings(record=True) as warned:
        warnings.simplefilter("always")
        try:
            result = described(call(*operands))
        except engine.OpError as error:
            result = error.kind, str(error)
    return result, [*map(described, given)], [str(warning.message) for warning in warned]


def assert_repeats_as_planned(call, *makers):
    """Each maker's operands may teach a shortcut, which is then offered those of every other."""
    for make in makers * 2:
        with intercepting(Interceptor, Interceptor()):
            planned = outcome(call, make())
        assert outcome(call, make()) == planned


def grid(start=0, size=40):
    return engine.arange(float(size))[start : start + 12].view(3, 4)


def made_without_grad():
    with engine.no_grad():
        return grid()


def resized():
    x = engine.arange(12.0).view(3, 4)
    x._base.resize_(60)
    return x


GRIDS = (
    grid,
    lambda: grid(5),
    lambda: grid(0, 12),
    lambda: grid(2).clone(),
    lambda: engine.arange(24.0).view(2, 3, 4).unbind()[1].add_(1),
    lambda: grid(3)._lazy_clone(),
    lambda: grid().clone().requires_grad_(),
    lambda: grid()._neg_view(),
    lambda: grid().rename("N", "C"),
    made_without_grad,
    resized,
)
ROWS = engine.tensor([2, -3])
CALLS = {
    "slice": lambda x: x[1:, None, ::2],
    "itself": lambda x: x.contiguous(),
    "copying reshape": lambda x: x.t().reshape(-1),
    "pieces": lambda x: (x.unbind(1), x.split([1, 0, 2]), x.chunk(2, 1)),
    "fixed start": lambda x: x.as_strided((2, 2), (1, 2), 3),
    "past its end": lambda x: x.as_strided((30,), (1,)),
    "wider dtype": lambda x: x.view(engine.int64),
    "narrower dtype": lambda x: x.view(engine.int16),
    "complex": lambda x: engine.view_as_complex(x.view(3, 2, 2)).imag,
    "lazy clone": lambda x: x._lazy_clone().add_(1),
    "factories": lambda x: (engine.ones_like(x), x.new_tensor([[1, 2.5]]), engine.eye(2), engine.randn(5)),
    "leaf": lambda x: engine.zeros(2, requires_grad=True),
    "joins": lambda x: (engine.cat([x, x[:1], x]), engine.stack([*x, *x], 1)),
    "join in place": lambda x: engine.cat([x[0], x[1]], out=x.view(-1)[4:]),
    "index": lambda x: (x[ROWS], x[[0, 1]], x[x > 6]),
    "assignment": lambda x: (x.__setitem__(0, x[1]), x.__setitem__(ROWS, 7.0)),
    "sort": lambda x: x.sort(descending=True),
}


@pytest.mark.parametrize("mode", [engine.enable_grad, engine.no_grad])
@pytest.mark.parametrize("name", CALLS)
def test_a_repeat_on_any_kind_of_tensor(name, mode):
    assert_repeats_as_planned(mode(CALLS[name]), *(lambda make=make: [make()] for make in GRIDS))


def assert_samples_repeat(op):
    """On other values, at other offsets, and in storages of other sizes."""
    form = op_cases.first_form(op)
    dtype = engine.float32 if engine.float32 in op.dtypes else op.dtypes[0]
    for sample in range(len(op.samples)):
        case = op_cases.Case(op, sample, dtype, form, "expanded")

        def operands(draw, case=case):
            def placed(x):
                if not isinstance(x, op_cases.GuardedArray):
                    return x
                values = x.before.view(x.dtype.numpy)
                padded = engine.from_numpy(values.take(range(-draw, len(values))))
                return padded.as_strided(x.shape, x.strides, op_cases.MARGIN + draw)

            return op_cases.convert(op_cases.operands_of(case, draw), placed)

        assert_repeats_as_planned(
            lambda args, kwargs: op_cases.call_engine(op, form, args, kwargs),
            *(lambda draw=draw: operands(draw) for draw in (0, 1)),
        )


def test_every_view_op():
    for op in OPS.values():
        if op.family == "view":
            assert_samples_repeat(op)


@pytest.mark.parametrize(
    "call",
    [
        lambda a, b: a.add_(b),
        lambda a, b: a.__setitem__(slice(None), b),
        lambda a, b: engine.cat([a, b]),
        lambda a, b: engine.outer(a, b),
        lambda a, b: engine.broadcast_tensors(a, b),
    ],
)
def test_a_repeat_on_tensors_that_share_memory(call):
    def within_one(first, second):
        x = engine.arange(12.0)
        return x[first : first + 5], x[second : second + 5]

    def through_numpy(second):
        array = engine.arange(12.0).numpy()
        return engine.from_numpy(array[:5]), engine.from_numpy(array[second : second + 5])

    assert_repeats_as_planned(
        call,
        lambda: within_one(0, 5),
        lambda: within_one(7, 1),
        lambda: within_one(0, 1),
        lambda: within_one(1, 1),
        lambda: [engine.arange(5.0)] * 2,
        lambda: (engine.arange(5.0), engine.ones(5)),
        lambda: through_numpy(6),
        lambda: through_numpy(2),
    )


@pytest.mark.parametrize(
    "call",
    [
        lambda x, n: x[n],
        lambda x, n: x[0, n:],
        lambda x, n: x.unsqueeze(n),
        lambda x, n: x.view(n, -1),
        lambda x, n: engine.full((2,), n),
        lambda x, n: engine.tensor([n]),
        lambda x, n: x.sum(0, keepdim=n),
    ],
)
def test_equal_arguments_of_other_types(call):
    numbers = (1, True, 1.0, 1 + 0j, (1,), [1], 0, False, 0.0, -0.0, None, float("nan"))
    assert_repeats_as_planned(call, *(lambda n=n: (grid(), n) for n in numbers))


def test_indices_are_checked_each_time():
    for call in (lambda x, i: x[i], lambda x, i: x.index_add_(0, i, engine.ones(2, 4))):
        positions = ([0, 2], [1, 3], [-1, 0], [2, 2])
        assert_repeats_as_planned(call, *(lambda i=i: (grid(), engine.tensor(i)) for i in positions))


def test_a_list_that_has_changed_is_read_again():
    parts, sizes = [engine.zeros(2), engine.ones(2)], [2, 6]
    for _ in range(2):
        assert (engine.cat(parts).tolist(), grid().view(sizes).shape) == ([0, 0, 1, 1], (2, 6))
    parts.reverse()
    sizes.reverse()
    assert (engine.cat(parts).tolist(), grid().view(sizes).shape) == ([1, 1, 0, 0], (6, 2))
    parts.append(engine.ones(1, requires_grad=True))
    assert engine.cat(parts).requires_grad


def test_modes_and_traces_hold_after_a_repeat():
    for _ in range(3):
        assert engine.empty(2).storage.has_data and grid().t().storage.has_data
    with engine.default_device("meta"):
        assert engine.empty(2).device == "meta"
    with engine.plan_only():
        planned = engine.empty(2)
    with pytest.raises(engine.OpError, match="metadata only"):
        engine.cat([engine.ones(2), engine.ones(2)]), engine.cat([engine.ones(2), planned])
    x = grid()
    with tracing() as trace:
        x.t()
    assert [call.spelling for call in trace.calls] == ["t"]


def test_a_mode_stays_on_its_thread():
    def count(number):
        with engine.default_device("meta" if number % 2 else "cpu"):
            made = [engine.stack([engine.full((2,), k) for k in (number, step)]) for step in range(80)]
        return [x.device == "meta" if number % 2 else x.tolist() for x in made]

    with ThreadPoolExecutor(4) as pool:
        for number, found in enumerate(pool.map(count, range(4))):
            assert found == [bool(number % 2) or [[number] * 2, [step] * 2] for step in range(80)]


@pytest.mark.parametrize("name", ["slice", "pieces", "factories", "joins", "assignment", "sort"])
def test_these_are_not_planned_again_and_keep_no_memory(name, monkeypatch):
    engine.set_num_threads(engine.get_num_threads())  # forgets the shortcuts
    storage = weakref.ref((x := grid()).storage)
    CALLS[name](x)
    monkeypatch.setattr(registry, "call", None)
    CALLS[name](x)
    del x
    gc.collect(0)
    assert storage() is None


def test_memory_that_outlives_a_call_is_not_taken_for_its_own():
    table = engine.zeros(2)
    quick = with_shortcuts(lambda x: (x + table, table[:1]))
    for step in (1, 2, 3):
        table += 1
        assert [x.tolist() for x in quick(engine.zeros(2))] == [[step] * 2, [step]]
