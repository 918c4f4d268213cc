"""Calls to SciPy's BLAS, made from a kernel so that a batch costs no Python for each matrix."""

import ctypes
from functools import cache
from importlib import import_module
from typing import Any

from engine.backends import settings
from engine.backends.cpu import kernels, sharing, threads
from engine.backends.cpu.product.plan import BlasPlan
from engine.backends.jobs import Launch

# Up to this many multiplications BLAS stays on one thread, so the pool shares out the batch instead.
_ONE_THREAD_GEMM = 1 << 18
_ONE_THREAD_GEMV = 1 << 13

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


def threads_itself(plan: BlasPlan) -> bool:
    """Whether each matrix is large enough for BLAS to bring in its own threads."""
    job = plan.job
    return job.m * job.n * job.k > (_ONE_THREAD_GEMV if plan.is_gemv else _ONE_THREAD_GEMM)


def chunk_count(plan: BlasPlan) -> int:
    job = plan.job
    cost = 256 + job.m * job.n * job.k / (1 if plan.is_gemv else 8)
    return 1 if threads_itself(plan) else min(job.batch, sharing.chunk_count(job.batch, cost))


def launcher(plan: BlasPlan) -> Launch:
    routine = _routine(plan.routine)
    _follow_thread_count()
    steps = [each.blas_strides[0] * plan.job.dtype.itemsize for each in (plan.out, plan.a, plan.b)]
    words = [routine, *steps, *_integers(plan).values()]
    return threads.launcher(kernels.load(source(plan)), words, "iiiffff", plan.job.batch, chunk_count(plan))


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


def _follow_thread_count() -> None:
    """Changing the count drops every launch, so it is enough to do this whenever one is made."""
    for library in _libraries():
        library.set_num_threads(settings.get_num_threads())
