"""An op's sample call on any device. It needs only the engine, as the GPU tests must."""

import numpy as np

from opscope import engine
from opscope.engine.core import dtypes
from opscope.engine.core.arrays import read_array
from opscope.engine.core.dtypes import from_numpy_dtype
from opscope.engine.dispatch.op import Like
from opscope.engine.dispatch.registry import FUNCTIONS, METHODS, PROPERTIES
from tests.support.array_jobs import widened


def sample_dtype(op):
    return dtypes.float32 if dtypes.float32 in op.dtypes else op.dtypes[-1]


def run_sample(op, call, dtype, device, sizes=(3, 8, 4)):
    """The results of one of an op's sample calls, on the host. The data is the same on every device."""
    rng, size_of = np.random.default_rng(0), {}

    def filled(value):
        if not isinstance(value, Like):
            return type(value)(map(filled, value)) if type(value) in (tuple, list) else value
        words, kind = value.dims.split(), value.dtype or dtype
        shape = [
            int(w) if w.isdigit() else size_of.setdefault(w, sizes[len(size_of) % len(sizes)]) for w in words
        ]
        low = value.low if kind.is_signed or kind is dtypes.bool_ else max(value.low, 0)
        values = rng.uniform(low, max(low, value.high), shape)
        values = values > 0 if kind is dtypes.bool_ and low < 0 else values
        values = np.ceil(values) if kind.is_integer else values
        return engine.from_numpy(np.array(values).astype(kind.numpy)).to(device)

    args, kwargs = filled(call.args), {name: filled(value) for name, value in call.kwargs.items()}
    engine.manual_seed(0)
    with engine.default_device(device):
        callables = PROPERTIES | METHODS | FUNCTIONS
        results = (callables.get(op.name) or callables[f"{op.name}_"])(*args, **kwargs)
    results = results if isinstance(results, tuple | list) else [results]
    return [read_array(result).copy() for result in results if isinstance(result, engine.Tensor)]


def assert_same_results(op, got, expected):
    for ours, theirs in zip(got, expected, strict=True):
        assert (ours.shape, ours.dtype) == (theirs.shape, theirs.dtype)
        if "empty" in op.name:
            continue
        dtype = from_numpy_dtype(ours.dtype)
        if dtype.is_inexact:
            tolerance = {2: 2e-2, 4: 2e-5, 8: 1e-12}[dtype.real.itemsize]
            np.testing.assert_allclose(widened(ours), widened(theirs), rtol=tolerance, atol=tolerance)
        else:
            np.testing.assert_array_equal(ours, theirs)
