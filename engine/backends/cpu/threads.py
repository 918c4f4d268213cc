"""Launches, and the pool of threads behind them. Both are kernels themselves, so no Python runs in either.

Each thread has a count of tickets, one for each chunk of its share. It works through its own and then
takes from the others, so the caller never waits for a worker that has yet to wake. A caller that finds
the pool in use by another Python thread does all of its work itself.
"""

import ctypes
import os
import struct
from collections.abc import Sequence
from functools import cache

from opscope.engine.backends import jobs, settings
from opscope.engine.backends.cpu import kernels, sharing

from opscope.engine.backends.cpu.language import (  # isort: skip
    Atomic, Kernel, Record, Words, address_of, atomic_add, atomic_load, atomic_swap, bits_as_int64, c_call,
    call, float64, int32, int64, packed, pause, ptr, quotient, stack,
)  # fmt: skip
from opscope.engine.core import dtypes
from opscope.engine.core.errors import OpError

MAX_ARGUMENTS = 256

_POLLS_BEFORE_SLEEP = 1 << 14
_POLLS_PER_YIELD = 1 << 8


class _Launch(Record):
    kernel: int
    plan: Sequence[Record]  # one
    arguments: int
    is_float: Sequence[int]  # for each argument
    tasks: int
    chunks: int
    threads: int
    is_brief: bool
    none: int  # Python's None
    pool: int
    share: int  # this and the next two are the kernels below, if there are several threads
    serve: int
    worker: int


class _Pool(Record):
    """The seats follow it in memory."""

    in_use: Atomic
    unfinished: Atomic  # chunks
    team: Atomic  # threads
    launch: int
    args: int
    started: int  # workers


class _Seat(Record):
    """One thread's words. The caller has seat 0."""

    tickets: Atomic
    number: int
    pool: int
    serve: int
    bell: int  # a lock, on which the worker sleeps
    asleep: Atomic


def _serve(pool: _Pool, me: int) -> None:
    team, seats = atomic_load(pool.team), ptr(address_of(pool) + _POOL_BYTES, _Seat)
    for offset in range(team):
        owner = (me + offset) % team
        while atomic_load(seats[owner].tickets) > 0 and me < atomic_load(pool.team):
            ticket = atomic_add(seats[owner].tickets, -1)
            if ticket > 0:  # only a ticket keeps the pool's launch from changing
                launch = ptr(pool.launch, _Launch)[0]
                tasks, chunks = launch.tasks, launch.chunks
                chunk = quotient(chunks * (owner + 1), launch.threads) - ticket
                first, last = quotient(tasks * chunk, chunks), quotient(tasks * (chunk + 1), chunks)
                call(launch.kernel, pool.args, launch.plan, first, last)
                atomic_add(pool.unfinished, -1)


def _worker(seat: _Seat) -> None:
    polls = 0
    while polls >= 0:
        polls += 1
        pause()
        if atomic_load(seat.tickets) > 0:
            call(seat.serve, seat.pool, seat.number)
            polls = 0
        elif polls == _POLLS_BEFORE_SLEEP:
            atomic_swap(seat.asleep, 1)
            # Whoever clears the flag decides: a caller that did has rung the bell, or is about to.
            if atomic_load(seat.tickets) <= 0 or atomic_swap(seat.asleep, 0) == 0:
                c_call(int32, "PyThread_acquire_lock", seat.bell, int32(1))
            polls = 0
        elif polls % _POLLS_PER_YIELD == 0:
            c_call(int32, "sched_yield")


def _share(launch: _Launch, args: Words) -> None:
    pool, chunks, threads = ptr(launch.pool, _Pool)[0], launch.chunks, launch.threads
    if atomic_swap(pool.in_use, 1) != 0:
        call(launch.kernel, args, launch.plan, 0, launch.tasks)
        return
    pool.launch, pool.args = address_of(launch), address_of(args)
    atomic_swap(pool.team, threads)
    atomic_swap(pool.unfinished, chunks)
    for number in range(threads):
        seat = ptr(launch.pool + _POOL_BYTES, _Seat)[number]
        tickets = quotient(chunks * (number + 1), threads) - quotient(chunks * number, threads)
        atomic_swap(seat.tickets, tickets)
        if number > pool.started:  # should the system refuse a thread, the others take its tickets
            pool.started = number
            seat.number, seat.pool, seat.serve = number, launch.pool, launch.serve
            seat.bell = c_call(int64, "PyThread_allocate_lock")
            if seat.bell != 0:
                c_call(int32, "PyThread_acquire_lock", seat.bell, int32(1))
                c_call(int64, "PyThread_start_new_thread", launch.worker, seat)
        elif atomic_swap(seat.asleep, 0) != 0:
            c_call(int32, "PyThread_release_lock", seat.bell)
    call(launch.serve, pool, 0)
    polls = 0
    while atomic_load(pool.unfinished) > 0:
        polls += 1
        pause()
        if polls % _POLLS_PER_YIELD == 0:
            c_call(int32, "sched_yield")
    atomic_swap(pool.in_use, 0)


