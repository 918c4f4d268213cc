import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
from hypothesis import given
from hypothesis import strategies as st

from opscope import engine
from opscope.engine.dispatch.trace import tracing


def leaf(*shape, **options):
    count = engine.empty(shape).numel()
    return engine.arange(1.0, count + 1, dtype=engine.float64).reshape(shape).requires_grad_(**options)


def refused(match):
    return pytest.raises(engine.OpError, match=match, check=lambda error: error.kind == "autograd")


def test_gradients_undo_broadcasting_and_promotion():
    a, b = leaf(2, 3), engine.ones(3, requires_grad=True)
    (a * b).sum().backward()
    assert (b.grad.tolist(), b.grad.dtype) == ([5, 7, 9], engine.float32)
    assert a.grad.tolist() == [[1] * 3] * 2


def test_gradients_accumulate_over_paths_and_calls():
    a = leaf(2)
    y = (a * a + a).sum()
    y.backward(retain_graph=True)
    y.backward()
    assert a.grad.tolist() == [6, 10]
    with refused("retain_graph"):
        y.backward()


def test_a_gradient_has_the_strides_of_a_dense_leaf():
    w = engine.ones(4, 3).t().requires_grad_()
    (w * 2).sum().backward()
    assert w.grad.stride() == (1, 3)


def test_a_named_output_can_be_differentiated():
    a = engine.ones(2, 3, names=("N", "C"), requires_grad=True)
    (a * 3).sum("C").sum().backward()
    assert a.grad.tolist() == [[3] * 3] * 2


def test_writing_a_saved_tensor_is_an_error_but_writing_another_is_not():
    a = leaf(3)
    (a * 2).add_(1).sum().backward()
    y = a.exp()
    y[0] = 1
    with refused("saved by exp .* version 0"):
        y.sum().backward()


@pytest.mark.parametrize("view", [lambda a: a, lambda a: a[1:]])
def test_a_leaf_is_written_only_under_no_grad(view):
    a = leaf(3)
    with refused("leaf"):
        view(a).add_(1)
    with engine.no_grad():
        view(a).add_(1)
    assert a.is_leaf and a.requires_grad and a.tolist()[-1] == 4


def test_what_does_not_record():
    a = leaf(3)
    with engine.no_grad():
        assert not (a * 2).requires_grad
    assert not any(x.requires_grad for x in (a.detach(), a > 1, engine.zeros_like(a)))
    assert a.detach().data_ptr() == a.data_ptr()


def test_refusals():
    a = leaf(3)
    with refused("needs a gradient"):
        (a * 2).backward()
    with refused("does not require grad"):
        engine.ones(1).backward()
    with refused("out="):
        engine.add(a, a, out=engine.empty(3))
    with refused("floating-point"):
        engine.arange(3).requires_grad_()


def test_backward_calls_are_traced_with_the_stride_zero_gradient_of_sum():
    with engine.plan_only(), tracing() as trace:
        a = engine.ones(2, 3, requires_grad=True)
        (a * a).sum().backward()
    product = next(call for call in trace.calls if call.is_backward and call.op.name == "mul")
    grad = next(operand for operand in product.main_step.plan.inputs if operand.label == "grad")
    assert grad.meta.strides == (0, 0)


def test_a_long_chain_needs_no_recursion():
    y = a = leaf(1)
    for _ in range(3000):
        y = y + 1
    y.backward()
    assert a.grad.tolist() == [1]


VIEWS = ["x", "x.t()", "x[1]", "x[:, ::2]", "x.diagonal()", "x.view(-1)[3:7]", "x[:, None, 1]"]
READS = [*VIEWS, "x[0].expand(2, 4)", "x.unfold(1, 2, 1)"]
WRITES = ["{}.mul_(3)", "{}.add_(b)", "{}.copy_(b * b)", "{}.zero_()", "{}.sub_(b * 2).neg_()"]


@given(
    st.sampled_from(["a * 2", "lib.ones(4, 4)"]),
    st.sampled_from(READS),
    st.lists(st.builds(str.format, st.sampled_from(WRITES), st.sampled_from(VIEWS)), min_size=1, max_size=3),
)
def test_writes_through_views_match_torch(base, read, writes):
    torch = pytest.importorskip("torch", reason="compares with PyTorch")
    lines = [
        "a = lib.arange(16.0).reshape(4, 4).requires_grad_(); b = lib.tensor(1.5, requires_grad=True)",
        f"x = {base}",
        f"early = {read}",
        *writes,
        "((early * early).sum() + x.sum() + a.sum() + b).backward()",
        "grads = a.grad.tolist(), b.grad.tolist()",
    ]
    ours, theirs = {"lib": engine}, {"lib": torch}
    exec("\n".join(lines), ours)
    exec("\n".join(lines), theirs)
    assert ours["grads"] == theirs["grads"], lines


