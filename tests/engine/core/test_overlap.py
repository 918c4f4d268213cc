import random
from itertools import product

from opscope.engine.core import dtypes
from opscope.engine.core.device import CPU
from opscope.engine.core.meta import tensor_meta
from opscope.engine.core.overlap import overlaps_itself, views_overlap


def random_view(rng):
    ndim = rng.randrange(4)
    shape, strides = (tuple(rng.randrange(limit) for _ in range(ndim)) for limit in (5, 14))
    return tensor_meta(shape, strides, rng.choice([dtypes.int8, dtypes.int16, dtypes.float32]), CPU)


def bytes_of(meta, start=0):
    size = meta.dtype.itemsize
    elements = (sum(map(int.__mul__, index, meta.strides)) for index in product(*map(range, meta.shape)))
    return [start + element * size + byte for element in elements for byte in range(size)]


def test_overlap_is_exact():
    rng = random.Random(0)
    for _ in range(4000):
        a, b, distance = random_view(rng), random_view(rng), rng.randint(-40, 40)
        assert views_overlap(a, b, distance) == bool(set(bytes_of(a)) & set(bytes_of(b, distance))), (a, b)
        assert overlaps_itself(a) == (len(set(bytes_of(a))) < len(bytes_of(a))), a


def test_huge_interleaved_views_are_told_apart():
    half = tensor_meta((10**6, 10**6), (2 * 10**6, 1), dtypes.float32, CPU)
    assert not views_overlap(half, half, 4 * 10**6)
    assert views_overlap(half, half, 4 * 10**6 - 4)
