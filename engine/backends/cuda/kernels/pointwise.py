"""Pointwise kernels: vectorised, strided, and tiled for transposed inputs."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from math import prod

from opscope.engine.backends.cuda.kernels import access
from opscope.engine.backends.cuda.kernels.writer import Writer
from opscope.engine.backends.cuda.program import Place, Step, ceil_div
from opscope.engine.backends.jobs import ArrayRef, LoopNest, PointwiseJob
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
        linear = access.linear_index((item, *point[1:]), self.sizes)
        return linear // (THREADS * self.unroll) * THREADS + linear % THREADS

    def step(self, offsets: Sequence[int]) -> Step:
        writer, bases, body = _begin(self.job, offsets)
        writer.assign_index("item_a", f"cuda.blockIdx.x * {THREADS * self.unroll} + cuda.threadIdx.x")
        writer.assign_index("left", f"{writer.number('items', prod(self.sizes))} - item_a")
        if self.width and self.width > 1 and len(self.sizes) == 1:
            self._write_tail(writer, bases, body)
        with writer.block("if left <= 0"):
            writer.line("return")
        # Every load is issued before any result is needed. An item past the end repeats the first one.
        loaded = []
        for k, tag in enumerate(_tags(self.unroll)):
            if k:
                writer.line(
                    f"item{tag} = where(left > {k * THREADS}, index32(item_a + {k * THREADS}), item_a)"
                )
            loaded.append(self._write_loads(writer, bases, tag))
        for k, (tag, (lanes, addresses)) in enumerate(zip(_tags(self.unroll), loaded, strict=True)):
            with writer.block(f"if left > {k * THREADS}"):
                _write_results(writer, self.job.nest, body, lanes, addresses, self.width, tag)
        return writer.step(*self.geometry)

    def _write_loads(
        self, writer: Writer, bases: Sequence[str], tag: str
    ) -> tuple[list[list[str]], list[str]]:
        nest, width = self.job.nest, self.width or 1
        at = writer.coordinates("at", f"item{tag}", self.sizes, tag)
        addresses = [
            writer.offset(base, f"{base}_stride", at, (op.stride_bytes[0] * width, *op.stride_bytes[1:]))
            for base, op in zip(bases, nest.operands, strict=True)
        ]
        readers = [
            access.read_lanes(writer, base + tag, operand, base, address, self.width)
            for base, operand, address in _inputs(nest, bases, addresses)
        ]
        return [[reader(lane) for reader in readers] for lane in range(width)], addresses

    def _write_tail(self, writer: Writer, bases: Sequence[str], body: Callable[..., str]) -> None:
        """The elements after the last whole vector go to the first threads, one each."""
        nest = self.job.nest
        whole, tail = divmod(nest.shape[0], self.width or 1)
        with writer.block(f"if item_a < {writer.number('tail', tail)}"):
            writer.assign_index(
                "element", f"{writer.number('tail_start', whole * (self.width or 1))} + item_a"
            )
            addresses = [
                f"{base} + index32(element * {writer.number(f'{base}_step', operand.stride_bytes[0])})"
                for base, operand in zip(bases, nest.operands, strict=True)
            ]
            values = [
                access.read(operand, address) for _, operand, address in _inputs(nest, bases, addresses)
            ]
            _write_results(writer, nest, body, [values], addresses, None, "_tail")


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
        block = access.linear_index((column // TILE, row // TILE, *others), self.sizes)
        return block * TILE_THREADS + row % _TILE_ROWS * TILE + column % TILE

    def step(self, offsets: Sequence[int]) -> Step:
        nest = access.with_dims(self.job.nest, self.order)
        writer, bases, body = _begin(self.job, offsets)
        tiles = {k: writer.shared(f"tile{k}", [nest.operands[k].dtype], TILE * _PADDED) for k in self.staged}
        outer = self._write_position(writer, nest)

        def address(k: int, column: str, row: str) -> str:
            # Reads past an edge are moved onto it, so only the stores need a guard.
            at = [f"min32(left + {column}, last_column)", f"min32(top + {row}, last_row)", *outer]
            return writer.offset(bases[k], f"{bases[k]}_stride", at, nest.operands[k].stride_bytes)

        inputs = range(len(nest.outputs), len(nest.operands))
        rows = {tag: f"y + {k * _TILE_ROWS}" for k, tag in enumerate(_tags(self.per_thread))}
        for k in inputs:
            for tag, y in rows.items():
                at = address(k, y, "x") if k in tiles else address(k, "x", y)
                writer.line(f"{bases[k]}{tag} = {access.read(nest.operands[k], at)}")
        for k, tile in tiles.items():
            for tag, y in rows.items():
                writer.line(f"{tile(f'x * {_PADDED} + {y}')} = {bases[k]}{tag}")
        writer.barrier()
        for tag, y in rows.items():
            with writer.block(f"if left + x <= last_column and top + {y} <= last_row"):
                values = [
                    tiles[k](f"({y}) * {_PADDED} + x") if k in tiles else bases[k] + tag for k in inputs
                ]
                addresses = [address(k, "x", y) for k in range(len(nest.outputs))]
                _write_results(writer, nest, body, [values], addresses, None, tag)
        return writer.step(*self.geometry)

    def _write_position(self, writer: Writer, nest: LoopNest) -> list[str]:
        writer.number("last_column", nest.shape[0] - 1)
        writer.number("last_row", nest.shape[1] - 1)
        writer.assign_index("x", f"cuda.threadIdx.x & {TILE - 1}")
        writer.assign_index("y", f"cuda.threadIdx.x >> {TILE.bit_length() - 1}")
        column, row, *outer = writer.coordinates(
            "at", writer.assign_index("block", "cuda.blockIdx.x"), self.sizes
        )
        writer.assign_index("left", f"{column} * {TILE}")
        writer.assign_index("top", f"{row} * {TILE}")
        return outer


def steps(job: PointwiseJob, *, aligned: bool) -> Iterator[Step]:
    for piece, kernel in pieces(job, aligned=aligned):
        yield kernel.step(_offsets(job.nest, piece))


def split(nest: LoopNest) -> Iterator[Piece]:
    return pieces_for_32bit(nest.shape, [operand.stride_bytes for operand in nest.operands])


def pieces(job: PointwiseJob, *, aligned: bool) -> Iterator[tuple[Piece, Flat | Tiled]]:
    """The kernel for each piece. The launch checks the first one's alignment, so no other asks for more."""
    checked: dict[int, int] | None = None
    for piece in split(job.nest):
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


