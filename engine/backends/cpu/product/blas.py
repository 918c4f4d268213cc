"""Calls to SciPy's BLAS, made from a kernel so that a batch costs no Python for each matrix."""

import ctypes
from functools import cache
from importlib import import_module
from typing import Any

from engine.backends import settings
from engine.backends.cpu import kernels, sharing, threads
from engine.backends.cpu.product.plan import BlasPlan
from engine.backends.jobs import Launch

# In multiplications for each matrix. Above the first two, BLAS brings in threads of its own.
_ONE_THREAD_GEMM = 1 << 18
_ONE_THREAD_GEMV = 1 << 13
_LOCK_BOUND_GEMM = 1 << 11  # below this, threads only queue for the lock on BLAS's buffers

# The launch takes the addresses of out, a and b, and the real and imaginary parts of alpha and beta.
# Fortran takes every argument by address, so the sizes are passed as places in the plan.
_SOURCE = """
def {name}(args, plan, first, last):
    scales, words = stack({part}, 4), address_of(plan) + 32
    for k in range(4):
        scales[k] = {part}(bitcast(args[3 + k], float64))
    alpha, beta = address_of(scales), address_of(scales) + {pair_bytes}
    for k in range(first, last):
        out, a, b = args[0] + k * plan[1], args[1] + k * plan[2], args[2] + k * plan[3]
        call(plan[0], {arguments})
"""
_GEMM = "trans_a trans_b m n k alpha a lda b ldb beta out ldc"
_GEMV = "trans_a m n alpha a lda b incx beta out incy"
_BY_ADDRESS = ("alpha", "a", "b", "beta", "out")


def source(plan: BlasPlan) -> str:
    words = list(_integers(plan))
    arguments = [
        name if name in _BY_ADDRESS else f"words + {8 * words.index(name)}"
        for name in (_GEMV if plan.is_gemv else _GEMM).split()
    ]
    part = plan.job.dtype.real
    name = "gemv" if plan.is_gemv else "gemm"
    return _SOURCE.format(name=name, part=part, pair_bytes=2 * part.itemsize, arguments=", ".join(arguments))


def _integers(plan: BlasPlan) -> dict[str, int]:
    """The routine's letters and sizes. On a little-endian machine, a word reads as either."""
    job, a = plan.job, plan.a.layout
    common = {"trans_a": ord("NT"[a.transposed]), "lda": a.leading}
    if plan.is_gemv:
        m, n = (job.k, job.m) if a.transposed else (job.m, job.k)
        return common | {"m": m, "n": n, "incx": plan.b.increment, "incy": plan.out.increment}
    b = plan.b.layout
    sizes = {"m": job.m, "n": job.n, "k": job.k, "ldb": b.leading, "ldc": plan.out.layout.leading}
    return common | sizes | {"trans_b": ord("NT"[b.transposed])}


def is_large(plan: BlasPlan) -> bool:
    """Whether BLAS would share one of the matrices among its own threads."""
    job = plan.job
    return job.m * job.n * job.k > (_ONE_THREAD_GEMV if plan.is_gemv else _ONE_THREAD_GEMM)


def chunk_count(plan: BlasPlan) -> int:
    """Chunks of the batch for the engine's threads. Whole matrices scale better, if there are enough."""
    job = plan.job
    work = job.m * job.n * job.k
    if is_large(plan) and job.batch < 4 * settings.get_num_threads():
        return 1
    if not plan.is_gemv and work < _LOCK_BOUND_GEMM:
        return 1
    return min(job.batch, sharing.chunk_count(job.batch, 256 + work / (1 if plan.is_gemv else 8)))


def launcher(plan: BlasPlan) -> Launch:
    job, routine, chunks = plan.job, _routine(plan.routine), chunk_count(plan)
    # Changing the thread count drops every launch, so this is done again by then.
    _set_threads(settings.get_num_threads())
    steps = [each.blas_strides[0] * job.dtype.itemsize for each in (plan.out, plan.a, plan.b)]
    words = [routine, *steps, *_integers(plan).values()]
    multiply = threads.launcher(kernels.load(source(plan)), words, "iiiffff", job.batch, chunks)
    if chunks == 1 or not is_large(plan):
        return multiply

    def without_blas_threads(*arguments: float) -> None:
        _set_threads(1)
        try:
            multiply(*arguments)
        finally:
            _set_threads(settings.get_num_threads())

    return without_blas_threads


@cache
def _routine(name: str) -> int:
    capsule = import_module("scipy.linalg.cython_blas").__pyx_capi__[name]
    name_of = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(("PyCapsule_GetName", ctypes.pythonapi))
    pointer_of = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
        ("PyCapsule_GetPointer", ctypes.pythonapi)
    )
    return pointer_of(capsule, name_of(capsule))


@cache
def _libraries() -> list[Any]:
    """SciPy's own BLAS if its wheel bundles one, so that NumPy's is left as the user set it."""
    from threadpoolctl import ThreadpoolController

    found = ThreadpoolController().select(user_api="blas").lib_controllers
    folders = ("scipy.libs", "scipy/.dylibs")
    return [library for library in found if any(name in library.filepath for name in folders)] or found


def _set_threads(count: int) -> None:
    for library in _libraries():
        library.set_num_threads(count)
