"""Jobs for every family of CUDA kernel, with NumPy's answers. They run simulated, emulated and on a GPU."""

from dataclasses import dataclass
from functools import partial

import numpy as np
from numpy.lib.array_utils import byte_bounds

from opscope.engine.backends import cuda
from opscope.engine.backends.jobs import ArrayRef, LineJob, LoopNest, PointwiseJob, ProductJob, ReductionJob
from opscope.engine.core import dtypes
from opscope.engine.core.dtypes import from_numpy_dtype
from opscope.engine.core.memory import memory_of
from opscope.engine.scalar.expression import argument, flatten, launch_scalar
from tests.support.array_jobs import sample

BFLOAT16 = dtypes.bfloat16.numpy


@dataclass
class Case:
    job: object
    operands: list  # arrays, outputs first; an int is the start of an index
    expected: list
    kernel: str
    scalars: tuple = ()
    tolerance: float = 0

    def check(self, device):
        """Run on copies that keep each array's alignment, and demand that nothing else in them changes."""
        memory, addresses, blocks = memory_of(device), [], {}
        for operand in self.operands:
            if isinstance(operand, int):
                addresses.append(operand)
                continue
            base = operand if operand.base is None else operand.base
            start, stop = byte_bounds(base)
            if start not in blocks:
                blocks[start] = (*memory.allocate(stop - start), stop - start)
                memory.copy(blocks[start][0], start, stop - start)
            addresses.append(blocks[start][0] + operand.ctypes.data - start)
        outputs = self.operands[: len(self.expected)]
        before = self._surroundings(outputs)
        cuda.prepare(self.job, device)(*addresses, *self.scalars)
        for start, (address, _, nbytes) in blocks.items():
            memory.copy(start, address, nbytes)
        for got, expected in zip(outputs, self.expected, strict=True):
            if not self.tolerance and got.dtype != BFLOAT16:
                np.testing.assert_array_equal(got, expected)
            else:
                wide = [array.astype(np.complex128) for array in (got, expected)]
                np.testing.assert_allclose(*wide, rtol=self.tolerance, atol=self.tolerance)
        assert self._surroundings(outputs) == before

    def _surroundings(self, outputs):
        saved = [output.copy() for output in outputs]
        for output in outputs:
            output[...] = 0
        arrays = [operand for operand in self.operands if not isinstance(operand, int)]
        contents = [(array if array.base is None else array.base).tobytes() for array in arrays]
        for output, values in zip(outputs, saved, strict=True):
            output[...] = values
        return contents


def data(shape, dtype="float32", seed=0):
    return sample(shape, from_numpy_dtype(np.dtype(dtype)), seed)


def nest_of(outputs, inputs):
    """The last dim of the arrays is dim 0. An input that is an `ArrayRef` is taken as it is."""
    shape = np.broadcast_shapes(
        *(array.shape for array in (*outputs, *inputs) if isinstance(array, np.ndarray))
    )

    def operand(array):
        if isinstance(array, ArrayRef):
            return array
        return ArrayRef(from_numpy_dtype(array.dtype), np.broadcast_to(array, shape).strides[::-1])

    return LoopNest(shape[::-1], tuple(map(operand, outputs)), tuple(map(operand, inputs)))


def index_operand(*strides):
    return ArrayRef(dtypes.int64, strides, is_index=True)


def converted(source, target):
    return flatten("to", [argument(0, source).to(target)])


def pointwise(body, outputs, inputs, expected, kernel, scalars=(), tolerance=0):
    nest = nest_of(outputs, inputs)
    kinds = tuple(dtypes.NUMBER_DTYPES[type(scalar)] for scalar in scalars)
    arguments = [argument(k, operand.dtype) for k, operand in enumerate(nest.inputs)]
    results = body(*arguments, *map(launch_scalar, range(len(kinds)), kinds))
    job = PointwiseJob(nest, flatten("body", results if isinstance(results, list) else [results]), kinds)
    operands = [*outputs, *(7 if isinstance(operand, ArrayRef) else operand for operand in inputs)]
    return Case(job, operands, expected, kernel, scalars, tolerance)


