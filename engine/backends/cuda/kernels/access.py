"""Loads and stores of a nest's operands, one element or one vector at a time."""

from collections.abc import Sequence
from dataclasses import replace
from math import prod
from operator import mul

from opscope.engine.backends.cuda.kernels.grid import Grid
from opscope.engine.backends.jobs import ArrayRef, LoopNest
from opscope.engine.backends.loops import Element, Integer, Variable

VECTOR_BYTES = 16
WARP = 32


def read(operand: ArrayRef, address: str) -> Element | Integer:
    return Integer(address) if operand.is_index else Element(operand.dtype, address)


def read_lanes(grid: Grid, operand: ArrayRef, base: str, address: str, width: int | None) -> list[Variable]:
    """Load `width` neighbours along dim 0."""
    if width and operand.is_index:
        step = grid.number(f"{base}_step", operand.stride_bytes[0])
        return [grid.load(Integer(f"{address} + {lane} * {step}")) for lane in range(width)]
    if width and operand.stride_bytes[0]:
        return grid.load_lanes(Element(operand.dtype, address, width=width))
    return [grid.load(read(operand, address))] * (width or 1)


def in_vectors(operand: ArrayRef) -> bool:
    """Whether a vectorised kernel moves this operand in vectors, rather than an element for all lanes."""
    return not operand.is_index and operand.stride_bytes[0] != 0


def vector_width(operands: Sequence[ArrayRef]) -> int | None:
    """How many elements along dim 0 make 128 bits of the widest operand, if the strides allow vectors."""
    moved = [operand for operand in operands if in_vectors(operand)]
    if not moved or any(operand.stride_bytes[0] != operand.dtype.itemsize for operand in moved):
        return None
    width = VECTOR_BYTES // max(operand.dtype.itemsize for operand in moved)
    rows_align = all(s % (width * op.dtype.itemsize) == 0 for op in moved for s in op.stride_bytes[1:])
    return width if rows_align else None


def vector_alignments(
    operands: Sequence[ArrayRef], width: int | None, first_buffer: int = 0
) -> dict[int, int]:
    return {
        buffer: width * operand.dtype.itemsize
        for buffer, operand in enumerate(operands, first_buffer)
        if width and in_vectors(operand)
    }


def without_idle_strides(nest: LoopNest) -> LoopNest:
    """Zero the strides of size-1 dims, which may hold anything, even numbers too large for a parameter."""
    moves = [size > 1 for size in nest.shape]
    operands = tuple(
        replace(op, stride_bytes=tuple(map(mul, op.stride_bytes, moves))) for op in nest.operands
    )
    return LoopNest(nest.shape, operands[: len(nest.outputs)], operands[len(nest.outputs) :])


def reach_bytes(shape: Sequence[int], stride_bytes: Sequence[int]) -> tuple[int, int]:
    """The lowest and highest offsets at which an element starts."""
    spans = [(size - 1) * stride for size, stride in zip(shape, stride_bytes, strict=True)]
    return sum(span for span in spans if span < 0), sum(span for span in spans if span > 0)


def needs_wide_offsets(nest: LoopNest) -> bool:
    """Whether a kernel that is not split needs 64 bits. The margin is for loops that step past the end."""
    reaches = [abs(end) for op in nest.operands for end in reach_bytes(nest.shape, op.stride_bytes)]
    return max(prod(nest.shape), *reaches) >= 2**30
