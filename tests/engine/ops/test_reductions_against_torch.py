"""Generated calls of every reduction, made here and in PyTorch."""

from functools import partial

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from opscope import engine
from opscope.engine.core import dtypes
from opscope.engine.dispatch.trace import tracing
from opscope.engine.iterator import config
from tests.support.strategies import one_in, shapes, share_accepted
from tests.support.torch_calls import (
    Call,
    assert_agrees,
    assert_same_values,
    attempt,
    tensors,
    torch,
    twin,
)

MANY_DIMS = ["sum", "mean", "amax", "amin", "any", "all", "var", "std", "logsumexp", "vector_norm"]
ONE_DIM = ["prod", "max", "min", "argmax", "argmin"]
LINES = ["cumsum", "cumsum_", "softmax", "log_softmax"]
TAKE_DTYPE = {"sum", "mean", "prod", "vector_norm", *LINES}
EVERY_DTYPE = [dtype.name for dtype in dtypes.ALL] + ["float32"] * 6


@st.composite
def dims_for(draw, name, ndim):
    """Now and then one is out of range, or given twice."""
    rank = max(ndim, 1) + draw(one_in(8))
    dim = st.integers(-rank, rank - 1)
    if name not in MANY_DIMS or draw(one_in(3)):
        return draw(dim)
    dims = draw(st.lists(dim, min_size=int(name == "logsumexp"), unique_by=lambda dim: dim % rank))
    return (*dims, *dims[: draw(one_in(8))])


@st.composite
def calls(draw, name, dtype_names):
    any_dtype = st.sampled_from(dtype_names)
    x = draw(
        tensors(draw(shapes(4)), draw(any_dtype), special=draw(one_in(5)), overlapping=name != "cumsum_")
    )
    if name not in LINES and name != "logsumexp" and draw(one_in(7)):
        return Call(name, (x,), {})
    options = {"dim": draw(dims_for(name, x.ndim))}
    if name not in LINES:
        options["keepdim"] = draw(st.booleans())
    if name in ("var", "std"):
        # With no degrees of freedom, PyTorch divides each complex part by zero on its own, and may get NaN.
        options["correction"] = draw(st.sampled_from([None, 0, 1, -1] + [2.5] * (not x.is_complex())))
    if name == "vector_norm":
        options["ord"] = draw(st.sampled_from([2, 2, 1, 0, 3, -1.5, torch.inf, -torch.inf]))
    if name in TAKE_DTYPE and draw(one_in(5)):
        options["dtype"] = getattr(torch, draw(any_dtype))
    call = Call(name, (x,), options)
    return draw(with_out(call, any_dtype)) if name != "cumsum_" and draw(one_in(3)) else call


@st.composite
def with_out(draw, call, any_dtype):
    """An `out=` that fits, in any layout; or one of another shape or dtype."""
    try:
        results = attempt(torch, *call)
    except (RuntimeError, IndexError):
        return call
    outs = []
    for result in results if isinstance(results, tuple) else [results]:
        dtype = draw(any_dtype) if draw(one_in(5)) else twin(result.dtype).name
        outs.append(draw(tensors((7,) if draw(one_in(3)) else result.shape, dtype, overlapping=False)))
    return call._replace(kwargs={**call.kwargs, "out": tuple(outs) if len(outs) > 1 else outs[0]})


def slips_past_pytorchs_checks(call):
    """It checks some dtypes only on the way to a kernel, and lets logsumexp drop an imaginary part."""
    x = call.args[0]
    if call.name.startswith("cumsum"):
        return not x.ndim and torch.bool in (
            x.dtype,
            call.kwargs.get("dtype"),
            call.kwargs.get("out", x).dtype,
        )
    if call.name == "logsumexp":
        return x.is_complex() and not call.kwargs.get("out", x).is_complex()
    return not x.numel() and any(
        isinstance(t, torch.Tensor) and t.is_complex() for t in (x, call.kwargs.get("out"))
    )


@pytest.mark.parametrize("name", MANY_DIMS + ONE_DIM + LINES)
def test_dtypes_strides_and_rejections(name):
    checked = calls(name, EVERY_DTYPE).filter(lambda call: not slips_past_pytorchs_checks(call))
    assert share_accepted(checked, partial(assert_agrees, values=False), 80) > 0.1


@pytest.mark.parametrize(
    ("name", "dtype"),
    [(name, "float32") for name in MANY_DIMS + ONE_DIM + LINES]
    + [
        ("sum", "int8"),
        ("mean", "bfloat16"),
        ("max", "bool"),
        ("var", "complex64"),
        ("logsumexp", "float16"),
    ],
)
def test_values(name, dtype):
    assert share_accepted(calls(name, [dtype]), partial(assert_agrees, values=True), 30) > 0.3


@settings(max_examples=300)
@given(shapes(4), st.sampled_from(["float32", "int16", "bool", "float64"]), st.booleans(), st.data())
def test_plans_are_those_of_the_real_iterator(shape, dtype, keepdim, data):
    oracle = pytest.importorskip("torch._tensor_iterator", reason="needs PyTorch 2.13")
    x = data.draw(tensors(shape, dtype))
    dims = sorted(data.draw(st.sets(st.integers(0, x.ndim - 1), min_size=1))) if x.ndim else []
    result = x.sum(dims, keepdim)
    shape, strides = list(result.shape), list(result.stride())
    for dim in [] if keepdim else dims:
        shape.insert(dim, 1)
        strides.insert(dim, 0)
    outputs, inputs = [result.as_strided(shape, strides)], [x.to(result.dtype)]
    expected = oracle.TensorIterator(outputs=outputs, const_inputs=inputs, **config.REDUCE._asdict())
    with engine.plan_only(), tracing() as trace:
        twin(x).sum(dims, keepdim)
    plan = trace.calls[-1].main_step.plan
    assert plan.shape == tuple(expected.shape)
    assert [op.stride_bytes for op in plan.operands] == [tuple(expected.strides(k)) for k in range(2)]
    assert plan.common_dtype is twin(result.dtype)


@pytest.mark.parametrize(
    ("name", "args"),
    [
        ("amax", (1,)),
        ("max", ()),
        ("min", (0, True)),
        ("prod", (1,)),
        ("prod", ()),
        ("std", (1,)),
        ("vector_norm", (2, 1)),
        ("vector_norm", (torch.inf, 1)),
    ],
)
def test_gradients_at_ties_and_zeros(name, args):
    rows = [[2.0, 0.0, 3.0], [0.0, 0.0, 0.0], [3.0, 3.0, -3.0], [0.0, 0.5, 0.0]]
    leaves = [library.tensor(rows, requires_grad=True) for library in (engine, torch)]
    for library, leaf in zip((engine, torch), leaves, strict=True):
        result = attempt(library, name, (leaf, *args), {})
        (result.values if isinstance(result, tuple) else result).sum().backward()
    assert_same_values(leaves[0].grad, leaves[1].grad, name)
