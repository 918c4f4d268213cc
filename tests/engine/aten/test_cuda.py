"""ATen's launches on a GPU. The numbers follow from its headers."""

import pytest

from opscope.engine.aten.cuda import launch_of
from tests.support.explaining import report_of

VECTORS, UNROLLED, STRIDED = (f"{kind}elementwise_kernel" for kind in ("vectorized_", "unrolled_", ""))


def launch(program):
    return launch_of(report_of(program, "cuda").shown)


@pytest.mark.parametrize(
    ("program", "kernel", "vector", "blocks"),
    [
        ("empty(2**20) + empty(2**20)", VECTORS, 4, 1024),
        ("empty(2**20) * 2", VECTORS, 4, 1024),
        ("empty(2**20, dtype=float16).neg()", VECTORS, 8, 1024),
        ("empty(2**20, dtype=float64).neg()", VECTORS, 2, 1024),
        ("empty(2**20, dtype=int8).fill_(1)", VECTORS, 8, 512),
        ("empty(2**20 + 2)[2:].neg()", VECTORS, 2, 1024),
        ("empty(2**20 + 1)[1:].neg()", UNROLLED, 1, 2048),
        ("empty(2**20) + empty(2**20, dtype=float16)", UNROLLED, 1, 2048),
        ("empty(2**20) > empty(2**20)", VECTORS, 8, 1024),
        ("empty(2**20).half()", VECTORS, 8, 1024),
        ("empty(2**20).double()", UNROLLED, 1, 2048),
        ("empty(1024, 1024) + empty(1024)", STRIDED, 1, 4096),
        ("empty(1024, 1024, dtype=float16).t().contiguous()", STRIDED, 1, 2048),
        ("empty(2**20) * empty(())", STRIDED, 1, 4096),
        ("empty(2**20) * empty((), device='cpu')", VECTORS, 4, 1024),
        ("x = empty(2**20); where(x > 0, x, 0)", STRIDED, 1, 4096),
    ],
)
def test_an_elementwise_launch(program, kernel, vector, blocks):
    found = launch(program)
    assert (found.kernel, found.vector, found.grid, found.block) == (kernel, vector, (blocks,), (128,))


@pytest.mark.parametrize(
    ("program", "grid", "block", "vector"),
    [
        ("empty(4096, 1024).sum(1)", (256, 1), (32, 16), 4),
        ("empty(4096, 1024).sum(0)", (8, 64), (32, 4), 4),
        ("empty(4096, 1023).sum(0)", (32, 16), (32, 16), 1),
        ("empty(2**24).sum()", (1, 528), (512, 1), 4),
        ("empty(4096, 3).sum(1)", (16, 1), (2, 256), 1),
    ],
)
def test_a_reductions_blocks(program, grid, block, vector):
    found = launch(program)
    assert (found.kernel, found.grid, found.block, found.vector) == ("reduce_kernel", grid, block, vector)


def test_a_plain_copy_needs_no_kernel_and_a_huge_op_several():
    assert launch("empty(64, 64).t().clone()").kernel == "cudaMemcpyAsync"
    assert [launch(f"empty({size}).neg()").pieces for size in (2**29, 2**29 + 1, 2**32)] == [1, 2, 8]


def test_the_cpu_has_no_launch():
    assert launch_of(report_of("empty(64).neg()").shown) is None
