"""The rules of pointwise ops that random samples seldom meet: edges, rejections, operators and kinks."""

import operator
from math import copysign, inf, nan

import numpy as np
import pytest

from opscope import engine
from opscope.engine import tensor
from opscope.engine.dispatch.op import Like
from opscope.engine.dispatch.registry import OPS
from opscope.engine.dispatch.trace import tracing
from opscope.workbench.compare.reference import reference_mode
from tests.support import op_cases, samples

INT64_MIN = -(2**63)


def int8(*values):
    return tensor(list(values), dtype=engine.int8)


def half(*values):
    return tensor(list(values), dtype=engine.float16)


def mask():
    return tensor([True, False])


def ones(**options):
    return engine.ones(2, **options)


@pytest.mark.parametrize(
    ("call", "expected"),
    [
        (lambda: tensor([complex(inf, 1)]) + tensor([complex(inf, 1)]), [complex(inf, 2)]),
        (lambda: tensor([1j]).sub(tensor([complex(inf, 0)]), alpha=1.0), [complex(-inf, 1)]),
        (lambda: ones().add_(-2, ones()).addcmul_(3, ones(), ones()), [2, 2]),
        (lambda: half(1024) / 262144.0, [2.0**-8]),
        (lambda: half(2.0**-10) * 1e5, [97.625]),
        (lambda: tensor([INT64_MIN, 7, -7]) // tensor([-1, -2, 2]), [INT64_MIN, -4, -4]),
        (lambda: tensor([INT64_MIN, 7, -7]) % tensor([-1, -2, 2]), [0, -1, 1]),
        (lambda: tensor([1.0, -1, 1, 1]) // tensor([0.1, inf, inf, 0]), [9, -1, 0, inf]),
        (lambda: tensor([7.0, -7]).div(2, rounding_mode="trunc"), [3, -3]),
        (lambda: int8(2, 1, -1, -1, 3) ** int8(-1, -5, -5, -4, 5), [0, 1, -1, 1, -13]),
        (lambda: tensor([3]) ** tensor([39]), [3**39]),
        (lambda: tensor([-inf, 4]) ** 0.5, [nan, 2]),
        (lambda: tensor([nan]) ** 0, [1]),
        (lambda: tensor([0j, 0j]) ** tensor([0j, 2 + 0j]), [1, 0]),
        (lambda: int8(1, 1, 1) << int8(7, 8, -1), [-128, 0, 0]),
        (lambda: int8(-8, -8, 8) >> int8(2, 100, -1), [-2, -1, 0]),
        (lambda: tensor([255], dtype=engine.uint8) >> 8, [0]),
        (lambda: tensor([0.5, 1.5, 2.5, -0.5]).round(), [0, 2, 2, 0]),
        (lambda: tensor([1250.0, 1350]).round(decimals=-2), [1200, 1400]),
        (lambda: tensor([0.25, 0.35]).round(decimals=1), np.float32([0.2, 0.4])),
        (lambda: half(nan, inf, -inf).nan_to_num(), [0, 65504, -65504]),
        (lambda: tensor([0.0, nan]).clamp(2, 1), [1, nan]),
        (lambda: tensor([0.0]).clamp(max=nan), [nan]),
        (lambda: tensor([1e30]).lerp(tensor([1.0]), 1), [1]),
        (lambda: tensor([complex(-4, 0.0), complex(-4, -0.0)]).sqrt(), [2j, -2j]),
        (lambda: tensor([complex(inf, inf)]).acos(), np.complex64([complex(np.pi / 4, -inf)])),
        (lambda: tensor([complex(-200, 1), complex(200, 1)]).sigmoid(), [0, 1]),
        (lambda: tensor([complex(500, 0)], dtype=engine.complex128).tanh(), [1]),
    ],
)
def test_edge_values(call, expected):
    np.testing.assert_array_equal(call().numpy(), expected)


def test_floor_division_keeps_the_sign_of_zero():
    assert [copysign(1, x) for x in (tensor([0.0, -0.0, 1]) // tensor([-1.0, -1, 2])).tolist()] == [-1, 1, 1]


@pytest.mark.parametrize(
    ("call", "kind", "words"),
    [
        (lambda: mask() - mask(), "dtype", "`^`"),
        (lambda: ones() - True, "dtype", "bool"),
        (lambda: -mask(), "dtype", "`~`"),
        (lambda: +mask(), "dtype", "bool"),
        (lambda: int8(1).add(1, alpha=1.0), "dtype", "alpha is a float"),
        (lambda: engine.add(int8(1), 1, alpha=0.5, out=engine.empty(1)), "dtype", "alpha is a float"),
        (lambda: ones().add(1, alpha=1j), "dtype", "alpha is a complex"),
        (lambda: ones().add(1, alpha=True), "dtype", "bool"),
        (lambda: int8(1).add(1, alpha=1000), "argument", "overflow"),
        (lambda: ones().addcdiv(int8(1), int8(1)), "dtype", "does not divide integers"),
        (lambda: int8(1, 2) // int8(1, 0), "argument", "division by zero"),
        (lambda: int8(1) % 256, "argument", "division by zero"),
        (lambda: int8(1).fmod(tensor(256)), "argument", "division by zero"),
        (lambda: int8(1).div(0, rounding_mode="trunc"), "argument", "division by zero"),
        (lambda: ones().div(2, rounding_mode="up"), "argument", "rounding_mode"),
        (lambda: int8(2) ** -1, "argument", "write -1.0"),
        (lambda: int8(2).pow_(0.5), "dtype", "cannot be cast"),
        (lambda: mask().square_(), "dtype", "cannot be cast"),
        (lambda: tensor([1j]).abs_(), "dtype", "is real"),
        (lambda: tensor([1j]) < 1, "dtype", "complex64"),
        (lambda: ones() << 1, "dtype", "float32"),
        (lambda: ones().clamp(), "argument", "`min`, `max` or both"),
        (lambda: half(1).clamp(max=1e10), "argument", "overflow"),
        (lambda: int8(1).clamp_(0.5), "dtype", "float32"),
        (lambda: half(1, 1).masked_fill(mask(), -1e9), "argument", "overflow"),
        (lambda: ones().masked_fill(ones(), 1), "dtype", "must be bool"),
        (lambda: ones().masked_fill(mask(), ones()), "shape", "0-dim"),
        (lambda: engine.where(ones(), 1, 2), "dtype", "must be bool"),
        (lambda: engine.where(mask(), int8(1, 2), 1000), "argument", "overflow"),
        (lambda: ones().lerp(ones(dtype=engine.float64), 0.5), "dtype", "does not cast"),
        (lambda: engine.gelu(ones(), approximate="erf"), "argument", "'tanh'"),
        (lambda: engine.hardtanh(ones(), 2, 1), "argument", "greater"),
        (lambda: ones().round(decimals=400), "argument", "decimals"),
    ],
)
def test_rejections(call, kind, words):
    with pytest.raises(engine.OpError) as refusal:
        call()
    assert refusal.value.kind == kind
    assert words in str(refusal.value)


def test_a_zero_divisor_leaves_the_output_untouched():
    dividend = int8(4, 6)
    with pytest.raises(engine.OpError):
        dividend //= int8(2, 0)
    assert (dividend.tolist(), dividend._version) == ([4, 6], 0)


@pytest.mark.parametrize(
    "name",
    ["add", "sub", "mul", "truediv", "floordiv", "mod", "pow", "and_", "or_", "xor", "lshift", "rshift"],
)
def test_operators_agree_with_python_on_either_side(name):
    function, values = getattr(operator, name), [1, 2, 4]
    with reference_mode():
        assert function(tensor(values), 8).tolist() == [function(x, 8) for x in values]
        assert function(8, tensor(values)).tolist() == [function(8, x) for x in values]
        target = tensor(values, dtype=engine.float32 if name == "truediv" else None)
        assert getattr(operator, f"i{name.rstrip('_')}")(target, 8) is target
    assert target.tolist() == [function(x, 8) for x in values]


def test_a_number_over_a_tensor_is_two_calls_as_in_pytorch():
    with engine.plan_only(), tracing() as trace:
        2 / ones()
    assert [call.spelling for call in trace.calls[1:]] == ["reciprocal", "mul"]


def test_a_repeated_call_keeps_operands_that_the_kernel_reads_in_reverse():
    a, b = tensor([1.0]), tensor([5.0])
    assert [engine.rsub(*pair).item() for pair in ((a, b), (a, b), (b, a), (a, a))] == [4, 4, -4, 0]


def test_inplace_flag_writes_the_input():
    x = tensor([-1.0, 2])
    assert engine.relu(x, inplace=False) is not x
    assert engine.relu(x, inplace=True) is x
    assert (x.tolist(), x._version) == ([0, 2], 1)


def test_results_that_aten_allocates_itself_are_row_major():
    with engine.plan_only():
        x = engine.ones(2, 3).t()
        assert (2**x).stride() == x.masked_fill(x > 0, 1).stride() == (2, 1)
        assert (x**2).stride() == (1, 3)


DIFFERENTIABLE = [op for op in OPS.values() if op.pointwise and op.derivatives and op.family != "user"]
UNLIKE_PYTORCH = {
    **{
        f"{name}_backward": "PyTorch has no derivative for it"
        for name in ("silu", "mish", "logit", "hardsigmoid")
    },
    "complex": "PyTorch saves both parts, though it needs neither",
    "digamma": "PyTorch's trigamma is finite at its poles",
    "hardsigmoid": "PyTorch's slope is 1/6 in float32",
    "special_ndtr": "PyTorch composes it of other ops, and saves their tensors",
}


def gradients(library, call, sample, arrays, *, overwrite=None):
    """The gradient of each array for a seed of ones, or None if `overwrite` hits a saved tensor."""
    leaves = [library.from_numpy(x.copy()).requires_grad_(x.dtype.kind == "f") for x in arrays]
    tensors = [leaf.clone() for leaf in leaves]
    supply = iter(tensors)
    result = call(*samples.map_likes(sample, lambda like: next(supply)))
    loss = (result * (1 + 2j)).real.sum() if result.is_complex() else result.sum()
    if overwrite is not None:
        with library.no_grad():
            [*tensors, result][overwrite].zero_()
    try:
        loss.backward()
    except RuntimeError:
        if overwrite is None:
            raise
        return None
    return [None if leaf.grad is None else leaf.grad.numpy(force=True) for leaf in leaves]


@pytest.mark.parametrize("op", DIFFERENTIABLE, ids=lambda op: op.name)
def test_gradients_follow_pytorch_at_kinks_and_save_the_same_tensors(op):
    torch = pytest.importorskip("torch")
    form, generator = op_cases.first_form(op), np.random.default_rng(0)
    sides = (
        (engine, lambda args, kwargs: op_cases.call_engine(op, form, args, kwargs)),
        (torch, lambda args, kwargs: op_cases.call_torch(torch, op, form, args, kwargs)),
    )
    if op.name in UNLIKE_PYTORCH:
        pytest.skip(UNLIKE_PYTORCH[op.name])
    for sample in op.samples:
        if op.name == "remainder" and not isinstance(sample.args[0], Like):
            continue  # nor for this overload
        likes = samples.likes_of(sample)
        arrays = [
            np.asarray(
                generator.choice([-1.0, 0, 0.5, 1, 2], samples.shape_of(like, {"m": 9, "n": 11})),
                like.dtype and like.dtype.numpy,
            )
            for like in likes
        ]
        with reference_mode():
            for ours, theirs in zip(*(gradients(*side, sample, arrays) for side in sides), strict=True):
                if theirs is not None:
                    np.testing.assert_allclose(ours, theirs, rtol=1e-9, atol=1e-12, err_msg=str(sample.args))
            for position in range(len(arrays) + 1):
                ours, theirs = (
                    gradients(*side, sample, arrays, overwrite=position) is None for side in sides
                )
                assert ours == theirs, f"tensor {position} of {sample.args} {sample.kwargs}"


def test_masked_fill_of_an_expanded_tensor_fills_an_element_that_is_masked_anywhere():
    row = engine.tensor([1.0, 2.0, 3.0])
    with pytest.warns(UserWarning, match="deprecated"):
        row.expand(2, 3).masked_fill_(engine.tensor([[True, False, False], [False, False, True]]), -1)
    assert (row.tolist(), row._version) == ([-1, 2, -1], 1)
