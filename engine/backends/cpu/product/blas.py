"""Calls to SciPy's BLAS, made from a kernel so that a batch costs no Python for each matrix."""

import ctypes
from collections.abc import Sequence
from functools import cache
from typing import Any

from opscope.engine.backends import address_space, settings
from opscope.engine.backends.cpu import sharing, threads

from opscope.engine.backends.cpu.language import (  # isort: skip
    Record, Words, address_of, bits_as_float64, by_reference, call, float32, float64, int64, modulo, quotient,
    stack,
)  # fmt: skip
from opscope.engine.backends.cpu.product.plan import BlasPlan
from opscope.engine.backends.cpu.product.slabs import Slabs, slabs_of
from opscope.engine.backends.forking import delaying_fork
from opscope.engine.backends.jobs import Launch
from opscope.engine.core import dtypes


class _Matrix(Record):
    batch_bytes: int
    slab_bytes: int  # for each row or column that a slab is into the result
    letter: int  # N or T
    leading: int  # or the increment of a vector


class _Call(Record):
    routine: int
    is_gemv: bool
    part_bytes: int
    m: int
    n: int
    k: int
    cuts_m: bool  # a slab has part of m; otherwise, of n
    slabs: int  # in each matrix
    thickness: int
    matrices: Sequence[_Matrix]  # out, a and b


def multiply(args: Words, plan: _Call, first: int, last: int) -> None:
    """`args` has the addresses of out, a and b, then the real and imaginary parts of alpha and of beta."""
    doubles, singles, at = stack(float64, 4), stack(float32, 4), stack(int64, 3)
    for part in range(4):
        doubles[part] = bits_as_float64(args[3 + part])
        singles[part] = float32(doubles[part])
    alpha = address_of(doubles) if plan.part_bytes == 8 else address_of(singles)
    beta, out, a, b = alpha + 2 * plan.part_bytes, plan.matrices[0], plan.matrices[1], plan.matrices[2]
    # Fortran takes every argument by address. On a little-endian machine, a word reads as any narrower type.
    trans_a, trans_b, k = by_reference(a.letter), by_reference(b.letter), by_reference(plan.k)
    lda, ldb, ldc = by_reference(a.leading), by_reference(b.leading), by_reference(out.leading)
    for task in range(first, last):
        number, start = quotient(task, plan.slabs), modulo(task, plan.slabs) * plan.thickness
        m = by_reference(min(plan.thickness, plan.m - start) if plan.cuts_m else plan.m)
        n = by_reference(plan.n if plan.cuts_m else min(plan.thickness, plan.n - start))
        for i in range(3):
            at[i] = args[i] + number * plan.matrices[i].batch_bytes + start * plan.matrices[i].slab_bytes
        if plan.is_gemv:
            call(plan.routine, trans_a, m, n, alpha, at[1], lda, at[2], ldb, beta, at[0], ldc)
        else:
            call(plan.routine, trans_a, trans_b, m, n, k, alpha, at[1], lda, at[2], ldb, beta, at[0], ldc)


def _call_of(plan: BlasPlan, slabs: Slabs) -> _Call:
    job, size = plan.job, plan.job.dtype.itemsize
    out, a, b = (each.blas_strides for each in (plan.out, plan.a, plan.b))
    moves = (out[1], a[1], 0) if slabs.of_rows else (out[2], 0, b[2])
    matrices = []
    for each, move in zip((plan.out, plan.a, plan.b), moves, strict=True):
        transposed, leading = (False, each.increment) if plan.is_gemv and each is not plan.a else each.layout
        batch, letter = each.blas_strides[0] * size, ord("NT"[transposed])
        matrices.append(_Matrix(batch_bytes=batch, slab_bytes=move * size, letter=letter, leading=leading))
    by_rows = plan.is_gemv and plan.a.layout.transposed  # gemv counts rows as a is stored
    m, n = (job.k, job.m) if by_rows else (job.m, job.k if plan.is_gemv else job.n)
    return _Call(
        routine=_routine(plan.routine), is_gemv=plan.is_gemv, part_bytes=job.dtype.real.itemsize, m=m, n=n,
        k=job.k, cuts_m=slabs.of_rows and not by_rows, slabs=slabs.per_matrix, thickness=slabs.thickness,
        matrices=matrices,
    )  # fmt: skip


def launcher(plan: BlasPlan) -> Launch:
    slabs, arguments = slabs_of(plan), [dtypes.int64] * 3 + [dtypes.float64] * 4
    tasks, record = plan.job.batch * slabs.per_matrix, _call_of(plan, slabs)
    launch = threads.launcher(multiply, record, arguments, tasks, slabs.chunks)
    if address_space.is_limited():
        alone = threads.launcher(multiply, record, arguments, tasks)
        launch = _within_limit(launch, alone, sharing.thread_count(slabs.chunks) - 1)
    # Changing the thread count drops every launch, so this is done again by then.
    _set_threads(settings.get_num_threads())
    if slabs.blas_threads != 1 or settings.get_num_threads() == 1:
        return delaying_fork(launch)

    def without_blas_threads(*arguments: float) -> None:
        _set_threads(1)
        try:
            launch(*arguments)
        finally:
            _set_threads(settings.get_num_threads())

    return delaying_fork(without_blas_threads)


def _within_limit(shared: Launch, alone: Launch, workers: int) -> Launch:
    """Any call may be the one at which BLAS maps a buffer, or the pool starts its workers."""
    buffer = address_space.BLAS_BUFFER_BYTES
    worker = buffer + address_space.stack_bytes() + address_space.ARENA_BYTES
    least = 2 * buffer  # one is for NumPy's BLAS, since a reference often comes next

    def launch(*arguments: float) -> None:
        address_space.require(least, "a matrix product")
        (shared if address_space.has_room(least + workers * worker) else alone)(*arguments)

    return launch


@cache
def _routine(name: str) -> int:
    address_space.load("numpy")
    capsule = address_space.load("scipy.linalg.cython_blas").__pyx_capi__[name]
    name_of = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(("PyCapsule_GetName", ctypes.pythonapi))
    pointer_of = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
        ("PyCapsule_GetPointer", ctypes.pythonapi)
    )
    return pointer_of(capsule, name_of(capsule))


@cache
def _libraries() -> list[tuple[Any, int]]:
    """SciPy's own BLAS if its wheel bundles one, so that NumPy's is left as the user set it.

    Each comes with the thread count that we found it with, which is what its build and its variables allow.
    """
    from threadpoolctl import ThreadpoolController

    found = ThreadpoolController().select(user_api="blas").lib_controllers
    folders = ("scipy.libs", "scipy/.dylibs")
    bundled = [library for library in found if any(name in library.filepath for name in folders)]
    return [(library, library.num_threads) for library in bundled or found]


def _set_threads(count: int) -> None:
    for library, most in _libraries():
        library.set_num_threads(min(count, most))