def multiply_add(a, b, kernel, out=None):
    def body(x, y, alpha):
        wide = x.dtype.opmath
        return (x.to(wide) + y.to(wide) * alpha.to(wide)).to(x.dtype)

    wide = from_numpy_dtype(a.dtype).opmath.numpy
    expected = (a.astype(wide) + b.astype(wide) * wide.type(3)).astype(a.dtype)
    out = data(expected.shape, a.dtype, 9) if out is None else out
    return pointwise(body, [out], [a, b], [expected], kernel, (3 if a.dtype.kind in "biu" else 3.0,))


def contiguous(dtype, size=531):
    return multiply_add(data(size, dtype), data(size, dtype, 1), "vectorised contiguous")


def in_place():
    a = data(2051)
    return multiply_add(a, data(2051, seed=1), "vectorised contiguous", out=a)


def transposed(dtype):
    a, b = data((2, 17, 35), dtype).transpose(0, 2, 1), data((2, 35, 17), dtype, 1)
    return multiply_add(a, b, "tiled transpose", out=data((2, 36, 20), dtype, 2)[:, :35, :17])


def comparison():
    a, b = data(77), data(77, "float16", 1)
    outputs = [data(77, "bool")]
    return pointwise(lambda x, y: x < y.to(x.dtype), outputs, [a, b], [a < b], "vectorised contiguous")


def indexed():
    outputs, at = [data(21, "int64"), data(21)], 7 + 3 * np.arange(21)
    inputs, expected = [index_operand(3)], [at * at, at.astype("float32")]
    return pointwise(
        lambda i: [i * i, i.to(dtypes.float32)], outputs, inputs, expected, "vectorised contiguous"
    )


def reduction(x, axes, kernel, combine="sum", tolerance=0):
    dtype = from_numpy_dtype(x.dtype)
    wide, reduced = dtype.opmath, tuple(axis in axes for axis in range(x.ndim))[::-1]
    inputs, values = [x], [argument(0, dtype).to(wide)]
    finish = converted(wide, dtype)
    if combine.startswith("arg"):
        expected = getattr(np, combine)(x, axis=axes[0], keepdims=True)
        inputs.append(index_operand(*map(int, reduced)))
        values.append(argument(1, dtypes.int64) - 7)
        finish = flatten("position", [argument(1, dtypes.int64)])
    else:
        exact = x.astype(np.result_type(wide.numpy, "float64")) if dtype.is_inexact else x
        options = {"dtype": exact.dtype} if combine in ("sum", "prod") else {}
        expected = getattr(np, combine)(exact, axis=axes, keepdims=True, **options).astype(x.dtype)
    out = np.zeros(expected.shape, expected.dtype)
    job = ReductionJob(nest_of([out], inputs), reduced, combine, wide, flatten("load", values), finish)
    return Case(job, [out, x, 7][: 1 + len(inputs)], [expected], kernel, tolerance=tolerance)


def far_indices():
    """An index that 32 bits cannot hold, so the launch is split."""
    out, at = data((3, 10), "int64"), 7 + 2**28 * np.arange(10) + 2**40 * np.arange(3)[:, None]
    return pointwise(lambda i: i, [out], [index_operand(2**28, 2**40)], [at], "strided")


def far_sum():
    out, at = data((3, 1, 1), "int64"), 7 + 2**33 * np.arange(10) - 2**40 * np.arange(4)[:, None]
    nest = LoopNest((10, 4, 3), (ArrayRef(dtypes.int64, (0, 0, 8)),), (index_operand(2**33, -(2**40), 1),))
    same = converted(dtypes.int64, dtypes.int64)
    job = ReductionJob(nest, (True, True, False), "sum", dtypes.int64, same, same)
    return Case(job, [out, 7], [at.sum() + 40 * np.arange(3).reshape(3, 1, 1)], "inner reduction")


def first_nan():
    x = np.round(data((2, 2100)))
    x[1, [2000, 1100]] = np.nan
    return reduction(x, (1,), "inner reduction", "argmax")


