"""The `_foreach_` functions, the fused optimiser steps and the grouped product, against PyTorch."""

import numpy as np
import pytest

from opscope import engine
from opscope.engine.dispatch.aten_names import FOREACH, public_name
from opscope.engine.dispatch.registry import FUNCTIONS, SPELLINGS
from tests.support.tracing import traced


def test_each_is_pytorchs_and_stands_for_an_op():
    torch = pytest.importorskip("torch")
    ours = {name for name in FUNCTIONS if name.startswith(FOREACH)}
    assert ours == {name for name in dir(torch) if name.startswith(FOREACH)} - {"_foreach_powsum"}
    assert all(public_name(name) in SPELLINGS for name in ours)


@pytest.mark.parametrize(
    "call",
    [
        "add(a, b, alpha=2)",
        "mul_(a, [2, 0.5])",
        "div(a, b[1][0])",
        "sub(a, scalar=1)",
        "addcmul_(a, b, b, [2, 3])",
        "addcdiv(a, b, b, lib.tensor([2.0, 3.0]))",
        "addcmul(a, b, b, value=2)",
        "lerp(a, b, 0.25)",
        "maximum(a, 1.5)",
        "norm(a, 1, lib.float64)",
        "pow(2, a)",
        "copy_(a, b)",
    ],
)
def test_the_ways_to_call_them(call):
    def outcome(lib):
        a, b = ([lib.tensor([[1.0, 2.0]]) * k, lib.tensor([4.0, 0.5, 2.0]) * k] for k in (1, 2))
        results = eval(f"lib._foreach_{call}", {"lib": lib, "a": a, "b": b})
        return [(str(x.dtype)[-7:], x.tolist()) for x in (*results, *a)]

    assert outcome(engine) == outcome(pytest.importorskip("torch"))


@pytest.mark.parametrize("call", ["add([], 1)", "add([x], [x, x])", "add([x], x)", "neg_([1])", "neg(x)"])
def test_lists_must_match(call):
    with pytest.raises(engine.OpError, match="_foreach_"):
        eval(f"engine._foreach_{call}", {"engine": engine, "x": engine.empty(2)})


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("Adam", {"amsgrad": True, "maximize": True}),
        ("SGD", {"momentum": 0.9, "nesterov": True}),
        ("Adagrad", {"lr_decay": 0.1}),
    ],
)
def test_fused_steps(name, options):
    torch = pytest.importorskip("torch")
    weight = torch.linspace(-1, 1, 20, requires_grad=True)
    optimiser = getattr(torch.optim, name)([weight], lr=0.1, weight_decay=0.1, fused=True, **options)

    def steps():
        for k in (3, -1):
            weight.grad = weight.detach() * k
            optimiser.step()

    found = traced(steps, against="engine").to_json()
    assert found["engine"]["mismatches"] == found["engine"]["unsupported"] == []
    assert f"_fused_{name.lower()}_" in {call["op"] for call in found["calls"]}


@pytest.mark.parametrize("shapes", [((8, 4), (2, 4, 12)), ((2, 8, 4), (4, 8)), ((4, 8), (8, 12))])
def test_grouped_products_and_their_gradients(shapes):
    def outcome(lib):
        a, b = (lib.arange(float(np.prod(x))).view(x).requires_grad_() for x in shapes)
        result = lib._grouped_mm(a, b, lib.tensor([4, 8], dtype=lib.int32))
        return [x.tolist() for x in (result, *lib.autograd.grad(result, (a, b), lib.ones_like(result)))]

    assert outcome(engine) == outcome(pytest.importorskip("torch"))
