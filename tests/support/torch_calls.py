"""One call made in PyTorch and in the engine, on equal tensors with equal strides."""

import warnings
from typing import NamedTuple

import numpy as np
import pytest
from hypothesis import strategies as st

from opscope import engine
from opscope.engine.core import dtypes
from opscope.engine.core.arrays import read_array
from opscope.engine.core.errors import REJECTIONS
from tests.support.strategies import layouts

torch = pytest.importorskip("torch", reason="the oracle is PyTorch")

TOLERANCE = {"float16": 2e-3, "bfloat16": 1.6e-2, "float32": 2e-5, "complex64": 2e-5}
TORCH_NAMES = {"vector_norm": torch.linalg.vector_norm, "linear": torch.nn.functional.linear}


class Call(NamedTuple):
    name: str
    args: tuple
    kwargs: dict

    def __repr__(self):
        def show(value):
            if isinstance(value, torch.Tensor):
                return f"<{tuple(value.shape)} {value.stride()} {value.dtype}>"
            return f"({', '.join(map(show, value))})" if isinstance(value, tuple) else repr(value)

        words = [*map(show, self.args), *(f"{key}={show(value)}" for key, value in self.kwargs.items())]
        return f"{self.name}({', '.join(words)})"


@st.composite
def tensors(draw, shape, dtype, *, special=False, overlapping=True):
    """Small numbers, exact in every dtype, in a permuted, gapped or expanded layout."""
    strides, extent = draw(layouts(shape, overlapping=overlapping))
    dtype, generator = getattr(torch, dtype), torch.Generator().manual_seed(draw(st.integers(0, 255)))
    numbers = torch.randint(-3, 4, (2, extent + 1), generator=generator)
    if dtype.is_complex:
        memory = torch.complex(*(numbers / 2)).to(dtype)
    else:
        memory = (numbers[0] / 2 if dtype.is_floating_point else numbers[0]).to(dtype).clone()
    if special and dtype.is_floating_point:
        memory[draw(st.integers(0, extent))] = draw(st.sampled_from([torch.nan, torch.inf, -torch.inf]))
    return memory.as_strided(shape, strides, draw(st.integers(0, 1)))


def twin(value):
    """A tensor, dtype or tuple of PyTorch's as the engine's."""
    if isinstance(value, tuple | list):
        return type(value)(map(twin, value))
    if isinstance(value, torch.dtype):
        return dtypes.BY_NAME[str(value).removeprefix("torch.")]
    if not isinstance(value, torch.Tensor):
        return value
    count = value.untyped_storage().nbytes() // value.element_size()
    memory = engine.tensor(value.detach().as_strided((count,), (1,), 0).tolist(), dtype=twin(value.dtype))
    return memory.as_strided(tuple(value.shape), value.stride(), value.storage_offset())


def attempt(library, name, args, kwargs):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        if name.endswith("_"):
            return getattr(args[0], name)(*args[1:], **kwargs)
        function = TORCH_NAMES.get(name) if library is torch else None
        return (function or getattr(library, name))(*args, **kwargs)


def assert_agrees(call, *, values):
    """Both reject the call, or give equal metadata and, if asked, values. Says whether it was accepted."""
    with engine.plan_only(not values):
        args, kwargs = twin(call.args), {key: twin(value) for key, value in call.kwargs.items()}
        try:
            expected = attempt(torch, *call)
        except (RuntimeError, IndexError, TypeError, ValueError) as error:
            expected = error
        try:
            got = attempt(engine, call.name, args, kwargs)
        except engine.OpError as error:
            assert isinstance(expected, Exception) and error.kind in REJECTIONS, f"{call}: {error}"
            return False
    assert not isinstance(expected, Exception), f"{call} should be rejected: {expected}"
    pairs = zip(got, expected, strict=True) if isinstance(expected, tuple) else [(got, expected)]
    for ours, theirs in pairs:
        assert (ours.shape, ours.dtype) == (theirs.shape, twin(theirs.dtype)), call
        assert ours.stride() == theirs.stride() or not ours.numel(), call
        if values:
            assert_same_values(ours, theirs, call)
    return True


def assert_same_values(ours, theirs, context):
    wide = (
        torch.complex128
        if theirs.is_complex()
        else torch.float64
        if theirs.is_floating_point()
        else torch.int64
    )
    expected = theirs.detach().to(wide).resolve_conj().numpy()
    tolerance = TOLERANCE.get(ours.dtype.name, 1e-12 * ours.dtype.is_inexact)
    got = read_array(ours).astype(expected.dtype)
    np.testing.assert_allclose(got, expected, rtol=tolerance, atol=tolerance, err_msg=repr(context))