def _builtin(record: int, objects: Words, count: int) -> int:
    """A Python builtin with the fast calling convention. Its `self` is the bytes of a `_Launch`."""
    launch = ptr(c_call(int64, "PyBytes_AsString", record), _Launch)[0]
    if count != launch.arguments:
        c_call(int32, "PyErr_BadArgument")
        return 0
    args = stack(int64, MAX_ARGUMENTS)
    for k in range(count):
        if launch.is_float[k]:
            args[k] = bits_as_int64(c_call(float64, "PyFloat_AsDouble", objects[k]))
        else:
            args[k] = c_call(int64, "PyLong_AsUnsignedLongLongMask", objects[k])
    if c_call(int64, "PyErr_Occurred") != 0:
        return 0
    state = 0 if launch.is_brief else c_call(int64, "PyEval_SaveThread")
    if launch.threads > 1:
        call(launch.share, launch, args)
    else:
        call(launch.kernel, args, launch.plan, 0, launch.tasks)
    if state != 0:
        c_call(int32, "PyEval_RestoreThread", state)
    c_call(int32, "Py_IncRef", launch.none)
    return launch.none


_POOL_BYTES = _Pool.size_bytes
_POOL_AND_SEATS_BYTES = _POOL_BYTES + settings.MAX_THREADS * _Seat.size_bytes
_METH_FASTCALL = 0x80
_new_builtin = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.c_void_p, ctypes.py_object, ctypes.c_void_p)(
    ("PyCFunction_NewEx", ctypes.pythonapi)
)
_calloc = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.c_size_t, ctypes.c_size_t)(
    ("PyMem_RawCalloc", ctypes.pythonapi)
)


def launcher(
    kernel: Kernel,
    plan: Record,
    arguments: Sequence[dtypes.DType],
    tasks: int,
    chunks: int = 1,
    *,
    brief: bool = False,
) -> jobs.Launch:
    """A builtin that runs `kernel(args, plan, first, last)` over `tasks`, cut into `chunks` even ranges.

    Each argument is an int64 or a float64, which reaches `args` as its bits.
    A `brief` launch keeps the GIL, which would take longer to win back than the kernel takes to run.
    """
    if len(arguments) > MAX_ARGUMENTS:
        raise OpError("limit", f"a kernel takes at most {MAX_ARGUMENTS} operands, not {len(arguments)}")
    threads = sharing.thread_count(chunks)
    team: list[Kernel] = [_share, _serve, _worker]
    share, serve, worker = map(kernels.load, team) if threads > 1 else (0, 0, 0)
    launch = _Launch(
        kernel=kernels.load(kernel), plan=[plan], arguments=len(arguments),
        is_float=[dtype is dtypes.float64 for dtype in arguments], tasks=tasks, chunks=chunks,
        threads=threads, is_brief=brief, none=id(None), pool=_pool, share=share, serve=serve, worker=worker,
    )  # fmt: skip
    words = packed([launch])
    return _new_builtin(_method_definition(), struct.pack(f"{len(words)}q", *words), None)


def _for_ever(contents: bytes) -> int:
    """The address of a copy that is never freed, since workers and builtins may outlive this module."""
    address = _calloc(len(contents), 1)
    ctypes.memmove(address, contents, len(contents))
    return address


@cache
def _method_definition() -> int:
    return _for_ever(struct.pack("PPiP", _for_ever(b"launch\0"), kernels.load(_builtin), _METH_FASTCALL, 0))


_pool = -(-_calloc(_POOL_AND_SEATS_BYTES + 128, 1) // 128) * 128
# A forked child has no workers. It finds an empty pool, and starts its own.
os.register_at_fork(after_in_child=lambda: ctypes.memset(_pool, 0, _POOL_AND_SEATS_BYTES))