@pytest.mark.parametrize("decorator", [engine.no_grad, engine.no_grad()])
def test_no_grad_decorates_a_function(decorator):
    double = decorator(lambda x: x * 2)
    assert [double(leaf(1)).requires_grad for _ in range(2)] == [False, False]
    assert engine.is_grad_enabled()


@pytest.mark.parametrize(
    ("make", "is_in_force"),
    [
        (engine.no_grad, lambda: not engine.is_grad_enabled()),
        (engine.plan_only, lambda: not engine.empty(1).storage.has_data),
        (lambda: engine.default_device("meta"), lambda: engine.empty(1).device == "meta"),
    ],
)
def test_a_block_can_be_entered_again_and_inside_itself(make, is_in_force):
    block = make()
    for _ in range(2):
        with block:
            with block:
                assert is_in_force()
            assert is_in_force()
        assert not is_in_force()


@pytest.mark.parametrize("decorator", [engine.no_grad, engine.no_grad()])
def test_no_grad_holds_inside_a_generator_and_not_between_its_steps(decorator):
    seen = []

    @decorator
    def steps():
        try:
            seen.append((yield engine.is_grad_enabled()))
            yield engine.is_grad_enabled()
        except KeyError:
            return engine.is_grad_enabled()
        finally:
            seen.append(engine.is_grad_enabled())

    thrown, closed = steps(), steps()
    assert [next(thrown), engine.is_grad_enabled(), thrown.send("sent")] == [False, True, False]
    with pytest.raises(StopIteration, check=lambda stop: stop.value is False):
        thrown.throw(KeyError())
    next(closed)
    closed.close()
    assert seen == ["sent", False, False] and engine.is_grad_enabled()


def test_threads_that_share_a_leaf_lose_no_gradient():
    w, interval = engine.zeros(20_000, requires_grad=True), sys.getswitchinterval()

    def work(_):
        for _ in range(200):
            w.sum().backward()

    sys.setswitchinterval(1e-5)
    try:
        with ThreadPoolExecutor(4) as pool:
            list(pool.map(work, range(4)))
    finally:
        sys.setswitchinterval(interval)
    assert set(w.grad.tolist()) == {800}


PIECES = ["y.chunk(2)", "y.split(1)", "y.split([1, 1])", "y.unbind()", "list(y)"]


def runs(lib, program):
    scope = {"lib": lib, "x": lib.ones(2, 2, requires_grad=True), "c": lib.ones(2, 2)}
    try:
        exec(program, scope)
    except RuntimeError as error:
        assert lib is not engine or error.kind == "autograd"
        return False
    return True


@pytest.mark.parametrize("lib", ["opscope.engine", "torch"])
@pytest.mark.parametrize(
    ("program", "is_valid"),
    [
        *((f"y = x * 1; a, b = {pieces}; a.mul_(2)", False) for pieces in PIECES),
        ("a, b = (x * 1).chunk(2); a[0, 1] = 5", False),
        ("a, b = (x * 1).chunk(2); a.t().zero_()", False),
        ("a, b = c.chunk(2); a.add_(x[0])", False),
        ("y = x * 1; a, b = y.chunk(2); y.mul_(2); a.sum()", False),
        ("y = x * 1; a, b = y.chunk(2); y[1].mul_(2); a.backward(c[:1])", False),
        ("a, b = c.chunk(2); a.mul_(2); (b * x).sum().backward()", True),
        ("a, b = (x * 1).chunk(2); a.clone().mul_(2).sum().backward(); b.detach().mul_(2)", True),
        ("a, b = (x * 1).chunk(2)\nwith lib.no_grad(): a.mul_(2)", True),
        ("y = x * 1; y.mul_(2); y.chunk(2)[0].sum().backward()", True),
        *(
            (f"y = (x * c).sum(); c.{relayout}; y.backward()", False)
            for relayout in ("t_()", "transpose_(0, 1)", "unsqueeze_(0)", "squeeze_()", "resize_(4)")
        ),
        ("y = (x + c).sum(); c.t_(); y.backward()", True),
    ],
)
def test_writes_that_autograd_cannot_follow_are_refused(lib, program, is_valid):
    assert runs(pytest.importorskip(lib, reason="PyTorch confirms the table"), program) == is_valid


@pytest.mark.parametrize("write", ["view.add_(x)", "view.copy_(x)", "view[0] = x[0]", "view[:1].mul_(x[0])"])
def test_no_gradient_goes_into_a_view_that_was_made_under_no_grad(write):
    x, base = engine.ones(2, requires_grad=True), engine.zeros(4)
    with engine.no_grad():
        view = base[:2]
    with pytest.raises(engine.OpError, match="view made under no_grad"):
        exec(write, {"view": view, "x": x})
    assert view.add_(1).tolist() == [1, 1] and not base.requires_grad


def test_a_copy_that_was_made_under_no_grad_is_no_view():
    x = engine.ones(4, requires_grad=True)
    with engine.no_grad():
        copy = engine.ones(2, 2).t().reshape(4)
    copy.add_(x).sum().backward()
    assert x.grad.tolist() == [1] * 4
