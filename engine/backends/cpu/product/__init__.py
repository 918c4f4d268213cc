"""Matrix products: on BLAS where it has the dtype or one can be widened for it, else as a reduction."""

from opscope.engine.backends.cpu import kernels, reduction, sharing
from opscope.engine.backends.cpu.product import blas, packing
from opscope.engine.backends.cpu.product.generic import as_reduction
from opscope.engine.backends.cpu.product.plan import BlasPlan, Matrices, plan_for_blas, why_not_blas
from opscope.engine.backends.cpu.product.slabs import Slabs, slabs_of
from opscope.engine.backends.jobs import Launch, ProductJob, Schedule


def schedule(job: ProductJob) -> Schedule:
    scaling = "out is read, and scaled by beta" if job.reads_out else "0, so out is written but never read"
    if reason := why_not_blas(job):
        inner = reduction.schedule(as_reduction(job))
        routine = ("routine", f"a generated sum of products in {job.dtype.opmath}, since {reason}")
        return Schedule("generated product", (routine, ("beta", scaling), *inner.facts), inner.workers)

    plan = plan_for_blas(job)
    facts = [("routine", _describe_routine(plan))]
    if plan.swapped:
        facts.append(("order", "out.T = b.T @ a.T, since BLAS is column-major and out is row-major"))
    names = ("out.T", "b.T", "a.T") if plan.swapped else ("out", "a", "b")
    for name, matrices in zip(names, (plan.out, plan.a, plan.b), strict=True):
        facts.append((name, _describe_operand(matrices, is_vector=plan.is_gemv and matrices is not plan.a)))
    workers, sharing_words = _describe_threads(slabs_of(plan))
    return Schedule(f"BLAS {plan.routine}", (*facts, ("beta", scaling), ("threads", sharing_words)), workers)


def prepare(job: ProductJob) -> Launch:
    if why_not_blas(job):
        multiply, swapped = reduction.prepare(as_reduction(job)), False
    else:
        plan = plan_for_blas(job)
        multiply, swapped = packing.with_copies(blas.launcher(plan), job, plan), plan.swapped
    reads_out = job.reads_out

    def launch(out: int, a: int, b: int, alpha: complex, beta: complex) -> None:
        if swapped:
            a, b = b, a
        if not reads_out:
            beta = 0
        multiply(out, a, b, alpha.real, alpha.imag, beta.real, beta.imag)

    return launch


def code(job: ProductJob, form: str) -> str:
    if why_not_blas(job):
        return reduction.code(as_reduction(job), form)
    return kernels.listing(blas.multiply, form)


def _describe_routine(plan: BlasPlan) -> str:
    job = plan.job
    sizes = f"m={job.m:,}, k={job.k:,}" if plan.is_gemv else f"m={job.m:,}, n={job.n:,}, k={job.k:,}"
    return f"{plan.routine} with {sizes}" + f", called for each of {job.batch:,} matrices" * (job.batch > 1)


def _describe_threads(slabs: Slabs) -> tuple[int, str]:
    if slabs.blas_threads and slabs.blas_threads > 1:
        return slabs.blas_threads, f"up to {slabs.blas_threads}, inside BLAS"
    workers = sharing.thread_count(slabs.chunks)
    slab = f"{slabs.thickness:,} {'rows' if slabs.of_rows else 'columns'} of the result"
    share = f", each calling BLAS on {slab if slabs.per_matrix > 1 else 'whole matrices'}"
    return workers, f"{workers}{share if workers > 1 else ''}"


def _describe_operand(matrices: Matrices, *, is_vector: bool) -> str:
    if is_vector:
        passed = f"a vector with increment {matrices.increment:,}"
    else:
        transposed, leading = matrices.layout
        way = "transposed" if transposed else "untransposed"
        passed = f"BLAS reads it {way}, with a leading dimension of {leading:,} elements"
    return (
        f"copied, since {matrices.why_copied}; then {passed}" if matrices.why_copied else f"no copy; {passed}"
    )
