"""The tests that need a GPU. `python benchmarks/gpu_report.py` runs them."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from opscope import engine
from opscope.engine.backends import cuda
from opscope.engine.core import dtypes
from opscope.engine.core.device import CUDA
from opscope.engine.dispatch.registry import OPS
from tests.support import cuda_cases as cases
from tests.support.array_strategies import products
from tests.support.cuda_samples import assert_same_results, run_sample, sample_dtype

SIDE = 2048  # enough blocks to fill the card many times over, so that a race can show

LARGE = {
    "contiguous": lambda: cases.contiguous("float32", SIDE * SIDE + 3),
    "transposed": lambda: cases.multiply_add(
        cases.data((SIDE, SIDE + 1)).T, cases.data((SIDE + 1, SIDE)), None
    ),
    "sum-all": lambda: cases.reduction(cases.data(SIDE * SIDE, "int64"), (0,), None),
    "sum-inner": lambda: cases.reduction(cases.data((SIDE, SIDE)), (1,), None, tolerance=1e-4),
    "sum-outer": lambda: cases.reduction(cases.data((SIDE, SIDE)), (0,), None, tolerance=1e-4),
    "argmax": lambda: cases.reduction(cases.data((3, SIDE * SIDE), "int8"), (1,), None, "argmax"),
    "softmax": lambda: cases.line(cases.data((SIDE, SIDE)), "softmax", None, overwrite=True),
    "cumsum": lambda: cases.line(cases.data((3, SIDE * SIDE + 1), "int64"), "cumsum", None, overwrite=True),
    "product": lambda: cases.product(*(cases.data((2, SIDE // 8, SIDE // 8), "int32", k) for k in range(3))),
}


@pytest.mark.parametrize(
    "make", [*cases.CASES.values(), *LARGE.values()], ids=[*cases.CASES, *map("large-{}".format, LARGE)]
)
def test_kernel(make):
    make().check(CUDA)


@pytest.mark.parametrize("name", sorted(name for name in OPS if "::" not in name))
def test_op_agrees_with_the_simulator(name):
    op = OPS[name]
    arguments = op, op.samples[0], sample_dtype(op)
    assert_same_results(op, run_sample(*arguments, "cuda"), run_sample(*arguments, "cuda-sim"))


@pytest.mark.parametrize("dtype", [*dtypes.FLOATS, *dtypes.COMPLEXES], ids=str)
@settings(max_examples=25)
@given(st.data())
def test_cublas_layouts(dtype, data):
    data.draw(products(dtype.numpy, 3e-2 if dtype.is_half else 1e-4)).check(CUDA)


def test_a_sum_repeats_exactly():
    x = engine.randn(SIDE, SIDE, device="cuda")
    assert len({x.sum().item() for _ in range(20)}) == 1


def test_offsets_beyond_32_bits():
    count = 2**31 + 5
    x = engine.ones(count, dtype=engine.uint8, device="cuda")
    x[-1] = 7
    x += 1
    assert (x.sum().item(), x.argmax().item()) == (2 * count + 6, count - 1)


def test_running_out_of_memory_is_an_error_that_leaves_the_gpu_usable():
    with pytest.raises(engine.OpError, match="cannot allocate"):
        engine.empty(2**42, device="cuda")
    assert engine.ones(3, device="cuda").sum().item() == 3


def test_threads_share_the_gpu():
    def work(k):
        return (engine.full((1000,), float(k), device="cuda") * 2).sum().item()

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(work, range(40))) == [2000 * k for k in range(40)]


def test_events_measure_time():
    x = engine.ones(SIDE, SIDE, device="cuda")
    x.add_(1)
    assert 0 < cuda.elapsed_seconds(lambda: x.add_(1)) < 1


def test_dlpack_with_torch_on_a_side_stream():
    torch = pytest.importorskip("torch")
    if not torch.cuda.is_available():
        pytest.skip("this build of torch has no CUDA")
    side = torch.cuda.Stream()
    with torch.cuda.stream(side):
        theirs = torch.arange(12.0, device="cuda").reshape(3, 4).t()
        ours = engine.from_dlpack(theirs)
        assert (ours.data_ptr(), ours.stride()) == (theirs.data_ptr(), theirs.stride())
        doubled = torch.from_dlpack(ours * 2)
        with engine.cuda.stream(side.cuda_stream):
            ours.add_(1)
        np.testing.assert_array_equal(doubled.cpu(), 2 * (theirs.cpu() - 1))
