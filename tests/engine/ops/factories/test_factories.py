import subprocess
import sys

import numpy as np
import pytest

from opscope import engine

LIKES = ["empty_like", "zeros_like", "ones_like", "rand_like", "randn_like", "full_like", "randint_like"]


@pytest.mark.parametrize("name", LIKES)
def test_like_keeps_names_dtype_device_and_dim_order(name):
    with engine.plan_only():
        model = engine.empty(2, 6, 4, names=("N", None, "C"), dtype=engine.half, device="cuda")
        made = getattr(engine, name)(model[:, ::2].transpose(0, 2), *[3] * (name in LIKES[-2:]))
    assert (made.names, made.dtype, made.device.type) == (("C", None, "N"), engine.half, "cuda")
    assert made.stride() == (1, 4, 12)


def test_terabytes_are_planned_without_numpy():
    program = """
import sys, engine as e
n = 10**6
with e.plan_only():
    e.manual_seed(1)
    x = e.zeros(n, n)
    made = [e.eye(n), e.rand(n, n), e.randn_like(x.t()), e.randint(5, (n, n)), e.arange(n * n),
            e.linspace(0, 1, n * n), e.cat([x, x])[:n], x.flip(0), x.t().reshape(-1).half().cuda(),
            e.tensor([[1.5]]).expand(n, n).contiguous(), x._lazy_clone().zero_()]
    assert all(t.numel() == n * n and repr(t) for t in made)
assert not {"numpy", "numba"} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", program], check=True)


def test_default_device():
    with engine.default_device("meta"):
        made = [engine.ones(2), engine.tensor([1]), engine.arange(2), engine.as_tensor(np.ones(2))]
        assert {x.device.type for x in made} == {"meta"}
        assert engine.ones(2, device="cpu").new_zeros(2).device.type == "cpu"


def test_out_keeps_its_dtype_and_if_it_can_its_strides():
    out = engine.zeros(3, 2, dtype=engine.int32).t()
    assert engine.eye(2, 3, out=out) is out
    assert (out.tolist(), out.stride(), out._version) == ([[1, 0, 0], [0, 1, 0]], (1, 2), 1)
    assert engine.arange(6, out=out).tolist() == [[0, 1, 2], [3, 4, 5]]
    assert engine.full((7,), 2.5, out=out).tolist() == [2] * 7
    with pytest.raises(engine.OpError, match="int32"):
        engine.ones(2, dtype=engine.float32, out=out)


@pytest.mark.parametrize(
    ("data", "dtype", "shape"),
    [
        (True, "bool", ()),
        ([True, 2], "int64", (2,)),
        ([[1], (2.5,)], "float32", (2, 1)),
        ([1, 1j], "complex64", (2,)),
        ([[], []], "float32", (2, 0)),
        (range(3), "int64", (3,)),
        ([np.float64(1), 2.0], "float64", (2,)),
        ([np.arange(2, dtype=np.int16)] * 3, "int16", (3, 2)),
    ],
)
def test_tensor_infers_dtype_and_shape(data, dtype, shape):
    made = engine.tensor(data)
    assert (made.dtype.name, made.shape, made.tolist()) == (dtype, shape, np.array(data).tolist())


def test_tensor_keeps_every_bit_of_large_integers():
    assert engine.tensor([2**63 - 1, -(2**63)]).tolist() == [2**63 - 1, -(2**63)]
    assert engine.tensor([2**62 + 1, 0.5], dtype=engine.int64).tolist() == [2**62 + 1, 0]


def _endless():
    data = []
    data.append(data)
    return data


@pytest.mark.parametrize(
    ("call", "kind", "message"),
    [
        (lambda: engine.tensor([[1, 2], [3]]), "shape", "ragged"),
        (lambda: engine.tensor([1, [2]]), "shape", "ragged"),
        (lambda: engine.tensor([[1], 2]), "shape", "ragged"),
        (lambda: engine.tensor("12"), "argument", "not str"),
        (lambda: engine.tensor([None]), "argument", "not None"),
        (lambda: engine.tensor(np.array(["a"]), dtype=engine.float32), "dtype", "holds numbers"),
        (lambda: engine.tensor([engine.ones(2)]), "argument", "stack"),
        (lambda: engine.tensor([2**63]), "argument", "overflow"),
        (lambda: engine.tensor([10**400, 1.0]), "argument", "too large"),
        (lambda: engine.tensor([0, float("nan")], dtype=engine.int32), "argument", "overflow"),
        (lambda: engine.tensor([1j], dtype=engine.float32), "dtype", "complex"),
        (lambda: engine.tensor([[[0] * 10**4] * 10**4] * 10**4), "limit", "at most"),
        (lambda: engine.tensor(range(10**30)), "limit", "arange"),
        (lambda: engine.tensor(_endless()), "limit", "levels"),
        (lambda: engine.zeros(-1), "shape", "negative"),
        (lambda: engine.zeros(2**40, 2**40), "limit", "too large"),
        (lambda: engine.zeros(2**55), "limit", "cannot allocate"),
        (lambda: engine.zeros(2, names=("N", "C")), "names", "2 names"),
        (lambda: engine.empty_strided((2,), (1, 1)), "shape", "differ in length"),
        (lambda: engine.arange(0, 1, 0), "argument", "not zero"),
        (lambda: engine.arange(1, 0), "argument", "away"),
        (lambda: engine.arange(float("inf")), "argument", "finite"),
        (lambda: engine.arange(0, 1e300, 1e-300), "limit", "too many"),
        (lambda: engine.linspace(0, 1, -1), "argument", "negative"),
        (lambda: engine.linspace(0, 1j, 2, dtype=engine.float32), "dtype", "cannot give"),
    ],
)
def test_refusals(call, kind, message):
    with pytest.raises(engine.OpError, match=message) as refusal:
        call()
    assert refusal.value.kind == kind


@pytest.mark.parametrize(
    ("call", "expected"),
    [
        (lambda: engine.arange(5, 0, -2), [5, 3, 1]),
        (lambda: engine.arange(2**62, 2**62 + 2), [2**62, 2**62 + 1]),
        (lambda: engine.arange(1, 2.1, 0.5), [1, 1.5, 2]),
        (lambda: engine.arange(3, 3), []),
        (lambda: engine.arange(0, 2.5, dtype=engine.int64), [0, 1]),
        (lambda: engine.arange(0, 2.5, dtype=engine.int32), [0, 1, 2]),
        (lambda: engine.linspace(3, 7, 1), [3]),
        (lambda: engine.linspace(-2.5, 3.7, 4, dtype=engine.int32), [-2, 0, 1, 3]),
        (lambda: engine.linspace(0, 2 + 4j, 3), [0, 1 + 2j, 2 + 4j]),
        (lambda: engine.linspace(0.1, 0.7, 1001, dtype=engine.float64)[::1000], [0.1, 0.7]),
    ],
)
def test_ranges(call, expected):
    assert call().tolist() == expected


def test_a_long_arange_is_right_in_every_threads_share():
    np.testing.assert_array_equal(engine.arange(3, 3_000_000, 3).numpy(), np.arange(3, 3_000_000, 3))
