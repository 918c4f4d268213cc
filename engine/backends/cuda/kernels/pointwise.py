"""Pointwise kernels: vectorised, strided, and tiled for transposed inputs."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import product
from math import prod

from opscope.engine.backends.cuda.kernels import access
from opscope.engine.backends.cuda.kernels.grid import Grid
from opscope.engine.backends.cuda.program import Place, Step
from opscope.engine.backends.jobs import ArrayRef, LoopNest, PointwiseJob, linear_index
from opscope.engine.backends.loops import Element, Source, Variable
from opscope.engine.core.strides import ceil_div
from opscope.engine.iterator.splitting import Piece, pieces_for_32bit

THREADS = 128
TILE = 32
TILE_THREADS = 256
_TILE_ROWS = TILE_THREADS // TILE  # the rows that a block moves at once
_PADDED = TILE + 1  # so that a column of the tile lies in 32 different banks
_SHARED_BYTES = 48 * 1024
_LONG_BODY = 80  # primitives; such a body hides latency by itself, and unrolling it only slows compilation


@dataclass(frozen=True)
class Flat:
    """Each thread takes `unroll` items, a block's width apart. An item is a vector, or else an element."""

    job: PointwiseJob
    width: int | None

    @property
    def name(self) -> str:
        if self.width is None:
            return "strided"
        return "vectorised contiguous" if len(self.job.nest.shape) == 1 else "vectorised rows"

    @property
    def unroll(self) -> int:
        if len(self.job.body.nodes) > _LONG_BODY:
            return 1
        return 4 if self.width is None else 2 if self.width <= 4 else 1

    @property
    def sizes(self) -> tuple[int, ...]:
        """The nest's shape in items."""
        first, *others = self.job.nest.shape
        return (first // (self.width or 1), *others)

    @property
    def geometry(self) -> tuple[int, int]:
        return ceil_div(prod(self.sizes), THREADS * self.unroll), THREADS

    @property
    def per_thread(self) -> int:
        return self.unroll * (self.width or 1)

    def thread_of(self, point: Sequence[int]) -> int:
        item, lane = divmod(point[0], self.width or 1)
        if item >= self.sizes[0]:
            return lane
        linear = linear_index((item, *point[1:]), self.sizes)
        return linear // (THREADS * self.unroll) * THREADS + linear % THREADS

    def steps(self, offsets: Sequence[int]) -> Iterator[Step]:
        grid = Grid(*self.geometry, self.job.scalars)
        bases, tags = _bases(grid, self.job.nest, offsets), "abcd"[: self.unroll]
        grid.let_index("item_a", f"block * {THREADS * self.unroll} + thread")
        grid.let_index("left", f"{grid.number('items', prod(self.sizes))} - item_a")
        if self.width and self.width > 1 and len(self.sizes) == 1:
            self._write_tail(grid, bases)
        with grid.block("if left <= 0"):
            grid.add("return")
        # Every load is issued before any result is needed. An item past the end repeats the first one.
        loaded = []
        for k, tag in enumerate(tags):
            if k:
                grid.let(
                    f"item_{tag}", f"where(left > {k * THREADS}, index32(item_a + {k * THREADS}), item_a)"
                )
            loaded.append(self._write_loads(grid, bases, f"_{tag}"))
        for k, (lanes, outputs) in enumerate(loaded):
            with grid.block(f"if left > {k * THREADS}"):
                results = [grid.compute(self.job.body, *lane) for lane in lanes]
                for output, *values in zip(outputs, *results, strict=True):
                    grid.copy(output, *values)
        return grid.steps()

    def _write_loads(
        self, grid: Grid, bases: list[str], tag: str
    ) -> tuple[list[list[Variable]], list[Element]]:
        """The inputs' values in each lane, and where the outputs go."""
        nest, width = self.job.nest, self.width or 1
        at = grid.coordinates("at", f"item{tag}", self.sizes, tag)
        inputs, outputs = [], []
        for k, (base, op) in enumerate(zip(bases, nest.operands, strict=True)):
            address = grid.offset(
                base, f"{base}_stride", at, (op.stride_bytes[0] * width, *op.stride_bytes[1:])
            )
            if k < len(nest.outputs):
                outputs.append(Element(op.dtype, address, width=self.width))
            else:
                inputs.append(access.read_lanes(grid, op, base, address, self.width))
        return [[lanes[lane] for lanes in inputs] for lane in range(width)], outputs

    def _write_tail(self, grid: Grid, bases: list[str]) -> None:
        """The elements after the last whole vector go to the first threads, one each."""
        nest = self.job.nest
        tail = nest.shape[0] % (self.width or 1)
        with grid.block(f"if item_a < {grid.number('tail', tail)}"):
            grid.let_index("element", f"{grid.number('tail_start', nest.shape[0] - tail)} + item_a")
            addresses = [
                f"{base} + index32(element * {grid.number(f'{base}_step', operand.stride_bytes[0])})"
                for base, operand in zip(bases, nest.operands, strict=True)
            ]
            outputs = [Element(output.dtype, addresses[k]) for k, output in enumerate(nest.outputs)]
            grid.assign(outputs, self.job.body, *map(access.read, nest.inputs, addresses[len(outputs) :]))


@dataclass(frozen=True)
class Tiled:
    """A block takes a tile of dims 0 and `across`, and turns the `staged` inputs in shared memory.

    Every operand is then read or written along its own fastest dim.
    """

    job: PointwiseJob
    across: int
    staged: tuple[int, ...]  # positions among the operands

    name = "tiled transpose"
    width = None
    per_thread = TILE // _TILE_ROWS

    @property
    def order(self) -> list[int]:
        return [0, self.across, *(d for d in range(1, len(self.job.nest.shape)) if d != self.across)]

    @property
    def sizes(self) -> tuple[int, ...]:
        """The shape in tiles, with the dims in `order`."""
        columns, rows, *others = (self.job.nest.shape[dim] for dim in self.order)
        return (ceil_div(columns, TILE), ceil_div(rows, TILE), *others)

    @property
    def geometry(self) -> tuple[int, int]:
        return prod(self.sizes), TILE_THREADS

    def thread_of(self, point: Sequence[int]) -> int:
        column, row, *others = (point[dim] for dim in self.order)
        block = linear_index((column // TILE, row // TILE, *others), self.sizes)
        return block * TILE_THREADS + row % _TILE_ROWS * TILE + column % TILE

    def steps(self, offsets: Sequence[int]) -> Iterator[Step]:
        nest, grid = self.job.nest.with_dims(self.order), Grid(*self.geometry, self.job.scalars)
        bases = _bases(grid, nest, offsets)
        tiles = {k: grid.array(f"tile{k}", nest.operands[k].dtype, TILE * _PADDED) for k in self.staged}
        outer = self._write_position(grid, nest)

        def address(k: int, column: str, row: str) -> str:
            # Reads past an edge are moved onto it, so only the stores need a guard.
            at = [f"min32(left + {column}, last_column)", f"min32(top + {row}, last_row)", *outer]
            return grid.offset(bases[k], f"{bases[k]}_stride", at, nest.operands[k].stride_bytes)

        inputs = range(len(nest.outputs), len(nest.operands))
        rows = [f"y + {k * _TILE_ROWS}" for k in range(self.per_thread)]
        loaded: dict[tuple[int, str], Source] = {}
        for k, y in product(inputs, rows):
            at = address(k, y, "x") if k in tiles else address(k, "x", y)
            loaded[k, y] = grid.load(access.read(nest.operands[k], at))
        for k, y in product(tiles, rows):
            grid.copy(tiles[k](f"x * {_PADDED} + {y}"), loaded[k, y])
            loaded[k, y] = tiles[k](f"({y}) * {_PADDED} + x")
        grid.barrier()
        for y in rows:
            with grid.block(f"if left + x <= last_column and top + {y} <= last_row"):
                outputs = [Element(output.dtype, address(k, "x", y)) for k, output in enumerate(nest.outputs)]
                grid.assign(outputs, self.job.body, *(loaded[k, y] for k in inputs))
        return grid.steps()

    def _write_position(self, grid: Grid, nest: LoopNest) -> list[str]:
        grid.number("last_column", nest.shape[0] - 1)
        grid.number("last_row", nest.shape[1] - 1)
        grid.let_index("x", f"thread & {TILE - 1}")
        grid.let_index("y", f"thread >> {TILE.bit_length() - 1}")
        column, row, *outer = grid.coordinates("at", "block", self.sizes)
        grid.let_index("left", f"{column} * {TILE}")
        grid.let_index("top", f"{row} * {TILE}")
        return outer


def steps(job: PointwiseJob, *, aligned: bool) -> Iterator[Step]:
    for piece, kernel in pieces(job, aligned=aligned):
        yield from kernel.steps(_offsets(job.nest, piece))


def pieces(job: PointwiseJob, *, aligned: bool) -> Iterator[tuple[Piece, Flat | Tiled]]:
    """The kernel for each piece. The launch checks the first one's alignment, so no other asks for more."""
    checked: dict[int, int] | None = None
    for piece in pieces_for_32bit(job.nest.shape, [operand.stride_bytes for operand in job.nest.operands]):
        nest = access.without_idle_strides(replace(job.nest, shape=piece.shape))
        needed = access.vector_alignments(nest.operands, _vector_width(nest) if aligned else None)
        checked = needed if checked is None else checked
        offsets = _offsets(job.nest, piece)
        vectors = bool(needed) and needed == checked and not any(offsets[k] % n for k, n in needed.items())
        yield piece, _choose(replace(job, nest=nest), vectors=vectors)


def _offsets(nest: LoopNest, piece: Piece) -> list[int]:
    return [piece.offset_bytes(operand.stride_bytes) for operand in nest.operands]


def _vector_width(nest: LoopNest) -> int | None:
    """The elements in a vector, if every row is whole vectors. A lone row may have a tail."""
    width = access.vector_width(nest.operands)
    if width is None or nest.shape[0] < width or not all(map(access.in_vectors, nest.outputs)):
        return None
    return width if len(nest.shape) == 1 or nest.shape[0] % width == 0 else None


def _choose(job: PointwiseJob, *, vectors: bool) -> Flat | Tiled:
    nest = job.nest
    if vectors:
        return Flat(job, _vector_width(nest))
    fastest = {k: _fastest_dim(op) for k, op in enumerate(nest.inputs, len(nest.outputs))}
    turned = [dim for dim in fastest.values() if dim and min(nest.shape[0], nest.shape[dim]) >= TILE // 2]
    if not turned:
        return Flat(job, None)
    across = max(turned, key=turned.count)
    staged, room = [], _SHARED_BYTES
    for k, dim in fastest.items():
        if dim == across and (needed := TILE * _PADDED * nest.operands[k].dtype.itemsize) <= room:
            staged.append(k)
            room -= needed
    return Tiled(job, across, tuple(staged))


def _fastest_dim(operand: ArrayRef) -> int:
    """The dim with the shortest stride; 0 where reading along dim 0 is cheap anyway."""
    if not access.in_vectors(operand):
        return 0
    moving = [dim for dim, stride in enumerate(operand.stride_bytes) if stride]
    return min(moving, key=lambda dim: abs(operand.stride_bytes[dim]))


def _bases(grid: Grid, nest: LoopNest, offsets: Sequence[int]) -> list[str]:
    names = [*(f"out{k}" for k in range(len(nest.outputs))), *(f"in{k}" for k in range(len(nest.inputs)))]
    return [grid.address(name, Place(k, offsets[k])) for k, name in enumerate(names)]
