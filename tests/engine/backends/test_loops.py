"""A new kind of job needs a schedule, and no printer. The example is a gather that checks its indices."""

import ast
from pathlib import Path

import numpy as np
import pytest

from opscope.engine import backends
from opscope.engine.backends.cpu import kernels, walk
from opscope.engine.backends.cpu.tile import Tile
from opscope.engine.backends.cuda import gpu, simulator
from opscope.engine.backends.cuda.kernels.grid import Grid
from opscope.engine.backends.cuda.program import Place, Span
from opscope.engine.backends.loops import Element, Variable
from opscope.engine.core.device import CUDA
from opscope.engine.core.dtypes import bool_, complex64, float16, float32, int32, int64
from opscope.engine.core.memory import memory_of
from tests.support.array_jobs import dtype_of, sample

LENGTH, COUNT = 7, 5


def gather(kernel, dtype, out, table, indices, flag, i):
    index = kernel.load(Element(int64, indices, i)).name
    with kernel.guard(f"{index} >= 0 and {index} < {LENGTH}", Element(int32, flag)):
        kernel.copy(Element(dtype, out, i), Element(dtype, table, index))


def run_tile(tile, arrays):
    launch = walk.launcher(kernels.load(tile.source("test")), [COUNT], [[0]] * len(arrays), (), (COUNT, 1))
    launch(*(array.ctypes.data for array in arrays))


def on_cpu(dtype, arrays):
    tile = Tile(len(arrays))
    with tile.loop("i", "n0"):
        gather(tile, dtype, *(tile.words(k)[0] for k in range(len(arrays))), "i")
    run_tile(tile, arrays)


def cuda_step(dtype):
    grid = Grid(1, COUNT)
    gather(grid, dtype, *(grid.address(f"array{k}", Place(k)) for k in range(4)), "thread")
    return next(grid.steps())


def on_simulator(dtype, arrays):
    spans = [Span(dtype_of(array), 0, array.nbytes) for array in arrays]
    simulator.bind(cuda_step(dtype), spans)([array.ctypes.data for array in arrays], ())


def as_ptx(dtype, arrays):
    memory = memory_of(CUDA)
    blocks = [memory.allocate(array.nbytes) for array in arrays]
    for array, (address, _) in zip(arrays, blocks, strict=True):
        memory.copy(address, array.ctypes.data, array.nbytes)
    gpu.bind(cuda_step(dtype))([address for address, _ in blocks], ())
    for array, (address, _) in zip(arrays, blocks, strict=True):
        memory.copy(array.ctypes.data, address, array.nbytes)


@pytest.mark.parametrize("run", [on_cpu, on_simulator, as_ptx])
@pytest.mark.parametrize("dtype", [bool_, float16, complex64], ids=str)
@pytest.mark.parametrize("indices", [[6, 0, 3, 3, 1], [6, -1, 3, 2**40, 1]])
def test_computed_addresses_and_the_error_flag(run, dtype, indices, request):
    if run is as_ptx:
        request.getfixturevalue("fake_gpu")
    out, table, flag = np.zeros(COUNT, dtype.numpy), sample(LENGTH, dtype), np.zeros(1, "int32")
    run(dtype, [out, table, np.array(indices), flag])
    assert list(out) == [table[k] if 0 <= k < LENGTH else 0 for k in indices]
    assert flag[0] == (max(indices) >= LENGTH)


def suffix_sums(kernel, sums, doubled, x):
    total = Variable("total", float32)
    kernel.start([total], "sum")
    with kernel.loop("i", COUNT - 1, -1, -1):
        kernel.accumulate([total], "sum", [Element(float16, x, "i")])
        kernel.copy(Element(float16, sums, "i"), total)
        kernel.assign([Element(float16, doubled, "i")], lambda total: total * 2, total)


@pytest.mark.parametrize("device", ["cpu", "cuda-sim"])
def test_a_loop_may_count_down_and_a_store_converts(device):
    arrays = [np.zeros(COUNT, "f2"), np.zeros(COUNT, "f2"), np.arange(COUNT, dtype="f2")]
    if device == "cpu":
        suffix_sums(tile := Tile(3), *(tile.words(k)[0] for k in range(3)))
        run_tile(tile, arrays)
    else:
        suffix_sums(grid := Grid(1, 1), *(grid.address(f"array{k}", Place(k)) for k in range(3)))
        launch = simulator.bind(next(grid.steps()), [Span(float16, 0, 2 * COUNT)] * 3)
        launch([array.ctypes.data for array in arrays], ())
    assert list(arrays[0]) == [10, 10, 9, 7, 4]
    assert list(arrays[1]) == [20, 20, 18, 14, 8]


def test_an_assignment_reads_every_variable_before_it_writes_one():
    tile, a, b = Tile(1), Variable("a", int64), Variable("b", int64)
    places = [Element(int64, tile.words(0)[0], k) for k in "01"]
    tile.assign([a, b], lambda *values: list(values), *places)
    tile.assign([a, b], lambda a, b: [a + b, a], a, b)
    tile.assign(places, lambda *values: list(values), a, b)
    run_tile(tile, [pair := np.array([5, 3])])
    assert list(pair) == [8, 5]


def test_only_the_adapters_import_the_internals_of_numba():
    public = {"numba", "numba.cuda", "numba.cuda.extending"}
    users = {
        path.name
        for path in Path(backends.__file__).parent.rglob("*.py")
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8")))
        if isinstance(node, ast.ImportFrom) and node.module.startswith("numba") and node.module not in public
    }
    assert users == {"numba_adapter.py"}
