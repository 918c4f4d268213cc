import math

import pytest

from opscope import engine
from opscope.engine import OpError, Scalar, SchemaError, Tensor
from opscope.engine.dispatch.registry import find_op
from opscope.workbench.language import parse, run_program
from tests.support.registry import restored_registry


@pytest.fixture(autouse=True)
def _forget_registered_ops():
    with restored_registry():
        yield


def test_a_callable_becomes_an_op_with_checked_arguments_and_gradients():
    scale = engine.register("my::scale(Tensor self, *, Scalar by=2) -> Tensor", lambda x, *, by: x * by)
    a = engine.ones(2, requires_grad=True)
    scale(a, by=3).sum().backward()
    assert (scale(a).tolist(), a.grad.tolist()) == ([2, 2], [3, 3])
    assert find_op("scale") is find_op("my::scale")
    with pytest.raises(OpError, match="`by` to be Scalar"):
        scale(a, by="x")


@pytest.mark.parametrize("name", ["my::gather", "gather"])
def test_a_plugin_keeps_a_name_that_the_engine_has_gained(name):
    engine.register(f"{name}(Tensor x) -> Tensor", lambda x: x + 5)
    with pytest.raises(SchemaError, match="already registered"):
        engine.register(f"{name}(Tensor x) -> Tensor", lambda x: x)
    assert find_op("gather").family == "user"
    for text in (
        "gather(ones(1))",
        "torch.gather(ones(1))",
        "torch.ops.aten.gather(ones(1) * 6, 0, tensor([0]))",
    ):
        assert run_program(parse(text)).value.tolist() == [6]
    assert engine.take_along_dim(engine.arange(3), engine.tensor([2]), 0).tolist() == [2]


def test_a_registered_op_never_shadows_a_reserved_one():
    engine.register("my::add(Tensor x) -> Tensor", lambda x: x)
    assert find_op("add").family == "binary"
    with pytest.raises(SchemaError, match="already registered"):
        engine.register("my::add(Tensor x) -> Tensor", lambda x: x)


@pytest.mark.parametrize(
    "returns", ["Scalar[]", "Scalar[3]", "Scalar[]?", "Scalar[][]", "(Tensor, Scalar[])", "Dict(str, Scalar)"]
)
def test_a_kernel_may_not_return_a_list_of_scalars(returns):
    with pytest.raises(SchemaError, match=r"int\[\], float\[\] or Tensor"):
        engine.register(f"my::f(Tensor x) -> {returns}", lambda x: [])


@pytest.mark.parametrize("returns", [list[Scalar], list[int | float] | None, tuple[Tensor, list[Scalar]]])
def test_nor_when_the_schema_is_inferred(returns):
    def kernel(x: Tensor) -> returns: ...

    with pytest.raises(SchemaError, match=r"Scalar\[\]"):
        engine.register("my::f", kernel)


def test_scalar_returns_and_scalar_list_arguments_are_fine():
    def total(values: list[Scalar], extra: Tensor | None = None, *, start: int = 1) -> Scalar:
        return sum(values, start)

    assert engine.register("my::total", total)([1, 2.5]) == 4.5
    expected = "my::total(Scalar[] values, Tensor? extra=None, *, int start=1) -> Scalar"
    assert find_op("total").schemas == (expected,)


def test_legacy_ops_get_through_with_a_warning():
    with pytest.warns(DeprecationWarning, match="Scalar"):
        old = engine.register("my::old(Tensor x) -> Scalar[]", lambda x: [1, 2.0], legacy=True)
    assert old(engine.ones(1)) == [1, 2.0]


@pytest.mark.parametrize(
    ("returns", "value"),
    [
        ("Tensor", 1),
        ("int[]", [1, 2.5]),
        ("Scalar", engine.Tensor),
        ("(int, int)", (1,)),
        ("()", 1),
        ("int[2]", 1),
    ],
)
def test_what_a_kernel_returns_is_checked(returns, value):
    with pytest.raises(SchemaError, match="is declared to return"):
        engine.register(f"my::f() -> {returns}", lambda: value)()


def test_a_scalar_function_becomes_a_pointwise_kernel():
    def softshrink(x, bound):
        if abs(x) <= bound:
            return 0.0
        return x - math.copysign(bound, x)

    shrink = engine.register("my::shrink(Tensor x, float bound=0.5) -> Tensor", softshrink, pointwise=True)
    x = engine.tensor([[-2.0, 0.25], [1.0, 3.0]], names=("N", "C")).t()
    result = shrink(x)
    assert (result.tolist(), result.stride(), result.names) == ([[-1.5, 0.5], [0, 2.5]], (1, 2), ("C", "N"))
    assert find_op("shrink").reference(x=x.numpy(), bound=0.5).tolist() == result.tolist()
    with pytest.raises(OpError, match="without a derivative"):
        shrink(engine.ones(1, requires_grad=True)).backward()


@pytest.mark.parametrize(
    "schema",
    [
        "manual_seed(Tensor x) -> Tensor",
        "t::f(Tensor self, Tensor input) -> Tensor",
        "t::f(int[999999999] x=1) -> Tensor",
        "t::f(int[60][60][60][60][60][60] x=1) -> Tensor",
    ],
)
def test_taken_names_and_vast_defaults_are_refused(schema):
    with pytest.raises(engine.SchemaError):
        engine.register(schema, lambda *args: None)