def _tags(count: int) -> list[str]:
    return [f"_{letter}" for letter in "abcdefgh"[:count]]


def _begin(job: PointwiseJob, offsets: Sequence[int]) -> tuple[Writer, list[str], Callable[..., str]]:
    writer, nest = Writer(job.scalars), job.nest
    names = [*(f"out{k}" for k in range(len(nest.outputs))), *(f"in{k}" for k in range(len(nest.inputs)))]
    bases = [writer.address(name, Place(k, offsets[k])) for k, name in enumerate(names)]
    return writer, bases, writer.function("body", job.body, [[operand.dtype] for operand in nest.inputs])


def _inputs(
    nest: LoopNest, bases: Sequence[str], addresses: Sequence[str]
) -> Iterator[tuple[str, ArrayRef, str]]:
    count = len(nest.outputs)
    return zip(bases[count:], nest.inputs, addresses[count:], strict=True)


def _write_results(
    writer: Writer,
    nest: LoopNest,
    body: Callable[..., str],
    lanes: Sequence[Sequence[str]],
    addresses: Sequence[str],
    width: int | None,
    tag: str,
) -> None:
    """Apply the body to each lane's values, and store each output."""
    names = [[f"out{k}{tag}{lane}" for k in range(len(nest.outputs))] for lane in range(len(lanes))]
    for results, values in zip(names, lanes, strict=True):
        writer.line(f"{', '.join(results)} = {body(*values)}")
    for k, output in enumerate(nest.outputs):
        value = f"({', '.join(results[k] for results in names)},)" if width else names[0][k]
        writer.line(access.store(output.dtype, addresses[k], value, width))
