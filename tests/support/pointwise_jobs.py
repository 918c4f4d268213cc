"""Pointwise jobs over NumPy arrays, for testing the CPU back end without the ops above it."""

import os
import subprocess
import sys
from pathlib import Path
from textwrap import dedent

import numpy as np

from opscope.engine.backends import cpu
from opscope.engine.backends.jobs import ArrayRef, LoopNest, PointwiseJob
from opscope.engine.core import dtypes
from opscope.engine.core.device import CPU
from opscope.engine.scalar.expression import argument, flatten, launch_scalar

ROOT = Path(__file__).parents[2]


def dtype_of(array):
    return dtypes.bool_ if array.dtype == bool else getattr(dtypes, array.dtype.name)


def job_of(body, outputs, inputs, scalars=()):
    """The arrays' last dim is the nest's first. `body` gives one value, or a list of them."""
    shape = outputs[0].shape

    def operand(array):
        return ArrayRef(dtype_of(array), np.broadcast_to(array, shape).strides[::-1])

    kinds = tuple(dtypes.NUMBER_DTYPES[type(number)] for number in scalars)
    results = body(
        *(argument(k, dtype_of(array)) for k, array in enumerate(inputs)),
        *(launch_scalar(k, dtype) for k, dtype in enumerate(kinds)),
    )
    results = results if isinstance(results, list) else [results]
    results = [result.to(dtype_of(output)) for result, output in zip(results, outputs, strict=True)]
    nest = LoopNest(shape[::-1], tuple(map(operand, outputs)), tuple(map(operand, inputs)))
    return PointwiseJob(nest, flatten("test", results), kinds)


def launch_of(body, outputs, inputs, scalars=()):
    launch = cpu.prepare(job_of(body, outputs, inputs, scalars), CPU)
    return lambda: launch(*(array.ctypes.data for array in (*outputs, *inputs)), *scalars)


def run(body, outputs, inputs, scalars=()):
    launch_of(body, outputs, inputs, scalars)()
    return outputs[0] if len(outputs) == 1 else outputs


def add(a, b):
    return a + b


def start_python(code, **environment):
    """A fresh interpreter that has NumPy and this module's names."""
    program = "from tests.support.pointwise_jobs import *\n" + dedent(code)
    return subprocess.Popen(
        [sys.executable, "-c", program],
        cwd=ROOT,
        env=os.environ | {name: str(value) for name, value in environment.items()},
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
    )


def output_of(process):
    try:
        out, errors = process.communicate(timeout=120)
    finally:
        process.kill()
    assert process.returncode == 0, errors
    return out.strip()
