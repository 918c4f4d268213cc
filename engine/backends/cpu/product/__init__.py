"""Matrix products: in panels where BLAS is slow, on BLAS where it can take the dtype, else as a reduction."""

from opscope.engine.backends.cpu import kernels, reduction, sharing
from opscope.engine.backends.cpu.product import blas, blocks, dots, packing, panels
from opscope.engine.backends.cpu.product.generic import as_reduction
from opscope.engine.backends.cpu.product.panel_plan import STEPS, PanelPlan, plan_panels, suits_panels
from opscope.engine.backends.cpu.product.plan import BlasPlan, Matrices, plan_for_blas, why_not_blas
from opscope.engine.backends.cpu.product.slabs import Slabs, slabs_of
from opscope.engine.backends.jobs import Launch, ProductJob, Schedule, WindowsJob


def schedule(job: ProductJob) -> Schedule:
    scaling = "out is read, and scaled by beta" if job.reads_out else "0, so out is written but never read"
    if suits_panels(job):
        return _describe_panels(plan_panels(job), scaling)
    if dots.suits_dots(job):
        workers = sharing.thread_count(dots.chunks_of(job))
        routine = ("routine", f"a dot product for each row, {dots.ROWS} rows at a time, with no copy")
        return Schedule("dot products", (routine, ("beta", scaling), ("threads", str(workers))), workers)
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
    if isinstance(job, WindowsJob):
        convolve = panels.launcher(plan_panels(job))
        return lambda out, a, b, bias=0: convolve(out, a, b, bias, 1.0, 0.0, 1.0, 0.0)
    if suits_panels(job):
        multiply, swapped = _on_panels(job)
    elif dots.suits_dots(job):
        multiply, swapped = dots.launcher(dots.by_rows(job)), job.m == 1
    elif why_not_blas(job):
        multiply, swapped = reduction.prepare(as_reduction(job)), False
    else:
        multiply, swapped = _on_blas(job)
    reads_out = job.reads_out

    def launch(out: int, a: int, b: int, alpha: complex, beta: complex) -> None:
        if swapped:
            a, b = b, a
        if not reads_out:
            beta = 0
        multiply(out, a, b, alpha.real, alpha.imag, beta.real, beta.imag)

    return launch


def _on_panels(job: ProductJob) -> tuple[Launch, bool]:
    plan = plan_panels(job)
    multiply = panels.launcher(plan)

    def adding_to_out(out: int, a: int, b: int, *scalars: float) -> None:
        multiply(out, a, b, out, *scalars)

    return packing.with_copies(adding_to_out, job, job.dtype, {1: plan.a}), plan.swapped


def _on_blas(job: ProductJob) -> tuple[Launch, bool]:
    plan = plan_for_blas(job)
    operands = dict(enumerate((plan.out, plan.a, plan.b)))
    return packing.with_copies(blas.launcher(plan), job, plan.job.dtype, operands), plan.swapped


def code(job: ProductJob, form: str) -> str:
    if suits_panels(job):
        own = plan_panels(job)
        return kernels.listing(blocks.block(own, min(own.shape.width, own.job.n)), form)
    if dots.suits_dots(job):
        return kernels.listing(dots.source(job), form)
    if why_not_blas(job):
        return reduction.code(as_reduction(job), form)
    return kernels.listing(blas.multiply, form)


def _describe_panels(plan: PanelPlan, scaling: str) -> Schedule:
    shape, (a, b) = plan.shape, ("b.T", "a.T") if plan.swapped else ("a", "b")
    routine = f"{shape.height} × {shape.width} sums at a time, in {plan.job.dtype.opmath} registers"
    if shape.takes_pairs:
        routine += ", by the bfloat16 dot product, which takes subnormals for 0"
    facts = [("routine", routine)]
    if plan.swapped:
        facts.append(("order", "out.T = b.T @ a.T, since out is column-major"))
    facts.append((a, f"copied, since {plan.a.why_copied}" if plan.a.why_copied else "no copy"))
    facts.append((b, f"packed into panels of up to {STEPS << shape.takes_pairs} × {shape.width}"))
    if not isinstance(plan.job, WindowsJob):
        facts.append(("beta", scaling))
    workers = sharing.thread_count(plan.chunks)
    return Schedule("panel product", (*facts, ("threads", str(workers))), workers)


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
