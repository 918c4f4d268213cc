from itertools import product

from hypothesis import given, settings
from hypothesis import strategies as st

from opscope.engine.core import dtypes
from opscope.engine.core.device import CPU
from opscope.engine.core.meta import tensor_meta
from opscope.engine.core.overlap import overlaps_itself, views_overlap


@st.composite
def views(draw):
    dims = draw(st.lists(st.tuples(st.sampled_from([2, 3, 4, 1, 0]), st.integers(0, 13)), max_size=3))
    shape, strides = (tuple(dim[k] for dim in dims) for k in range(2))
    return tensor_meta(
        shape, strides, draw(st.sampled_from([dtypes.int8, dtypes.int16, dtypes.float32])), CPU
    )


def bytes_of(meta, start=0):
    size = meta.dtype.itemsize
    elements = (sum(map(int.__mul__, index, meta.strides)) for index in product(*map(range, meta.shape)))
    return [start + element * size + byte for element in elements for byte in range(size)]


@settings(max_examples=300)
@given(views(), views())
def test_overlap_is_exact(a, b):
    taken = set(bytes_of(a))
    assert overlaps_itself(a) == (len(taken) < len(bytes_of(a)))
    for distance in range(-40, 41, 3):
        assert views_overlap(a, b, distance) == bool(taken & set(bytes_of(b, distance))), distance


def test_huge_interleaved_views_are_told_apart():
    half = tensor_meta((10**6, 10**6), (2 * 10**6, 1), dtypes.float32, CPU)
    assert not views_overlap(half, half, 4 * 10**6)
    assert views_overlap(half, half, 4 * 10**6 - 4)
