"""A matrix times a vector, where both fit the cache: a dot product for each row, a few rows at a time.

Holding BLAS to one thread, and letting it go again, would take a third of such a product's time.
"""

from opscope.engine.backends.blas_layout import transposed_product
from opscope.engine.backends.cpu import kernels, sharing, walk
from opscope.engine.backends.cpu.language import Generated
from opscope.engine.backends.cpu.product.generic import scaled
from opscope.engine.backends.cpu.product.panel_plan import host
from opscope.engine.backends.cpu.tile import Tile
from opscope.engine.backends.jobs import Launch, ProductJob
from opscope.engine.backends.loops import Variable
from opscope.engine.core.dtypes import float32, float64
from opscope.engine.core.strides import ceil_div

ROWS = 4  # they share each load of the vector
_WORK = range(1 << 13, 1 << 19)  # multiplications
_LENGTHS = range(16, 1 << 12)  # of a row; a longer one would round too often in each lane


def by_rows(job: ProductJob) -> ProductJob:
    return transposed_product(job) if job.m == 1 else job


def suits_dots(job: ProductJob) -> bool:
    job = by_rows(job)
    is_dense = job.a_strides[2] == job.b_strides[1] == 1 and job.dtype in (float32, float64)
    return job.batch == job.n == 1 and is_dense and job.m * job.k in _WORK and job.k in _LENGTHS


def chunks_of(job: ProductJob) -> int:
    return min(sharing.chunk_count(job.m * job.n * job.k, 0.75), ceil_div(job.m * job.n, ROWS))


def source(job: ProductJob) -> Generated:
    """It takes `n0` rows of `n1` terms."""
    tile, real, rows = Tile(3, (float64,) * 4), job.dtype, range(ROWS)
    lanes = host().vector_bytes // real.itemsize
    tile.let("vector, whole", f"ptr(data[2], {real}), n1 - {job.k % lanes}")

    def add_terms(at: str, count: int) -> None:
        tile.let("b", f"load_vector(vector, {at}, {lanes}, {count})")
        for r in rows:
            tile.let(f"sum{r}", f"fma(load_vector(row{r}, {at}, {lanes}, {count}), b, sum{r})")

    with tile.loop("i", 0, "n0", ROWS):
        for r in rows:  # spare rows repeat the last, and are not stored
            tile.let(f"row{r}", f"ptr(data[1] + min(i + {r}, n0 - 1) * strides[1], {real})")
            tile.let(f"sum{r}", f"splat({real}(0), {lanes})")
        with tile.loop("k", 0, "whole", lanes):
            add_terms("k", lanes)
        if job.k % lanes:
            add_terms("whole", job.k % lanes)
        for r in rows:
            with tile.block(f"if i + {r} < n0"):
                total = Variable(tile.let("total", f"sum_lanes(sum{r})"), real)
                out = tile.element(0, real, i=f"(i + {r})", j="0")
                tile.assign([out], scaled(real, job.reads_out), total, out)
    return tile.source("dots")


def launcher(job: ProductJob) -> Launch:
    """For a job that is `by_rows`. It takes out, a and b, then the two parts of alpha and of beta."""
    size, chunks = job.dtype.itemsize, chunks_of(job)
    strides = (job.out_strides[1] * size, 0), (job.a_strides[1] * size, size), (0, size)
    tile = ceil_div(job.m, chunks * ROWS) * ROWS, job.k
    return walk.launcher(kernels.load(source(job)), (job.m, job.k), strides, (float64,) * 4, tile, chunks)