def line(x, kind, kernel, tolerance=2e-6, overwrite=False):
    dtype = from_numpy_dtype(x.dtype)
    exact = x.astype(np.result_type(dtype.opmath.numpy, "float64")) if dtype.is_inexact else x
    if kind == "cumsum":
        expected = np.cumsum(exact, -1, exact.dtype)
    else:
        shifted = exact - exact.max(-1, keepdims=True)
        logs = shifted - np.log(np.exp(shifted).sum(-1, keepdims=True))
        expected = logs if kind == "log_softmax" else np.exp(logs)
    out, wide = x if overwrite else np.zeros_like(x), dtype.opmath
    job = LineJob(nest_of([out], [x]), kind, wide, converted(dtype, wide), converted(wide, dtype))
    return Case(job, [out, x], [expected], kernel, tolerance=tolerance * dtype.is_inexact)


def product(a, b, out, alpha=2, beta=3, tolerance=0):
    dtype = from_numpy_dtype(a.dtype)
    wide = np.result_type(dtype.opmath.numpy, "float64") if dtype.is_inexact else a.dtype
    expected = alpha * (a.astype(wide) @ b.astype(wide)) + (beta * out.astype(wide) if beta else 0)
    if not beta and dtype.is_inexact:
        out[...] = np.nan
    strides = [tuple(stride // a.itemsize for stride in array.strides) for array in (out, a, b)]
    job = ProductJob(dtype, *out.shape, a.shape[2], *strides, reads_out=beta != 0)
    kernel = "cuBLAS" if dtype.is_inexact else "tiled product"
    scalars = tuple(map(complex if dtype.is_complex else float if dtype.is_inexact else int, (alpha, beta)))
    return Case(job, [out, a, b], [expected], kernel, scalars, tolerance)


def small_product(dtype, tolerance, alpha=2, beta=3):
    a, b = data((2, 19, 18), dtype).transpose(0, 2, 1), data((2, 19, 5), dtype, 1)
    return product(a, b, data((2, 18, 5), dtype, 2), alpha, beta, tolerance)


CASES = {
    **{f"contiguous-{dtype}": partial(contiguous, dtype.numpy) for dtype in dtypes.ALL},
    "in-place": in_place,
    "misaligned": lambda: multiply_add(data(601)[1:], data(600, seed=1), "vectorised contiguous"),
    "bias": lambda: multiply_add(data((9, 40)), data(40, seed=1), "vectorised rows"),
    "column": lambda: multiply_add(data((9, 40)), data((9, 1), seed=1), "vectorised rows"),
    "strided": lambda: multiply_add(data((5, 7, 34))[:, ::-1, ::2], data((7, 1), seed=1), "strided"),
    "strided-complex": lambda: multiply_add(data(30, "complex64")[::3], data(10, "complex64", 1), "strided"),
    "mixed-sizes": comparison,
    "index": indexed,
    "split": far_indices,
    **{f"transposed-{name}": partial(transposed, name) for name in ("float32", "bool", "complex128")},
    "sum-all": lambda: reduction(data(33_000), (0,), "all reduction", tolerance=2e-4),
    "sum-inner": lambda: reduction(data((11, 301)), (1,), "inner reduction", tolerance=1e-5),
    "sum-outer": lambda: reduction(data((520, 33), "int32"), (0,), "outer reduction"),
    "sum-half": lambda: reduction(data((5, 256), "float16"), (1,), "inner reduction", tolerance=2e-3),
    "sum-no-dims": lambda: reduction(data((3, 5), "float64"), (), "outer reduction"),
    "prod-split-dims": lambda: reduction(
        data((3, 4, 2, 5), "complex64"), (0, 2), "outer reduction", "prod", 1e-5
    ),
    "any": lambda: reduction(data((40, 3), "bool"), (1,), "inner reduction", "max"),
    "sum-64-bit": far_sum,
    "argmax": first_nan,
    "softmax": lambda: line(data((3, 200)), "softmax", "inner softmax", overwrite=True),
    "log-softmax": lambda: line(data((9, 35), "float64").T, "log_softmax", "outer log_softmax", 1e-14),
    "cumsum-parts": lambda: line(data((1, 8201), "int64"), "cumsum", "inner scan", overwrite=True),
    "cumsum-outer": lambda: line(data((37, 5), "complex64").T, "cumsum", "outer scan", 1e-5),
    "product-int16": partial(small_product, "int16", 0),
    "product-float32": partial(small_product, "float32", 1e-5, 0.5, 0),
    "product-bfloat16": partial(small_product, BFLOAT16, 1e-2),
    "product-complex128": partial(small_product, "complex128", 1e-13, 1 - 2j, 0.5j),
}
