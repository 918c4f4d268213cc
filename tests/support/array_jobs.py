"""Back-end jobs over NumPy arrays, for tests that go below the ops."""

import numpy as np

from opscope.engine.backends import cpu
from opscope.engine.backends.jobs import ArrayRef, LoopNest
from opscope.engine.core import dtypes
from opscope.engine.core.device import CPU


def dtype_of(array):
    return dtypes.from_numpy_dtype(array.dtype)


def nest_of(outputs, inputs):
    """A nest with the arrays' own dim order. They broadcast against each other."""
    shape = np.broadcast_shapes(*(array.shape for array in (*outputs, *inputs)))

    def operands(arrays):
        return tuple(ArrayRef(dtype_of(array), np.broadcast_to(array, shape).strides) for array in arrays)

    return LoopNest(shape, operands(outputs), operands(inputs))


def launch(job, *arguments):
    """Arrays are passed as their addresses."""
    cpu.prepare(job, CPU)(*(each.ctypes.data if isinstance(each, np.ndarray) else each for each in arguments))


def sample(shape, dtype, seed=0):
    generator = np.random.default_rng(seed)
    if not dtype.is_inexact:
        low, high = dtype.bounds
        return generator.integers(low, high, shape, endpoint=True).astype(dtype.numpy)
    values = generator.standard_normal(shape)
    if dtype.is_complex:
        values = values + 1j * generator.standard_normal(shape)
    return values.astype(dtype.numpy)


def poisoned(shape, dtype):
    return np.full(shape, np.nan if dtype.is_inexact else 77, dtype.numpy)


def widened(array):
    """The values in the widest dtype of their kind."""
    dtype = dtype_of(array)
    return array.astype(complex if dtype.is_complex else float if dtype.is_inexact else np.int64)
