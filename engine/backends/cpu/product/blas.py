"""Calls to SciPy's BLAS, made from a kernel so that a batch costs no Python for each matrix."""

import ctypes
from functools import cache
from importlib import import_module
from typing import Any

from opscope.engine.backends import settings
from opscope.engine.backends.cpu import kernels, threads
from opscope.engine.backends.cpu.product.forking import delaying_fork
from opscope.engine.backends.cpu.product.plan import BlasPlan
from opscope.engine.backends.cpu.product.slabs import slabs_of
from opscope.engine.backends.jobs import Launch

# The launch takes the addresses of out, a and b, and the real and imaginary parts of alpha and beta.
# Fortran takes every argument by address, so the fixed sizes are passed as places in the plan.
_SOURCE = """
def {name}(args, plan, first, last):
    routine, slabs, side, thickness = plan[0], plan[1], plan[2], plan[3]
    scales, size, words = stack({part}, 4), stack(int64, 1), address_of(plan) + 80
    for k in range(4):
        scales[k] = {part}(bitcast(args[3 + k], float64))
    alpha, beta = address_of(scales), address_of(scales) + {pair_bytes}
    for task in range(first, last):
        matrix, start = quotient(task, slabs), modulo(task, slabs) * thickness
        size[0] = min(thickness, side - start)
        out = args[0] + matrix * plan[4] + start * plan[5]
        a = args[1] + matrix * plan[6] + start * plan[7]
        b = args[2] + matrix * plan[8] + start * plan[9]
        call(routine, {arguments})
"""
_GEMM = "trans_a trans_b m n k alpha a lda b ldb beta out ldc"
_GEMV = "trans_a m n alpha a lda b incx beta out incy"


def source(plan: BlasPlan) -> str:
    places = {name: f"words + {8 * k}" for k, name in enumerate(_integers(plan))}
    stored_by_rows = plan.is_gemv and plan.a.layout.transposed  # gemv counts rows as a is stored
    places["m" if slabs_of(plan).of_rows and not stored_by_rows else "n"] = "address_of(size)"
    arguments = [places.get(name, name) for name in (_GEMV if plan.is_gemv else _GEMM).split()]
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


def launcher(plan: BlasPlan) -> Launch:
    job, routine, slabs = plan.job, _routine(plan.routine), slabs_of(plan)
    # Changing the thread count drops every launch, so this is done again by then.
    delaying_fork(_set_threads)(settings.get_num_threads())
    out, a, b = (each.blas_strides for each in (plan.out, plan.a, plan.b))
    moves = (out[1], a[1], 0) if slabs.of_rows else (out[2], 0, b[2])
    steps = [
        step * job.dtype.itemsize for pair in zip((out[0], a[0], b[0]), moves, strict=True) for step in pair
    ]
    words = [routine, slabs.per_matrix, slabs.side, slabs.thickness, *steps, *_integers(plan).values()]
    kernel = kernels.load(source(plan))
    multiply = threads.launcher(kernel, words, "iiiffff", job.batch * slabs.per_matrix, slabs.chunks)
    if slabs.blas_threads in (None, settings.get_num_threads()):
        return delaying_fork(multiply)

    def without_blas_threads(*arguments: float) -> None:
        _set_threads(1)
        try:
            multiply(*arguments)
        finally:
            _set_threads(settings.get_num_threads())

    return delaying_fork(without_blas_threads)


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
