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

from opscope.engine.backends import settings
from opscope.engine.backends.cpu import kernels, sharing
from opscope.engine.backends.jobs import Launch
from opscope.engine.core.errors import OpError

MAX_ARGUMENTS = 256

# The pool is an array of words. Those that threads contend for have 128 bytes each to themselves.
_LINE = 16
_IN_USE, _UNFINISHED, _JOB, _SEATS = (k * _LINE for k in range(4))
_RECORD, _ARGS, _TEAM, _STARTED = range(_JOB, _JOB + 4)
# A seat is one thread's words. The caller has seat 0.
_TICKETS, _ASLEEP, _BELL, _NUMBER, _POOL, _SERVE = range(6)
_POOL_BYTES = 8 * (_SEATS + settings.MAX_THREADS * _LINE)
# A launch's record begins with these words. A flag for each float argument follows, then the kernel's plan.
_KERNEL, _COUNT, _TASKS, _CHUNKS, _THREADS, _BRIEF, _NONE, _SHARE, _FLAGS = range(9)

_POLLS_BEFORE_SLEEP = 1 << 14
_POLLS_PER_YIELD = 1 << 8

_SERVE_SOURCE = f"""
def serve(pool, unused, me, n):
    team = atomic_load(pool, {_TEAM})
    for offset in range(team):
        owner = (me + offset) % team
        seat = {_SEATS} + owner * {_LINE}
        while atomic_load(pool, seat + {_TICKETS}) > 0 and me < atomic_load(pool, {_TEAM}):
            ticket = atomic_add(pool, seat + {_TICKETS}, -1)
            if ticket > 0:  # only a ticket keeps the job's words from changing
                record = ptr(pool[{_RECORD}], int64)
                tasks, chunks = record[{_TASKS}], record[{_CHUNKS}]
                chunk = quotient(chunks * (owner + 1), record[{_THREADS}]) - ticket
                plan = address_of(record) + 8 * ({_FLAGS} + record[{_COUNT}])
                first, last = quotient(tasks * chunk, chunks), quotient(tasks * (chunk + 1), chunks)
                call(record[{_KERNEL}], pool[{_ARGS}], plan, first, last)
                atomic_add(pool, {_UNFINISHED}, -1)
"""

_WORKER_SOURCE = f"""
def worker(seat, unused, m, n):
    pool = ptr(seat[{_POOL}], int64)
    polls = 0
    while polls >= 0:
        polls += 1
        pause()
        if atomic_load(seat, {_TICKETS}) > 0:
            call(seat[{_SERVE}], pool, 0, seat[{_NUMBER}], 0)
            polls = 0
        elif polls == {_POLLS_BEFORE_SLEEP}:
            atomic_swap(seat, {_ASLEEP}, 1)
            # Whoever clears the flag decides: a caller that did has rung the bell, or is about to.
            if atomic_load(seat, {_TICKETS}) <= 0 or atomic_swap(seat, {_ASLEEP}, 0) == 0:
                c_call(int32, "PyThread_acquire_lock", seat[{_BELL}], int32(1))
            polls = 0
        elif polls % {_POLLS_PER_YIELD} == 0:
            c_call(int32, "sched_yield")
"""

_SHARE_SOURCE = f"""
def share(team, record, args, unused):
    pool, serve, worker = ptr(team[1], int64), team[2], team[3]
    chunks, threads = record[{_CHUNKS}], record[{_THREADS}]
    if atomic_swap(pool, {_IN_USE}, 1) != 0:
        plan = address_of(record) + 8 * ({_FLAGS} + record[{_COUNT}])
        call(record[{_KERNEL}], args, plan, 0, record[{_TASKS}])
        return
    pool[{_RECORD}], pool[{_ARGS}] = address_of(record), args
    atomic_swap(pool, {_TEAM}, threads)
    atomic_swap(pool, {_UNFINISHED}, chunks)
    for number in range(threads):
        seat = ptr(address_of(pool) + 8 * ({_SEATS} + number * {_LINE}), int64)
        tickets = quotient(chunks * (number + 1), threads) - quotient(chunks * number, threads)
        atomic_swap(seat, {_TICKETS}, tickets)
        if number > pool[{_STARTED}]:  # should the system refuse a thread, the others take its tickets
            pool[{_STARTED}] = number
            seat[{_NUMBER}], seat[{_POOL}], seat[{_SERVE}] = number, address_of(pool), serve
            seat[{_BELL}] = c_call(int64, "PyThread_allocate_lock")
            if seat[{_BELL}] != 0:
                c_call(int32, "PyThread_acquire_lock", seat[{_BELL}], int32(1))
                c_call(int64, "PyThread_start_new_thread", worker, address_of(seat))
        elif atomic_swap(seat, {_ASLEEP}, 0) != 0:
            c_call(int32, "PyThread_release_lock", seat[{_BELL}])
    call(serve, pool, 0, 0, 0)
    polls = 0
    while atomic_load(pool, {_UNFINISHED}) > 0:
        polls += 1
        pause()
        if polls % {_POLLS_PER_YIELD} == 0:
            c_call(int32, "sched_yield")
    atomic_swap(pool, {_IN_USE}, 0)
"""

