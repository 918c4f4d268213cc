"""A leaf's gradient has PyTorch's strides, in dims of size 1 too: its fused optimizers compare them."""

import pytest
from hypothesis import HealthCheck, given, reject, settings
from hypothesis import strategies as st

from opscope import engine
from opscope.engine.core.dtypes import DType
from opscope.engine.core.strides import MemoryFormat
from opscope.engine.dispatch.op import Form
from opscope.engine.dispatch.registry import OPS
from opscope.engine.dispatch.traits import Trait
from tests.support import op_cases, samples, view_chains
from tests.support.strategies import layouts, one_in

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

SIZES = st.sampled_from([1, 2, 1, 3])
ENDINGS = st.sampled_from(["y.sum().backward()", "y.backward(g)", "(y * g).sum().backward()"])
DIFFERENTIABLE = [
    op
    for op in OPS.values()
    if (op.derivatives or op.composite)
    and op.family != "factory"
    and (op.family != "network" or op.has(Trait.CONTRACTS))  # other layers may differ in dims of size 1
    and engine.float32 in op.dtypes
    and not op.name.endswith(("_backward", "nll_loss_forward"))  # PyTorch leaves arguments of theirs out
]


@pytest.fixture(scope="module")
def torch():
    return pytest.importorskip("torch", reason="PyTorch is the oracle")


def test_a_batch_of_transposed_rows():
    w = engine.zeros(2, 1, 100, requires_grad=True)
    engine.bmm(engine.ones(10, 2, 100).transpose(0, 1), w.transpose(1, 2)).sum().backward()
    assert (w.grad.stride(), w.grad.tolist()) == ((100, 1, 1), [[[10] * 100]] * 2)


@pytest.mark.parametrize(
    ("shape", "strides", "step", "arriving", "expected"),
    [
        ((3, 1, 2, 3, 2), (12, 12, 6, 2, 1), "x.chunk(1)[0]", (12, 1, 6, 2, 1), (12, 1, 6, 2, 1)),
        ((1, 2, 1, 2), (1, 2, 1, 1), "x.split(1)[0]", (4, 1, 4, 2), (1, 2, 1, 1)),
        ((1, 1, 3, 1, 1), (3, 3, 1, 5, 1), "x.unbind()[0]", (3, 1, 3, 3), (3, 3, 1, 3, 3)),
        ((1, 1, 3, 1, 1), (3, 3, 1, 5, 1), "list(x)[0]", (3, 1, 3, 3), (3, 3, 1, 3, 3)),
        ((3, 1, 3), (1, 1, 3), "x.amax(0, keepdim=True)", (3, 3, 1), (1, 9, 3)),
    ],
)
def test_formulas_that_decide_the_strides(shape, strides, step, arriving, expected):
    x = filled(engine, shape, strides).requires_grad_()
    y = eval(step)
    y.backward(filled(engine, y.shape, arriving))
    assert x.grad.stride() == expected


def filled(lib, shape, strides, dtype="float32"):
    tensor = lib.empty_strided(shape, strides, dtype=getattr(lib, dtype))
    return tensor.fill_(int(tensor.is_floating_point()))


def assert_same_strides(torch, data, forward):
    """`forward(lib)` gives the leaves, and a result that depends on them."""
    ending = data.draw(ENDINGS)
    try:
        theirs, y = forward(torch)
        strides, _ = data.draw(layouts(tuple(y.shape), dense=True))
        exec(ending, {"y": y, "g": torch.empty_strided(y.shape, strides, dtype=y.dtype)})
    except RuntimeError:  # an argument, or an integer result, has no derivative there
        reject()
    with engine.plan_only():
        ours, y = forward(engine)
        exec(ending, {"y": y, "g": engine.empty_strided(y.shape, strides, dtype=y.dtype)})
    assert grad_strides(ours) == grad_strides(theirs)


def grad_strides(leaves):
    return [None if leaf.grad is None else leaf.grad.stride() for leaf in leaves]


@pytest.mark.parametrize("op", DIFFERENTIABLE, ids=lambda op: op.name)
@settings(max_examples=6, suppress_health_check=list(HealthCheck))
@given(data=st.data())
def test_each_op(torch, op, data):
    if not op_cases.torch_has(torch, op):
        pytest.skip("this PyTorch has no named tensors")
    sample, form = data.draw(st.sampled_from(op.samples)), op_cases.first_form(op)
    sizes, operands = {letter: data.draw(SIZES) for letter in samples.letters_of(sample)}, []
    for like in samples.likes_of(sample):
        shape = samples.shape_of(like, sizes)
        order = data.draw(st.permutations(range(len(shape)))) if data.draw(one_in(3)) else None
        shape = tuple(shape[order.index(dim)] for dim in range(len(shape))) if order else shape
        strides, _ = data.draw(layouts(shape, dense=True))
        operands.append((order, shape, strides, (like.dtype or engine.float32).name))

    def forward(lib):
        supply, leaves = iter(operands), []

        def operand(like):
            order, *layout = next(supply)
            tensor = filled(lib, *layout)
            if tensor.is_floating_point():
                leaves.append(tensor.requires_grad_())
            return tensor.permute(order) if order else tensor

        def translated(value):
            is_named = isinstance(value, DType | MemoryFormat)
            return getattr(lib, getattr(value, "value", value.name)) if is_named else value

        args, kwargs = op_cases.convert(samples.map_likes(sample, operand), translated)
        args = (args[0].clone(), *args[1:]) if form is Form.INPLACE else args
        if lib is engine:
            result = op_cases.call_engine(op, form, args, kwargs)
        else:
            result = op_cases.call_torch(lib, op, form, args, kwargs)
        return leaves, result if isinstance(result, lib.Tensor) else result[0]

    assert_same_strides(torch, data, forward)


COMBINATIONS = [
    "x + b", "b + x", "x * b", "x - b", "x + x", "x * x", "x + a.sum()", "x.exp() + x", "x + x.relu()",
    "x * 2", "x.sum(0, keepdim=True)", "x.mean(-1)", "x.softmax(-1)", "x.clone().mul_(2)",
]  # fmt: skip


@settings(max_examples=150)
@given(data=st.data())
def test_chains_that_share_gradients(torch, data):
    shape = tuple(data.draw(st.lists(SIZES, min_size=1, max_size=4)))
    strides = [data.draw(layouts(shape, overlapping=False))[0] for _ in range(2)]
    steps = []

    def forward(lib):
        a, b = (filled(lib, shape, own).requires_grad_() for own in strides)
        scope = {"lib": lib, "a": a, "b": b, "x": a}
        for _ in range(data.draw(st.integers(1, 4)) if lib is torch else 0):
            step = data.draw(st.sampled_from(COMBINATIONS) | view_chains.steps(tuple(scope["x"].shape)))
            try:
                x = eval(step, scope)
            except (RuntimeError, IndexError, ValueError):
                continue
            if x.requires_grad and x.numel():
                scope["x"] = x
                steps.append(step)
        for step in steps if lib is engine else ():
            scope["x"] = eval(step, scope)
        return (a, b), scope["x"]

    assert_same_strides(torch, data, forward)
