"""Seeded random calls of every reduction, made here and in PyTorch."""

import random

import pytest

from opscope import engine
from opscope.engine.core import dtypes
from opscope.engine.dispatch.trace import tracing
from opscope.engine.iterator import config
from tests.support.torch_calls import (
    Call,
    assert_agrees,
    assert_same_values,
    attempt,
    random_tensor,
    torch,
    twin,
)

MANY_DIMS = ["sum", "mean", "amax", "amin", "any", "all", "var", "std", "logsumexp", "vector_norm"]
ONE_DIM = ["prod", "max", "min", "argmax", "argmin"]
LINES = ["cumsum", "cumsum_", "softmax", "log_softmax"]
TAKE_DTYPE = {"sum", "mean", "prod", "vector_norm", *LINES}
EVERY_DTYPE = [dtype.name for dtype in dtypes.ALL] + ["float32"] * 6


def random_shape(rng):
    return tuple(
        rng.choice([1, 2, 3, 3, 4, 5, 0 if rng.random() < 0.4 else 2]) for _ in range(rng.randrange(5))
    )


def random_dims(rng, name, ndim):
    rank = max(ndim, 1) + (rng.random() < 0.05)
    if name not in MANY_DIMS or rng.random() < 0.4:
        return rng.randrange(-rank, rank)
    dims = rng.sample(range(rank), rng.randint(name == "logsumexp", rank))
    return tuple(dim - rank * rng.randrange(2) for dim in dims + dims[:1] * (rng.random() < 0.05))


def random_call(rng, name, dtype_names):
    dtype = rng.choice(dtype_names)
    x = random_tensor(rng, random_shape(rng), dtype, special=rng.random() < 0.2, expanded=name != "cumsum_")
    if name not in LINES and name != "logsumexp" and rng.random() < 0.15:
        return Call(name, (x,), {})
    options = {"dim": random_dims(rng, name, x.ndim)}
    if name not in LINES:
        options["keepdim"] = rng.random() < 0.5
    if name in ("var", "std"):
        options["correction"] = rng.choice([None, 0, 1, 2.5, -1])
    if name == "vector_norm":
        options["ord"] = rng.choice([2, 2, 1, 0, 3, -1.5, torch.inf, -torch.inf])
    if name in TAKE_DTYPE and rng.random() < 0.2:
        options["dtype"] = getattr(torch, rng.choice(dtype_names))
    call = Call(name, (x,), options)
    return with_out(rng, call, dtype_names) if name != "cumsum_" and rng.random() < 0.3 else call


def with_out(rng, call, dtype_names):
    """An `out=` that fits, in any layout; or one of another shape or dtype."""
    try:
        results = attempt(torch, *call)
    except (RuntimeError, IndexError):
        return call
    outs = []
    for result in results if isinstance(results, tuple) else [results]:
        dtype = rng.choice(dtype_names) if rng.random() < 0.2 else twin(result.dtype).name
        outs.append(random_tensor(rng, result.shape if rng.random() < 0.7 else (7,), dtype, expanded=False))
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
    rng = random.Random(name)
    calls = [random_call(rng, name, EVERY_DTYPE) for _ in range(150)]
    accepted = [assert_agrees(call, values=False) for call in calls if not slips_past_pytorchs_checks(call)]
    assert 20 < sum(accepted) < len(accepted)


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
    rng = random.Random(name + dtype)
    assert sum(assert_agrees(random_call(rng, name, [dtype]), values=True) for _ in range(25)) > 10


def test_plans_are_those_of_the_real_iterator():
    oracle = pytest.importorskip("torch._tensor_iterator", reason="needs PyTorch 2.13")
    rng = random.Random(0)
    for _ in range(400):
        x = random_tensor(rng, random_shape(rng), rng.choice(["float32", "int16", "bool", "float64"]))
        dims, keepdim = sorted(rng.sample(range(x.ndim), rng.randint(x.ndim > 0, x.ndim))), rng.random() < 0.5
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
