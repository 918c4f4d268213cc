"""What the generated kernels look like."""

import ast
import re

import numpy as np
import pytest

from opscope.engine.backends import cpu
from opscope.engine.backends.cpu.machine import processor
from opscope.engine.backends.jobs import ArrayRef, LoopNest, PointwiseJob
from opscope.engine.core import dtypes
from opscope.engine.scalar import maths
from opscope.engine.scalar.expression import argument, flatten
from tests.support.pointwise_jobs import add, job_of

X = np.zeros((100, 100), "f4")


def is_vectorised(job):
    return bool(re.search(r"store <\d+ x |masked\.store", cpu.code(job, "llvm")))


@pytest.mark.parametrize(
    ("body", "dtype", "inputs"),
    [
        (add, "f4", [X, X]),
        (add, "f4", [X, X[:, :1]]),
        (add, "f4", [X, np.empty((100, 200), "f4")[:, ::2]]),
        (lambda a, b: a.to(b.dtype) + b, "f2", [X.view("f2")[:, :100], X]),
        (lambda a, b: a < b, "?", [X, X]),
        (maths.exp, "f4", [X]),
        (lambda a: a, "f2", [X.astype("f8")]),
    ],
)
def test_loops_are_vectorised(body, dtype, inputs):
    assert is_vectorised(job_of(body, [np.empty(X.shape, dtype)], inputs))


def test_a_loop_has_no_overlap_check_that_an_in_place_call_would_fail():
    assert "memcheck" not in cpu.code(job_of(add, [X], [X, X]), "llvm")


def test_the_loop_over_rows_makes_no_copies_of_the_vector_loop():
    assert len(re.findall(r"store <\d+ x ", cpu.code(job_of(add, [X], [X, X]), "llvm"))) <= 2


@pytest.mark.skipif(not processor().keeps_constants_near, reason="the code model is the large one")
def test_a_polynomial_spends_no_instruction_on_the_addresses_of_its_coefficients():
    assembly = cpu.code(job_of(maths.erf, [X], [X]), "asm")
    assert re.search(r"\.LCPI\w+\(%rip\)", assembly)
    assert "$.LCPI" not in assembly


def test_a_counter_based_generator_is_vectorised():
    index = argument(0, dtypes.int64)
    low, high = index.to(dtypes.uint32), (index >> 32).to(dtypes.uint32)
    for _ in range(10):
        product = low.to(dtypes.uint64) * 0xD2511F53
        low, high = (product >> 32).to(dtypes.uint32) ^ high, product.to(dtypes.uint32)
    outputs = (ArrayRef(dtypes.uint32, (4,)),) * 2
    nest = LoopNest((1000,), outputs, (ArrayRef(dtypes.int64, (1,), is_index=True),))
    assert is_vectorised(PointwiseJob(nest, flatten("generator", [low, high])))


def test_one_kernel_serves_every_small_layout_and_large_transposes():
    small = X[:9, :9]
    jobs = [job_of(add, [small], [small, other]) for other in (small, small.T, small[:, :1], X[:9, :18:2])]
    assert len({cpu.code(job, "source") for job in (*jobs, job_of(add, [X], [X, X.T]))}) == 1


def test_the_source_reads_as_the_loop_that_it_is():
    job = job_of(add, [X], [X, X])
    *_, inner = (node for node in ast.walk(ast.parse(cpu.code(job, "source"))) if isinstance(node, ast.For))
    subscripts = [type(node.ctx) for node in ast.walk(inner) if isinstance(node, ast.Subscript)]
    assert subscripts == [ast.Load, ast.Load, ast.Store]
    assert [type(node.op) for node in ast.walk(inner) if isinstance(node, ast.BinOp)] == [ast.Add]
    assert "kernel:" in cpu.code(job, "asm")
