"""Schedules, which `explain` shows."""

import subprocess
import sys

import numpy as np
import pytest

from opscope.engine.backends import cpu
from opscope.engine.backends.cpu import sharing
from opscope.engine.core.device import CPU
from tests.support.pointwise_jobs import add, job_of
from tests.support.threads import thread_count

X = np.empty((1024, 1024), "f4")


def schedule_of(a, b):
    return cpu.schedule(job_of(add, [np.empty(a.shape, "f4")], [a, b]), CPU)


@pytest.mark.parametrize(
    ("a", "b", "kernel", "fact", "words"),
    [
        (X, X, "contiguous", "loop", "one run of 1,048,576 elements"),
        (X, X[0], "broadcast", "loop", "1,024 rows of 1,024"),
        (X, X[:, :1], "broadcast", "input 1", "constant along a row"),
        (X, X.T, "tiled transpose", "tiles", "input 1 runs across"),
        (X[:, ::2], X[:, :512], "step 2", "input 0", "step 2"),
        (X[:, ::8], X[:, :128], "buffered", "input 0", "element by element"),
        (X.reshape(-1, 4), X[0, :4], "short rows", "loop", "joined end to end"),
    ],
)
def test_a_schedule_names_its_variant_and_says_why(a, b, kernel, fact, words):
    schedule = schedule_of(a, b)
    assert schedule.kernel == kernel
    assert words in dict(schedule.facts)[fact]


def test_threads_follow_the_setting_and_the_size():
    with thread_count(6):
        assert [schedule_of(x, x).workers for x in (X[0], X[:48], X)] == [1, 3, 6]
    with thread_count(1):
        assert "thread setting" in dict(schedule_of(X, X).facts)["threads"]


@pytest.mark.parametrize("other", [X, X.T])
def test_each_worker_has_an_even_run_of_rows(other):
    with thread_count(4):
        worker_of = schedule_of(X, other).worker_of
        assert [worker_of((1023, row)) for row in range(1024)] == [row // 256 for row in range(1024)]


def test_thread_of_inverts_the_split_that_the_pool_makes():
    with thread_count(3):
        chunks = [range(17 * c // 7, 17 * (c + 1) // 7) for c in range(7)]
        shares = [chunks[7 * t // 3 : 7 * (t + 1) // 3] for t in range(3)]
        wanted = [t for t, share in enumerate(shares) for chunk in share for _ in chunk]
        assert [sharing.thread_of(task, 17, 7) for task in range(17)] == wanted


def test_scheduling_terabytes_imports_no_compiler_and_no_numpy():
    program = """
import sys
from opscope.engine.backends import cpu
from opscope.engine.backends.jobs import LoopNest, ArrayRef, PointwiseJob
from opscope.engine.core.dtypes import float32
from opscope.engine.scalar import maths
from opscope.engine.scalar.expression import argument, flatten
n = 1 << 20
nest = LoopNest((n, n), (ArrayRef(float32, (4, 4 * n)),), (ArrayRef(float32, (4 * n, 4)),))
job = PointwiseJob(nest, flatten("exp", [maths.exp(argument(0, float32))]))
assert cpu.schedule(job, None).kernel == "tiled transpose" and cpu.code(job, "source")
assert not {"numba", "llvmlite", "numpy"} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", program], check=True)
