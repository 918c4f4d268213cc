import subprocess
import sys
from collections import Counter
from itertools import product

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from opscope.engine.backends import cuda
from opscope.engine.backends.cuda import program
from opscope.engine.backends.cuda.kernels.grid import divider
from opscope.engine.backends.cuda.planning import program_for
from opscope.engine.backends.cuda.simulator.memory import GlobalMemory
from opscope.engine.backends.jobs import ArrayRef, LineJob, LoopNest, PointwiseJob, ProductJob, ReductionJob
from opscope.engine.core import dtypes
from opscope.engine.core.device import CUDA, CUDA_SIM
from opscope.engine.core.errors import OpError
from tests.support.cuda_cases import CASES, converted

SAME = converted(dtypes.float32, dtypes.float32)


def copy_job(shape, out_strides, in_strides):
    operands = (ArrayRef(dtypes.float32, out_strides),), (ArrayRef(dtypes.float32, in_strides),)
    return PointwiseJob(LoopNest(shape, *operands), SAME)


def sum_job(shape, out_strides, in_strides):
    reduced = tuple(stride == 0 for stride in out_strides)
    return ReductionJob(
        copy_job(shape, out_strides, in_strides).nest, reduced, "sum", dtypes.float32, SAME, SAME
    )


def facts(job):
    return dict(cuda.schedule(job, CUDA).facts)


LARGEST = 2**31 - 1


@settings(max_examples=500)
@given(st.integers(1, 70) | st.integers(1, LARGEST), st.integers(0, LARGEST))
@example(2**30, 0)
@example(2**30 + 1, 0)
@example(LARGEST, 0)
def test_multiply_and_shift_divides(divisor, dividend):
    multiplier, shift = divider(divisor)
    last = LARGEST // divisor * divisor
    for n in (dividend, divisor - 1, divisor, last - 1, last, LARGEST):
        assert multiplier < 2**32 and ((n * multiplier >> 32) + n) % 2**32 >> shift == n // divisor


def test_contiguous_geometry():
    found = facts(copy_job((2**26,), (4,), (4,)))
    assert found["launch"] == "65,536 blocks of 128 threads"
    assert found["vector width"].startswith("4 × 32 bits") and found["splits"].startswith("none")


def test_a_huge_tensor_is_split_as_aten_splits_it():
    job = copy_job((2**31,), (4,), (4,))
    assert facts(job)["splits"].startswith("4 launches")
    assert [step.places[0].offset_bytes for step in program_for(job).steps()] == [k * 2**31 for k in range(4)]


def test_a_misaligned_piece_is_not_vectorised():
    steps = program_for(copy_job((2**29 + 6,), (4,), (4,))).steps()
    assert [{access.width for access in step.kernel.accesses} - {None} for step in steps] == [{4}, set()]


def test_an_absurd_size_is_still_described_at_once():
    job = copy_job((2**60,), (4,), (4,))
    assert (
        facts(job)["splits"].startswith("2,147,483,648 ")
        and cuda.code(job, "source").count("def kernel") == 1
    )


def test_one_kernel_serves_every_size():
    assert len({cuda.code(copy_job((n, 64), (4, 4 * n), (256, 4)), "source") for n in (16, 100, 5000)}) == 1


@pytest.mark.parametrize(
    "job",
    [
        sum_job((2**26,), (0,), (4,)),
        sum_job((8192, 8192), (0, 4), (2**15, 4)),
        sum_job((2**24, 4), (0, 4), (16, 4)),
    ],
)
def test_a_large_reduction_fills_the_gpu_in_few_passes(job):
    assert cuda.schedule(job, CUDA).workers >= 2**17
    assert len(list(program_for(job).steps())) == 2


@pytest.mark.parametrize(
    "name", ["contiguous-float32", "bias", "strided", "transposed-float32", "sum-outer", "softmax"]
)
def test_worker_of_names_the_thread_that_reads_each_point(name, monkeypatch):
    case, readers, loader = CASES[name](), {}, GlobalMemory.loader
    first = next(iter(program_for(case.job).steps()))

    def recording(self, dtype, width):
        def load(address):
            block = sys._getframe(1).f_globals["cuda"]
            for lane in range(width or 1):
                thread = block.blockIdx.x * first.threads + block.threadIdx.x
                readers.setdefault(address + lane * dtype.itemsize, set()).add(thread)
            return real(address)

        real = loader(self, dtype, width)
        return load

    monkeypatch.setattr(GlobalMemory, "loader", recording)
    cuda.prepare(case.job, CUDA_SIM)(*(array.ctypes.data for array in case.operands), *case.scalars)
    position = 2 if name.startswith("transposed") else 1  # an input that is not staged or broadcast
    array, schedule, shares = case.operands[position], cuda.schedule(case.job, CUDA), Counter()
    for index in product(*map(range, array.shape)):
        address = array.ctypes.data + sum(map(int.__mul__, index, array.strides))
        shares[worker := schedule.worker_of(index[::-1])] += 1
        assert worker in readers[address]
    assert max(shares) < schedule.workers


def test_an_unknown_form_is_refused():
    with pytest.raises(OpError, match="source, ptx, sass"):
        cuda.code(copy_job((4,), (4,), (4,)), "asm")


def test_scheduling_and_source_import_nothing_heavy():
    script = """
import sys
from opscope.engine.backends import cuda
from opscope.engine.backends.jobs import ProductJob
from opscope.engine.core import device, dtypes
job = ProductJob(dtypes.float32, 1, 2, 3, 4, (6, 3, 1), (8, 4, 1), (12, 3, 1), False)
assert cuda.schedule(job, device.CUDA).kernel == "cuBLAS" and "def kernel" in cuda.code(job, "source")
print(*{"numpy", "numba", "llvmlite", "cuda", "nvmath"} & sys.modules.keys())
"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == ""


def test_no_launch_has_more_blocks_than_a_grid_may():
    rows = 2**31 + 5
    lines = copy_job((4096, rows), (4, 4 * 4096), (4, 4 * 4096)).nest
    jobs = [
        *(
            ProductJob(dtype, rows, 1, 1, 1, *[(1, 1, 1)] * 3, False)
            for dtype in (dtypes.int8, dtypes.float32)
        ),
        sum_job((8192, rows), (0, 4), (4, 4 * 8192)),
        *(LineJob(lines, kind, dtypes.float32, SAME, SAME) for kind in ("softmax", "cumsum")),
    ]
    for job in jobs:
        assert [step.blocks for step in program_for(job, use_cublas=True).steps()] == [2**31 - 1, 6]
        assert facts(job)["launch"].endswith("in 2 grids")


@pytest.mark.parametrize("name", ["product-int16", "sum-outer", "sum-all", "cumsum-parts"])
def test_the_launches_of_a_split_grid_cover_it_once(name, monkeypatch):
    case = CASES[name]()
    whole = len(list(program_for(case.job).steps()))
    monkeypatch.setattr(program, "MAX_BLOCKS", 1)
    assert len(list(program_for(case.job).steps())) > whole
    case.check(CUDA_SIM)
