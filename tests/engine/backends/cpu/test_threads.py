"""The pool of threads, and the builtin that launches kernels."""

import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from opscope.engine.backends.cpu import threads
from opscope.engine.backends.cpu.language import (
    Atomic,
    Record,
    Words,
    atomic_add,
    atomic_load,
    c_call,
    int32,
    int64,
    ptr,
)
from opscope.engine.core import dtypes
from opscope.engine.core.errors import OpError
from tests.support.pointwise_jobs import add, launch_of, output_of, start_python
from tests.support.threads import thread_count

INT, FLOAT = dtypes.int64, dtypes.float64


class Quorum(Record):
    chunks: int


class Counter(Record):
    count: Atomic


def take_census(args: Words, quorum: Quorum, first: int, last: int):
    """Count each task's runs, and note its thread. No chunk starts until a quorum is there, or 30 s pass."""
    arrived = ptr(args[2], Counter)[0].count
    atomic_add(arrived, 1)
    for _ in range(30_000):
        if atomic_load(arrived) >= quorum.chunks:
            break
        c_call(int32, "usleep", int32(1000))
    for task in range(first, last):
        atomic_add(ptr(args[0] + 8 * task, Counter)[0].count, 1)
        ptr(args[1], int64)[task] = c_call(int64, "PyThread_get_thread_ident")


def census(tasks, chunks, quorum=0, launches=1):
    counts = runs, runners, _ = np.zeros((3, tasks), np.int64)
    launch = threads.launcher(take_census, Quorum(chunks=quorum), [INT] * 3, tasks, chunks)
    for _ in range(launches):
        launch(*(row.ctypes.data for row in counts))
    return set(runs), set(runners)


@pytest.mark.parametrize(("count", "tasks", "chunks"), [(1, 9, 4), (2, 2, 2), (3, 100, 7), (8, 5, 16)])
def test_every_task_runs_once_for_each_launch(count, tasks, chunks):
    with thread_count(count):
        assert census(tasks, chunks, launches=2000)[0] == {2000}


def test_work_is_shared_by_as_many_threads_as_the_setting_allows():
    for count in (5, 2, 1, 5):
        with thread_count(count):
            assert len(census(20, 20, quorum=count)[1]) == count
        time.sleep(0.02)  # the next launch must wake the workers


def test_python_threads_may_launch_at_once():
    def count_up(step):
        total = np.zeros(100_000, "f4")
        launch = launch_of(add, [total], [total, np.full_like(total, step)])
        for _ in range(300):
            launch()
        return set(total)

    with thread_count(3), ThreadPoolExecutor(4) as executor:
        assert list(executor.map(count_up, range(4))) == [{300 * step} for step in range(4)]


def test_a_forked_child_starts_its_own_workers_even_if_the_pool_was_in_use():
    program = """
        import threading
        from tests.engine.backends.cpu.test_threads import INT, Quorum, take_census, threads
        from opscope.engine.backends import settings
        settings.set_num_threads(3)
        launch = threads.launcher(take_census, Quorum(chunks=3), [INT] * 3, 12, 12)
        def census(counts):
            launch(*(row.ctypes.data for row in counts))
            return len(set(counts[1]))
        held = np.zeros((3, 12), np.int64)
        held[2, 0] = -1000
        busy = threading.Thread(target=census, args=[held])
        busy.start()
        while held[2, 0] < -997:
            busy.join(0.001)
        if (child := os.fork()) == 0:
            os._exit(census(np.zeros((3, 12), np.int64)))
        held[2, 0] = 3
        print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))
    """
    assert output_of(start_python(program)) == "3"


def test_a_launch_refuses_wrong_arguments_before_it_runs():
    launch = threads.launcher(take_census, Quorum(chunks=0), [INT, FLOAT], 1)
    for arguments in [(), (0, 0.0, 0), (0.5, 0.0), (0, "1")]:
        with pytest.raises(TypeError):
            launch(*arguments)
    with pytest.raises(OpError, match="at most 256 operands"):
        threads.launcher(take_census, Quorum(chunks=0), [INT] * 257, 1)


def test_a_fork_waits_for_blas_calls_in_other_threads():
    program = """
        import faulthandler, signal, threading
        from opscope import engine
        faulthandler.dump_traceback_later(60, exit=True)
        engine.set_num_threads(2)
        a, statuses = engine.ones(50, 4000), []
        def multiply():
            while len(statuses) < 4:
                a @ a.t()
        a @ a.t()
        busy = threading.Thread(target=multiply)
        busy.start()
        for _ in range(4):
            if (child := os.fork()) == 0:
                signal.alarm(20)
                os._exit(int((a @ a.t()).numpy()[0, 0] != 4000))
            statuses.append(os.waitpid(child, 0)[1])
        busy.join()
        print(statuses)
    """
    assert output_of(start_python(program)) == "[0, 0, 0, 0]"


def test_a_fork_waits_for_the_first_compile_in_another_thread(tmp_path):
    program = """
        import faulthandler, signal, threading
        from opscope import engine
        faulthandler.dump_traceback_later(60, exit=True)
        busy = threading.Thread(target=engine.ones, args=[3])
        busy.start()
        while "numba.core.byteflow" not in sys.modules:
            busy.join(0.001)
        if (child := os.fork()) == 0:
            signal.alarm(50)
            os._exit(int(engine.ones(3, dtype=engine.int8).numpy().sum()))
        busy.join()
        print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))
    """
    assert output_of(start_python(program, OPSCOPE_CACHE_DIR=tmp_path)) == "3"
