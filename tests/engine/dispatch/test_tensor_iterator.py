import numpy as np
import pytest

from opscope import engine
from opscope.engine import OpError, TensorIterator, TensorIteratorConfig


def add_loop(out, a, b):
    out[:] = a + b


def grid(dtype=engine.float32):
    return engine.arange(6, dtype=dtype).reshape(2, 3)


def test_for_each_visits_every_element():
    it = TensorIteratorConfig().add_output(None).add_input(grid().t()).add_input(engine.ones(2)).build()
    it.for_each(add_loop)
    assert (it.shape, it.strides(2)) == ((3, 2), (0, 4))
    assert it.output().tolist() == [[1, 4], [2, 5], [3, 6]]


def test_cast_temporaries_are_filled_and_copied_back():
    out = engine.zeros(3, 2, dtype=engine.float64).t()
    it = TensorIterator.binary_op(out, grid(engine.int32), engine.ones(3))
    it.for_each(add_loop)
    assert [it.dtype(k) for k in range(3)] == [engine.float32] * 3
    assert it.output() is out and out.tolist() == [[1, 2, 3], [4, 5, 6]]


def test_inputs_cannot_be_written_even_in_place():
    a = grid()

    def loop(out, source):
        with pytest.raises(ValueError):
            source.flags.writeable = True
        source[0] = 1

    it = TensorIterator.unary_op(a, a)
    assert [it.role(0), it.role(1)] == ["read-write", "read"]
    with pytest.raises(ValueError, match="read-only"):
        it.for_each(loop)


def test_replacing_counts_inputs_and_outputs_apart():
    it = TensorIterator.binary_op(None, grid(), grid())
    out, source = np.zeros(6, np.float32), engine.full((6,), 10.0)
    it.unsafe_replace_output(0, out)
    it.unsafe_replace_input(0, source)
    it.unsafe_replace_operand(2, engine.ones(6))
    it.for_each(add_loop)
    assert out.tolist() == [11] * 6
    assert it.input(0) is source


def test_only_the_output_is_copied_on_write_or_versioned():
    original = grid()
    read, written = original._lazy_clone(), original._lazy_clone()
    it = TensorIterator.binary_op(None, grid(), grid())
    it.unsafe_replace_input(1, read)
    it.unsafe_replace_output(0, written)
    it.for_each(add_loop)
    assert read.data_ptr() == original.data_ptr() != written.data_ptr()
    assert (read._version, written._version) == (0, 1)
    assert original.tolist() == grid().tolist()


def test_unfit_data_is_refused():
    it = TensorIterator.unary_op(None, grid())
    frozen = np.zeros(6, np.float32)
    frozen.flags.writeable = False
    it.unsafe_replace_input(0, frozen)
    for replace, index, data, problem in [
        (it.unsafe_replace_output, 0, frozen, "read-only"),
        (it.unsafe_replace_operand, 0, frozen, "read-only"),
        (it.unsafe_replace_input, 0, engine.ones(5), "spans only 20"),
        (it.unsafe_replace_input, 0, engine.ones(6).double(), "float64"),
        (it.unsafe_replace_input, 1, grid(), "no input 1"),
        (it.unsafe_replace_output, 1, grid(), "no output 1"),
    ]:
        with pytest.raises(OpError, match=problem):
            replace(index, data)


def test_a_narrowed_iterator_needs_data_for_its_own_range_only():
    out = engine.zeros(2, 3)
    it = TensorIterator.unary_op(out, grid())
    it.narrow(0, 4, 2)
    it.unsafe_replace_output(0, small := engine.zeros(2))
    it.for_each(np.copyto)
    assert (small.tolist(), out.sum().item()) == ([4, 5], 0)


def test_splitting_a_reduced_dim_marks_the_halves():
    out = engine.zeros(1, 3)
    upper = TensorIterator.reduce_op(out, grid())
    lower = upper.split(0)
    assert (lower.is_final_output, lower.should_accumulate) == (False, False)
    assert (upper.is_final_output, upper.should_accumulate, upper.view_offsets) == (True, True, (1, 0))
    for half in (lower, upper):
        half.for_each(lambda total, values: total.__setitem__(0, total[0] + values.sum()))
    assert out.tolist() == [[3, 5, 7]]


def test_a_huge_iterator_splits_for_32_bit_indexing():
    with engine.plan_only():
        it = TensorIterator.unary_op(None, engine.empty(2**31))
    pieces = list(it.with_32bit_indexing())
    assert not it.can_use_32bit_indexing() and it.shape == (2**31,)
    assert [(piece.view_offsets, piece.shape) for piece in pieces] == [
        ((k * 2**29,), (2**29,)) for k in range(4)
    ]


@pytest.mark.parametrize("keeps", [False, True])
def test_an_array_that_a_loop_keeps_cannot_write_a_later_lazy_clone(keeps):
    out, kept = engine.zeros(4), []
    engine.TensorIterator.nullary_op(out).for_each(kept.append if keeps else len)
    assert (out._lazy_clone().data_ptr() != out.data_ptr()) == keeps
