"""What reductions promise beyond agreeing with PyTorch: accuracy, steps, names and overlap."""

import math

import numpy as np
import pytest

from opscope import engine
from opscope.engine.backends.jobs import ReductionJob
from opscope.engine.dispatch.trace import tracing


def last_call(function):
    with engine.plan_only(), tracing() as trace:
        function()
    return trace.calls[-1]


def refusal(function):
    with pytest.raises(engine.OpError) as caught, engine.plan_only():
        function()
    return caught.value.kind


@pytest.mark.parametrize("dim", [0, 1])
def test_a_long_float32_sum_is_as_accurate_as_a_pairwise_one(dim):
    data = np.random.default_rng(0).random((2_000_000, 2), np.float32)
    data = data.T.copy() if dim else data
    np.testing.assert_allclose(engine.from_numpy(data).sum(dim).numpy(), data.sum(dim, np.float64), rtol=5e-7)


def test_half_types_accumulate_in_float32():
    ones = engine.ones(4096, dtype=engine.bfloat16)  # a bfloat16 total would stick at 256
    assert (ones.sum().item(), ones.cumsum(0)[-1].item()) == (4096, 4096)
    assert engine.full((8,), 60000.0, dtype=engine.float16).mean().item() == 60000


def test_a_long_float32_cumsum_does_not_drift():
    tenths = engine.full((1_000_000,), 0.1)
    assert tenths.cumsum(0)[-1].item() == pytest.approx(100_000, rel=1e-7)


@pytest.mark.parametrize(("dtype", "offset"), [("float32", 2.0**23), ("float64", 2.0**52)])
def test_variance_survives_a_large_mean(dtype, offset):
    data = np.array([0, 1, 1, 0, 3, 0, 2] * 3, dtype)
    assert engine.from_numpy(data + offset).var().item() == pytest.approx(data.var(ddof=1), rel=1e-6)
    assert engine.from_numpy(np.full(1001, 0.1, dtype)).var().item() == 0


def test_variance_warns_when_it_has_no_degrees_of_freedom():
    with pytest.warns(UserWarning, match="degrees of freedom"):
        assert math.isnan(engine.ones(1).var().item())


def test_logsumexp_neither_overflows_nor_turns_infinities_into_nan():
    inf = math.inf
    rows = engine.tensor([[1000.0, 1000.0], [-inf, -inf], [inf, 0.0], [-1000.0, -inf]])
    assert rows.logsumexp(1).tolist() == pytest.approx([1000 + math.log(2), -inf, inf, -1000])


def test_the_plan_shows_atens_cast_while_the_job_reads_the_real_tensor():
    step = last_call(lambda: engine.empty(4, 6, dtype=engine.int16)[:, ::2].sum(1)).main_step
    assert (step.plan.inputs[0].dtype, step.plan.inputs[0].stride_bytes) == (engine.int64, (8, 24))
    assert (step.job.nest.inputs[0].dtype, step.job.nest.inputs[0].stride_bytes) == (engine.int16, (4, 12))


def test_the_plan_of_a_half_mean_on_the_cpu_is_in_float32():
    step = last_call(lambda: engine.empty(4, 6, dtype=engine.half).mean(1)).main_step
    assert [operand.stride_bytes for operand in step.plan.operands] == [(0, 4), (4, 24)]
    assert [operand.stride_bytes for operand in step.job.nest.operands] == [(0, 2), (2, 12)]


def test_a_gpu_reads_half_into_float32_without_a_temporary():
    def temporary(device):
        call = last_call(lambda: engine.empty(4, dtype=engine.half, device=device).sum(dtype=engine.float32))
        return call.main_step.plan.inputs[0].temporary

    assert temporary("cpu") and not temporary("cuda")


@pytest.mark.parametrize(("name", "titles"), [("var", ["mean", "var"]), ("logsumexp", ["amax", "sum"])])
def test_two_pass_reductions_show_both_and_keep_no_full_size_temporary(name, titles):
    call = last_call(lambda: getattr(engine.empty(100, 200), name)(1))
    passes = [step for step in call.steps if isinstance(step.job, ReductionJob)]
    assert [step.title for step in passes] == titles
    assert call.main_step is passes[1] and len(passes[1].job.nest.inputs) == 2
    assert all(step.plan.outputs[0].meta.numel == 100 for step in call.steps)


def test_dims_by_name():
    with engine.plan_only():
        x = engine.empty(2, 3, 4, names=("N", "C", "L"))
        assert x.sum(["N", "L"]).names == x.logsumexp(("L", 0)).names == ("C",)
        assert x.var("C", keepdim=True).names == x.softmax("C").names == x.cumsum("L").names == x.names
        assert [part.names for part in x.max("C")] == [("N", "L")] * 2
        assert engine.mean(x, "N", out=engine.empty(0)).names == ("C", "L")
    assert refusal(lambda: x.sum("H")) == "names"
    assert refusal(lambda: x.sum(["N", 0])) == "argument"
    assert refusal(lambda: engine.sum(x, "N", out=engine.empty(3, 4, names=("A", "B")))) == "names"


def test_out_must_be_on_the_inputs_device():
    assert refusal(lambda: engine.sum(engine.empty(2, 2), 0, out=engine.empty(2, device="cuda"))) == "device"


def test_an_out_inside_the_input_warns_and_the_input_is_read_first():
    for _ in range(2):  # the second call finds its plan in the cache
        x = engine.arange(9.0).view(3, 3)
        assert engine.sum(x, 1, out=x.clone()[2]).tolist() == [3, 12, 21]
        with pytest.warns(engine.OverlapWarning):
            assert engine.sum(x, 1, out=x[2]).tolist() == [3, 12, 21]


def test_cumsum_refuses_the_overlap_that_aten_sees_and_survives_the_rest():
    x = engine.ones(8)
    assert refusal(lambda: engine.cumsum(x[:-1], 0, out=x[1:])) == "overlap"
    with pytest.warns(engine.OverlapWarning):
        assert engine.cumsum(x[:6:2], 0, out=x[2::2]).tolist() == [1, 2, 3]


def test_the_gradient_of_sum_has_stride_zero():
    with tracing() as trace:
        engine.ones(2, 3, requires_grad=True).sum().backward()
    (expand,) = [call for call in trace.calls if call.is_backward and call.op.name == "expand"]
    assert expand.results[0].meta.strides == (0, 0)


@pytest.mark.parametrize("name", ["max", "prod", "std", "norm", "amin", "mean"])
def test_backward_of_a_full_reduction_can_be_planned_without_data(name):
    with engine.plan_only():
        x = engine.empty(2, 3, requires_grad=True)
        getattr(x, name)().backward()
    assert x.grad.shape == (2, 3)


def test_max_along_a_dim_saves_its_indices_alone():
    x = engine.tensor([[1.0, 5.0], [4.0, 4.0]], requires_grad=True)
    copy = x.clone()
    values = copy.max(1).values
    copy.add_(1)
    values.add_(1).sum().backward()
    assert x.grad.tolist() == [[0, 1], [1, 0]]