# A Python builtin with the fast calling convention. Its `self` is the bytes object that holds the record.
_LAUNCH_SOURCE = f"""
def launch(self, objects, count, unused):
    record = ptr(c_call(int64, "PyBytes_AsString", self), int64)
    if count != record[{_COUNT}]:
        c_call(int32, "PyErr_BadArgument")
        return 0
    args = stack(int64, {MAX_ARGUMENTS})
    for k in range(count):
        if record[{_FLAGS} + k] != 0:
            args[k] = bitcast(c_call(float64, "PyFloat_AsDouble", objects[k]), int64)
        else:
            args[k] = c_call(int64, "PyLong_AsUnsignedLongLongMask", objects[k])
    if c_call(int64, "PyErr_Occurred") != 0:
        return 0
    state = 0
    if record[{_BRIEF}] == 0:
        state = c_call(int64, "PyEval_SaveThread")
    if record[{_SHARE}] != 0:
        call(ptr(record[{_SHARE}], int64)[0], record[{_SHARE}], record, args, 0)
    else:
        call(record[{_KERNEL}], args, address_of(record) + 8 * ({_FLAGS} + count), 0, record[{_TASKS}])
    if state != 0:
        c_call(int32, "PyEval_RestoreThread", state)
    c_call(int32, "Py_IncRef", record[{_NONE}])
    return record[{_NONE}]
"""

_METH_FASTCALL = 0x80
_new_builtin = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.c_void_p, ctypes.py_object, ctypes.c_void_p)(
    ("PyCFunction_NewEx", ctypes.pythonapi)
)
_calloc = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.c_size_t, ctypes.c_size_t)(
    ("PyMem_RawCalloc", ctypes.pythonapi)
)


def launcher(
    kernel: int, plan: Sequence[int], arguments: str, tasks: int, chunks: int = 1, *, brief: bool = False
) -> Launch:
    """A builtin that runs `kernel(args, plan, first, last)` over `tasks`, cut into `chunks` even ranges.

    `arguments` has an "i" or an "f" for each argument of the launch; a float reaches `args` as its bits.
    A `brief` launch keeps the GIL, which would take longer to win back than the kernel takes to run.
    """
    if len(arguments) > MAX_ARGUMENTS:
        raise OpError("limit", f"a kernel takes at most {MAX_ARGUMENTS} operands, not {len(arguments)}")
    threads = sharing.thread_count(chunks)
    team = _team() if threads > 1 else 0
    header = (kernel, len(arguments), tasks, chunks, threads, brief, id(None), team)
    record = _packed(*header, *(kind == "f" for kind in arguments), *plan)
    return _new_builtin(_method_definition(), record, None)


def _packed(*words: int) -> bytes:
    return struct.pack(f"{len(words)}q", *words)


def _for_ever(contents: bytes) -> int:
    """The address of a copy that is never freed, since workers and builtins may outlive this module."""
    address = _calloc(len(contents), 1)
    ctypes.memmove(address, contents, len(contents))
    return address


@cache
def _method_definition() -> int:
    return _for_ever(
        struct.pack("PPiP", _for_ever(b"launch\0"), kernels.load(_LAUNCH_SOURCE), _METH_FASTCALL, 0)
    )


@cache
def _team() -> int:
    """The address of four words: the kernel `share`, the pool, and the kernels `serve` and `worker`."""
    share, serve, worker = map(kernels.load, (_SHARE_SOURCE, _SERVE_SOURCE, _WORKER_SOURCE))
    return _for_ever(_packed(share, _pool, serve, worker))


_pool = -(-_calloc(_POOL_BYTES + 128, 1) // 128) * 128
# A forked child has no workers. It finds an empty pool, and starts its own.
os.register_at_fork(after_in_child=lambda: ctypes.memset(_pool, 0, _POOL_BYTES))
