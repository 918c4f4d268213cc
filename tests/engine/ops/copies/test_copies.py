import numpy as np
import pytest

from opscope import engine
from opscope.engine.dispatch.trace import tracing


def steps_of(call):
    with tracing() as trace:
        call()
    return trace.calls[-1].steps


def test_calls_that_need_no_copy_return_the_tensor_and_say_so():
    x = engine.ones(2, 3)
    for call in (x.contiguous, x.float, x.cpu, lambda: x.to(x), lambda: x.type_as(x)):
        assert call() is x
        assert [step.skipped for step in steps_of(call)] == [True]
    assert x.to(engine.float32, copy=True).data_ptr() != x.data_ptr()


@pytest.mark.parametrize(
    ("method", "dtype"),
    [
        ("half", "float16"),
        ("bfloat16", "bfloat16"),
        ("double", "float64"),
        ("int", "int32"),
        ("long", "int64"),
    ],
)
def test_dtype_shorthands(method, dtype):
    converted = getattr(engine.tensor([-2.0, 0.0, 3.0]), method)()
    assert (converted.dtype.name, converted.tolist()) == (dtype, [-2, 0, 3])


def test_losing_imaginary_parts_warns():
    with pytest.warns(UserWarning, match="imaginary"):
        assert engine.tensor([1 + 2j]).float().tolist() == [1]
    assert engine.tensor([2j, 0j]).bool().tolist() == [True, False]


@pytest.mark.parametrize("index", [np.s_[:], np.s_[:, ::2], np.s_[1, 1]])
def test_copies_between_devices(index):
    source = engine.arange(12.0).view(3, 4).t()[index]
    moved = source.to("cuda-sim")
    assert (moved.device.type, moved.stride()) == ("cuda-sim", source.clone().stride())
    assert moved.cpu().tolist() == source.tolist()
    target = engine.zeros(2, *source.shape, dtype=engine.float64)
    assert target.copy_(moved).tolist() == [source.tolist()] * 2
    assert "transfer" in [step.title for step in steps_of(moved.cpu)]


def test_devices_never_mix_silently():
    here, there = engine.ones(2), engine.empty(2, device="cuda-sim")
    for call in (
        lambda: engine.cat([here, there]),
        lambda: engine.cat([here], out=there),
        here.to("meta").cpu,
    ):
        with pytest.raises(engine.OpError) as refusal:
            call()
        assert refusal.value.kind == "device"


def test_copy_rejects_what_aten_rejects_and_reads_first_otherwise():
    x = engine.arange(6.0)
    for target, source in ((x[1:], x[:-1]), (x[:1].expand(3), engine.ones(3))):
        with pytest.raises(engine.OpError) as refusal:
            target.copy_(source)
        assert refusal.value.kind == "overlap"
    with pytest.warns(engine.OverlapWarning):
        x[2::2].copy_(x[:-2:2])
    assert x.tolist() == [0, 1, 0, 3, 2, 5]


def test_fill_refuses_a_value_that_does_not_fit():
    for dtype, value in ((engine.uint8, 256), (engine.float16, 1e6), (engine.float32, 1j)):
        with pytest.raises(engine.OpError, match="overflow"):
            engine.empty(2, dtype=dtype).fill_(value)
    # PyTorch lets a single half-precision element overflow.
    assert engine.scalar_tensor(1e6, dtype=engine.float16).item() == float("inf")


def test_a_lazy_clone_copies_at_the_first_write_only():
    x = engine.arange(4.0)
    assert "nothing is copied" in steps_of(x._lazy_clone)[0].detail
    lazy = x._lazy_clone()
    for read in (
        repr,
        engine.Tensor.tolist,
        engine.clone,
        np.array,
        lambda t: engine.cat([t, t]),
        lambda t: t.flip(0),
    ):
        read(lazy)
        assert lazy.data_ptr() == x.data_ptr()
    assert steps_of(lambda: lazy[1:].zero_())[0].title == "copy on write"
    assert (x.tolist(), lazy.tolist()) == ([0, 1, 2, 3], [0, 0, 0, 0])


@pytest.mark.parametrize(
    "write",
    [
        lambda t: t.numpy().fill(9),
        lambda t: np.asarray(t).fill(9),
        lambda t: np.from_dlpack(t).fill(9),
        lambda t: t.normal_(),
        lambda t: engine.ones(4, out=t),
        lambda t: engine.arange(5, 12, out=t),
        lambda t: engine.cat([engine.ones(2)] * 2, out=t),
        lambda t: t.copy_(engine.ones(4).to("cuda-sim")),
    ],
)
@pytest.mark.filterwarnings("ignore::engine.ResizeWarning")
def test_every_kind_of_write_leaves_the_other_sharer_alone(write):
    x = engine.arange(4.0)
    lazy = x._lazy_clone()
    write(lazy)
    assert x.tolist() == [0, 1, 2, 3] != lazy.tolist()


def test_cat_plans_once_for_inputs_that_are_alike():
    rows = [engine.full((1, 3), float(k)) for k in range(5)]
    pieces = [*rows[:2], engine.full((2, 3), 9), *rows[2:]]
    assert engine.cat(pieces)[:, 0].tolist() == [0, 1, 9, 9, 2, 3, 4]
    shared, single = steps_of(lambda: engine.cat(pieces))
    assert "5 slices" in shared.detail and shared.plan.shape == (3,)
    assert [operand.dtype.name for operand in single.plan.operands] == ["float32", "int64"]


def test_cat_into_out():
    x = engine.arange(4.0).view(2, 2)
    strided = engine.zeros(4, 4, dtype=engine.float64)[:, ::2]
    assert engine.cat([x, x.t()], out=strided) is strided
    assert (strided.tolist(), strided.stride()) == ([[0, 1], [2, 3], [0, 2], [1, 3]], (4, 2))
    assert engine.stack([x, x], 2, out=engine.empty(0)).shape == (2, 2, 2)
    for out, kind in ((x, "overlap"), (engine.empty(0, dtype=engine.int64), "dtype")):
        with pytest.raises(engine.OpError) as refusal:
            engine.cat([x, x], out=out)
        assert (refusal.value.kind, x.shape) == (kind, (2, 2))


def test_cat_reads_first_where_aten_misses_the_overlap():
    x = engine.arange(4.0).view(2, 2)
    with pytest.warns(engine.OverlapWarning):
        engine.cat([x[:, 1:], x[:, :1]], 1, out=x)
    assert x.tolist() == [[1, 0], [3, 2]]


@pytest.mark.parametrize("dims", [(0,), (1,), (0, 1)])
def test_flip_at_a_size_that_uses_threads(dims):
    array = np.arange(700 * 501, dtype=np.float32).reshape(700, 501)
    for source in (array, array.T, array[::2, 1::3]):
        np.testing.assert_array_equal(engine.from_numpy(source).flip(dims).numpy(), np.flip(source, dims))
