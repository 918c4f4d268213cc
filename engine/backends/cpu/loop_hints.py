"""What LLVM is told about a kernel's loops. Each is known by its latch: the block that jumps back."""

from typing import Any

from llvmlite import ir

I32 = ir.IntType(32)


def mark_independent(function: Any, latches: dict[Any, int]) -> None:
    """Spare the loops LLVM's run-time overlap checks, which would send an in-place op down a scalar path."""
    accesses = _distinct_node(function.module, [])
    for block in function.blocks:
        for instruction in block.instructions:
            if instruction.opname in ("load", "store"):
                instruction.set_metadata("llvm.access.group", accesses)
    for latch, vectors in latches.items():
        independent = ["llvm.loop.parallel_accesses", accesses]
        _hint_loop(
            latch, [independent, ["llvm.loop.interleave.count", I32(vectors)], ["llvm.loop.unroll.disable"]]
        )


def keep_rolled(latch: Any) -> None:
    """Unrolling a loop around a vector loop would only make copies of that."""
    _hint_loop(latch, [["llvm.loop.unroll.runtime.disable"]])
    builder = ir.IRBuilder()
    builder.position_before(latch.terminator)  # LLVM would drop an empty block, and the hint with it
    builder.call(
        latch.module.declare_intrinsic("llvm.sideeffect", (), ir.FunctionType(ir.VoidType(), [])), []
    )


def _hint_loop(latch: Any, hints: list[list[Any]]) -> None:
    loop = _distinct_node(latch.module, [])
    loop.operands = (loop, *map(latch.module.add_metadata, hints))
    latch.terminator.set_metadata("llvm.loop", loop)


class _DistinctNode(ir.MDValue):
    __hash__, __eq__ = object.__hash__, object.__eq__

    def descr(self, buffer: list[str]) -> None:
        buffer.append("distinct ")
        super().descr(buffer)


def _distinct_node(module: Any, operands: list[Any]) -> Any:
    return _DistinctNode(module, operands, name=str(len(module.metadata)))
