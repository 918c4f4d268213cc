"""Plans a matrix product: through cuBLAS where it has the dtype, and otherwise with the tiled kernel."""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

from opscope.engine.backends.blas_layout import LARGEST_BLAS_INT, blas_matrix, copy_job, transposed_product
from opscope.engine.backends.cuda.kernels import pointwise
from opscope.engine.backends.cuda.kernels.product import TiledProduct
from opscope.engine.backends.cuda.program import GemmStep, Place, Program, Span, Step, launch_fact, workspace
from opscope.engine.backends.jobs import ProductJob
from opscope.engine.core.dtypes import DType
from opscope.engine.core.strides import extent

_NAMES = ("out", "a", "b")


class Batch(NamedTuple):
    """A batch of matrices in a buffer. Strides count elements."""

    buffer: int
    shape: tuple[int, int, int]
    strides: tuple[int, int, int]

    def for_blas(self) -> GemmStep.Matrix | None:
        matrix = blas_matrix(*self.shape[1:], *self.strides[1:])
        return matrix and GemmStep.Matrix(self.buffer, *matrix, self.strides[0])

    def packed_into(self, buffer: int) -> "Batch":
        """A column-major copy, which holds a broadcast matrix only once."""
        count, rows, columns = self.shape
        if self.strides[0] == 0:
            return Batch(buffer, (1, rows, columns), (0, 1, rows))
        return Batch(buffer, (count, rows, columns), (rows * columns, 1, rows))


def batches(job: ProductJob, buffers: tuple[int, int, int] = (0, 1, 2)) -> list[Batch]:
    shapes = (job.batch, job.m, job.n), (job.batch, job.m, job.k), (job.batch, job.k, job.n)
    return list(map(Batch, buffers, shapes, (job.out_strides, job.a_strides, job.b_strides)))


def program_for(job: ProductJob, *, use_cublas: bool) -> Program:
    if use_cublas and job.dtype.is_inexact and max(job.batch, job.m, job.n, job.k) <= LARGEST_BLAS_INT:
        return _through_cublas(job)
    tiled = TiledProduct(job)
    facts = launch_fact(*tiled.geometry), ("tile", f"{tiled.side} × {tiled.side}, in shared memory")
    return Program("tiled product", tiled.steps, facts, tiled.geometry[0] * tiled.geometry[1])


def _through_cublas(job: ProductJob) -> Program:
    as_given = batches(job)[0].for_blas()
    swapped = as_given is not None and as_given.transposed  # cuBLAS cannot transpose its result
    given = batches(transposed_product(job), (0, 2, 1)) if swapped else batches(job)
    copies: dict[Batch, Batch] = {}
    for batch in given:
        if batch.for_blas() is None:
            copies[batch] = batch.packed_into(len(given) + len(copies))
    c, a, b = (copies.get(batch, batch).for_blas() for batch in given)
    assert a and b and c
    (_, m, n), out = given[0].shape, given[0]
    if c.transposed:  # a lone contiguous row, which is also column-major with a leading dimension of 1
        c = c._replace(transposed=False, leading=1)
    gemm = GemmStep(job.dtype, job.batch, m, n, job.k, a, b, c)

    def steps() -> Iterator[Step | GemmStep]:
        for batch, copy in copies.items():
            if batch is not out or job.reads_out:
                yield from _copy(job.dtype, copy, batch, copy.shape)
        yield gemm
        if out in copies:
            yield from _copy(job.dtype, out, copies[out], copies[out].shape)

    packed = ", ".join(_NAMES[batch.buffer] for batch in copies)
    facts = (
        ("call", f"gemmStridedBatchedEx, {_letter(a)}{_letter(b)}, m={m} n={n} k={job.k}, batch {job.batch}"),
        ("order", "out.T = b.T @ a.T, as out is row-major" if swapped else "out = a @ b"),
        ("leading dimensions", f"{a.leading}, {b.leading}, {c.leading}"),
        ("copies", f"{packed}: cuBLAS cannot take those strides" if copies else "none"),
    )
    spans = tuple(workspace(job.dtype, extent(copy.shape, copy.strides)) for copy in copies.values())
    alignments = dict.fromkeys(range(len(given)), job.dtype.itemsize)
    return Program("cuBLAS", steps, facts, workspaces=spans, alignment_bytes=alignments)


def _letter(matrix: GemmStep.Matrix) -> str:
    return "T" if matrix.transposed else "N"


def _copy(dtype: DType, target: Batch, source: Batch, shape: tuple[int, int, int]) -> Iterator[Step]:
    job = copy_job(shape, (dtype, target.strides), (dtype, source.strides))
    buffers = target.buffer, source.buffer
    for step in pointwise.steps(job, aligned=False):
        yield replace(step, places=tuple(Place(buffers[buffer], offset) for buffer, offset in step.places))


def spans(job: ProductJob) -> list[Span]:
    return [
        Span(job.dtype, 0, extent(batch.shape, batch.strides) * job.dtype.itemsize, batch.buffer == 0)
        for batch in batches(job)
    ]
