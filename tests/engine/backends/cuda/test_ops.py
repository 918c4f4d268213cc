"""The ops of the registry on the device `cuda`: compiled for sm_90, inspected, and run as PTX."""

import math
import random
import re
from functools import cache

import numpy as np
import pytest

from opscope import engine
from opscope.engine.backends import cuda
from opscope.engine.backends.jobs import ProductJob
from opscope.engine.dispatch.registry import OPS
from opscope.engine.dispatch.trace import tracing
from tests.support.cuda_samples import assert_same_results, run_sample, sample_dtype
from tests.support.fake_gpu import assert_lean, needs_extra
from tests.support.registry import restored_registry

BUILT_IN = sorted(name for name in OPS if "::" not in name)
WITH_OWN_KERNELS = {
    *("convolution", "max_pool2d_with_indices", "native_batch_norm"),
    *("index", "index_put", "gather", "scatter", "scatter_add", "masked_select", "sort", "searchsorted"),
}
USE_FLOAT64 = {
    *("cumsum", "cumprod", "logcumsumexp", "linspace"),  # to give the CPU's results
    *("sin", "cos", "tan", "sinc", "polar"),  # libdevice reduces a huge argument so, on a branch of its own
    *("erfinv", "i0", "special_i1", "special_erfcx", "special_log_ndtr", "special_ndtri"),
}
# These work in float64 with functions that libdevice does not inline, and the emulator makes no calls.
NOT_EMULATED = {
    "digamma",
    "lgamma",
    "mvlgamma",
    "polygamma",
    "special_zeta",
    "igamma",
    "igammac",
    "float_power",
}
SLOW = sorted(NOT_EMULATED | {"erfinv", "i0", "sinc", "polar", *(x for x in OPS if x.startswith("special_"))})


@cache
def drawn(seed):
    """Compiling them all takes minutes. Compositions are left out, being many kernels of other ops."""
    draw = random.Random(seed).sample
    plain = [x for x in BUILT_IN if OPS[x].family not in ("network", "indexing", "sorting") and x not in SLOW]
    plain = [x for x in plain if not OPS[x].run.__module__.endswith(".matrices")]
    return {*WITH_OWN_KERNELS, *draw(SLOW, 1), *draw(plain, len(plain) // 4)}


@pytest.mark.parametrize("name", BUILT_IN)
def test_op(name, fake_gpu, pytestconfig):
    op = OPS[name]
    is_drawn = name in drawn(pytestconfig.getoption("--op-seed"))
    if not is_drawn and pytestconfig.getoption("--op-cases") != "all":
        pytest.skip("a run compiles the ops that `--op-seed` draws; `--op-cases all` compiles them all")
    arguments = op, op.samples[0], sample_dtype(op)
    with tracing() as trace:
        got = run_sample(*arguments, "cuda-sim" if name in NOT_EMULATED else "cuda")
    assert_same_results(op, got, run_sample(*arguments, "cpu" if name in NOT_EMULATED else "cuda-sim"))
    for job in {step.job for call in trace.calls for step in call.steps if step.job}:
        if isinstance(job, ProductJob):
            continue
        assert_lean(job)
        if name not in USE_FLOAT64 | NOT_EMULATED and all(
            operand.dtype.real is not engine.float64 for operand in job.nest.operands
        ):
            assert not re.findall(r"\S*\.f64", cuda.code(job, "ptx"))


def test_a_copy_to_the_gpu_and_back_keeps_values_and_strides(fake_gpu):
    host = engine.arange(12.0).reshape(3, 4).t()
    there = host.to("cuda")
    assert there.is_cuda and fake_gpu.is_allocated(there.data_ptr(), 48)
    assert there.cpu().stride() == (1, 4) and there.tolist() == host.tolist()


def test_mixed_devices_are_rejected_but_a_cpu_scalar_is_folded_in(fake_gpu):
    x = engine.ones(24).to("cuda")
    with pytest.raises(engine.OpError, match="cpu"):
        x + engine.ones(24)
    copies = len(fake_gpu.named("cuMemcpyAsync"))
    total = x + engine.tensor(2.0)
    assert len(fake_gpu.named("cuMemcpyAsync")) == copies and total.tolist() == [3] * 24


def test_dlpack_shares_gpu_memory_and_orders_the_streams(fake_gpu):
    x = engine.arange(6.0).reshape(2, 3).to("cuda").t()
    assert x.__dlpack_device__() == (2, 0)
    y = engine.from_dlpack(x)
    assert (y.device, y.data_ptr(), y.stride()) == (x.device, x.data_ptr(), (1, 3))
    assert not fake_gpu.named("cuStreamWaitEvent")
    x.__dlpack__(stream=0x7000)
    assert [call[0] for call in fake_gpu.named("cuStreamWaitEvent")] == [0x7000]


def test_emptying_the_cache_keeps_live_tensors(fake_gpu):
    kept = engine.empty(1000, device="cuda")
    engine.empty(5000, device="cuda")
    engine.cuda.empty_cache()
    assert list(fake_gpu.blocks) == [kept.data_ptr()]


def test_the_random_stream_is_that_of_the_cpu():
    def draws(device):
        engine.manual_seed(3)
        return [engine.rand(37, device=device).tolist(), engine.randint(0, 99, (9,), device=device).tolist()]

    assert draws("cuda-sim") == draws("cpu")


def test_with_no_gpu_nothing_falls_back_to_the_cpu():
    if engine.cuda.is_available():
        pytest.skip("this machine has a GPU")
    for make in (lambda: engine.ones(2, device="cuda"), lambda: engine.ones(2).to("cuda")):
        with pytest.raises(engine.OpError, match="the device cuda is not available") as caught:
            make()
        assert caught.value.kind == "device"


def user_op(function):
    with restored_registry():
        return engine.register("test::f(Tensor x) -> Tensor", function, pointwise=True)


@pytest.mark.parametrize("device", ["cuda-sim", pytest.param("cuda", marks=needs_extra)])
def test_a_user_function(device, request):
    if device == "cuda":
        request.getfixturevalue("fake_gpu")

    def checked(x):
        assert x > 0
        return x

    x = engine.tensor([0.0, 1.0, -4.0, 8.0, 2.0]).to(device)
    got = user_op(lambda x: math.log(x) if x >= 0 else -x)(x)
    np.testing.assert_allclose(got.tolist(), [-math.inf, 0, 4, math.log(8), math.log(2)], rtol=1e-6)
    with pytest.raises(engine.OpError, match="raise or assert"):
        user_op(checked)(x)
    with pytest.raises(engine.OpError, match="numba cannot compile"):
        user_op(lambda x: x.nothing)(x)
