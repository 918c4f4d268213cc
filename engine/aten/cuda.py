"""How ATen launches an iterator's kernel on an NVIDIA GPU.

The rules are those of CUDALoops.cuh, MemoryAccess.cuh and Reduce.cuh, which PyTorch ships as headers.
None has been confirmed on a GPU. Where the model matters, it is an H100.
"""

from math import gcd, prod
from typing import NamedTuple

from opscope.engine.aten.iterators import COPY_OP
from opscope.engine.core import dtypes
from opscope.engine.core.device import CPU
from opscope.engine.core.dtypes import DType
from opscope.engine.dispatch.trace import Step
from opscope.engine.iterator.plan import Operand, Plan, listed
from opscope.engine.iterator.splitting import Split

WARP, SECTOR_BYTES, VECTOR_BYTES = 32, 32, 16
_THREADS = 4 * WARP
_PROCESSORS, _THREADS_OF_PROCESSOR = 132, 2048
_REDUCTION_VECTOR = 4
_FEWEST_VALUES, _MOST_VALUES = 16, 256  # for one thread, where several blocks share a result


class GpuLaunch(NamedTuple):
    kernel: str  # as a profiler names it
    why: str
    grid: tuple[int, ...] = ()
    block: tuple[int, ...] = ()
    vector: int = 1  # elements in one load
    values_per_thread: int = 0
    casts: tuple[Operand, ...] = ()  # those whose dtype makes the kernel choose each conversion as it runs
    misaligned: tuple[Operand, ...] = ()  # those whose address narrows the vectors
    warp_dim: int = 0  # the dim of the plan along which a warp's threads lie
    pieces: int = 1  # launches, so that 32-bit offsets suffice. The other fields are of the largest


def launch_of(step: Step) -> GpuLaunch | None:
    """None for a step that has no iterator, no elements, or an operand that must first change devices."""
    plan = step.plan
    if not plan or plan.device is CPU or not plan.numel or plan.config.static_shape is not None:
        return None
    operands = in_memory(plan)
    if any(op.meta and op.meta.device is CPU and not op.is_number for op in operands):
        return None
    if step.title == COPY_OP and _is_dense(plan, operands) and len({op.dtype for op in operands}) == 1:
        return GpuLaunch("cudaMemcpyAsync", "both sides are dense, alike and of one dtype, so no kernel runs")
    shapes = Split(plan.shape, [op.stride_bytes or () for op in operands]).shapes()
    piece = plan._replace(shape=max(shapes, key=prod))
    launch = _reduction(piece) if plan.config.is_reduction else _elementwise(piece, operands, step.title)
    return launch._replace(pieces=shapes.total())


def in_memory(plan: Plan) -> list[Operand]:
    """A binary op takes a number or a CPU scalar as an argument of its kernel, and not as an operand."""
    if len(plan.inputs) > 2 and any(op.is_mask for op in plan.inputs):
        return list(plan.operands)
    return [op for op in plan.operands if op.meta and (op.meta.device is not CPU or op.meta.ndim)]


def _itemsize(operand: Operand) -> int:
    assert operand.dtype
    return operand.dtype.itemsize


def _stride(operand: Operand, dim: int) -> int:
    assert operand.stride_bytes
    return operand.stride_bytes[dim]


def _is_dense(plan: Plan, operands: list[Operand]) -> bool:
    return plan.numel == 1 or (len(plan.shape) == 1 and all(_stride(x, 0) == _itemsize(x) for x in operands))


def _elementwise(plan: Plan, operands: list[Operand], title: str) -> GpuLaunch:
    casts, output = _dynamic_casts(plan, operands, title), operands[0]

    def launch(kernel: str, why: str, values: int) -> GpuLaunch:
        grid = (-(-plan.numel // (_THREADS * values)),)
        return GpuLaunch(kernel, why, grid, (_THREADS,), values_per_thread=values, casts=casts)

    if not _is_dense(plan, operands):
        why = f"the dims need {len(plan.shape)} loops, not one"
        if len(plan.shape) == 1:
            uneven = [op for op in operands if _stride(op, 0) != _itemsize(op)]
            why = f"{listed(uneven)} does not advance by one element"
        why += ", so each thread works out the offsets of each element"
        return launch("elementwise_kernel", why, 4 if casts or _itemsize(output) < 4 else 2)
    if casts:
        return launch("unrolled_elementwise_kernel", "a kernel that casts as it runs takes no vectors", 4)
    widest = min(VECTOR_BYTES // _itemsize(output), 8)
    vector = gcd(widest, *(op.offset for op in operands))
    misaligned = tuple(op for op in operands if op.offset % widest)
    if misaligned:
        why = f"{listed(misaligned)} starts at an element that is no multiple of {widest}"
    elif widest == 1:
        why = f"one {output.dtype} element fills the {VECTOR_BYTES} bytes of a vector"
    else:
        why = "every operand is dense and aligned" + "; GPUs other than sm_90 and sm_10x take 4" * (
            vector > 4
        )
    if vector == 1:
        return launch("unrolled_elementwise_kernel", why, 4)._replace(misaligned=misaligned)
    values = 16 if sum(map(_itemsize, operands)) == 1 else 8
    return launch("vectorized_elementwise_kernel", why, values)._replace(vector=vector, misaligned=misaligned)


def _dynamic_casts(plan: Plan, operands: list[Operand], title: str) -> tuple[Operand, ...]:
    """The operands whose dtype is not the one that the kernel was compiled for."""
    output, *inputs = operands
    if title == COPY_OP:
        pair: set[DType | None] = {op.dtype for op in operands}
        has_own_kernel = pair in ({dtypes.float32, dtypes.float16}, {dtypes.float32, dtypes.bfloat16})
        return () if has_own_kernel else tuple(op for op in inputs if op.dtype is not output.dtype)
    if not plan.config.promote_inputs_to_common_dtype or any(op.is_mask for op in inputs):
        return ()  # `where` converts its operands beforehand
    written = [output] if plan.config.cast_common_dtype_to_outputs else []
    return tuple(op for op in (*written, *inputs) if op.dtype is not plan.common_dtype)


def _reduction(plan: Plan) -> GpuLaunch:
    source, shape = plan.inputs[0], plan.shape
    reduced = sum(not stride for stride in plan.outputs[0].stride_bytes or ())
    terms, results = prod(shape[:reduced]), prod(shape[reduced:])
    along_terms = reduced == len(shape) or _stride(source, 0) < _stride(source, reduced)
    warp_dim = 0 if along_terms else reduced
    is_dense = not shape or _stride(source, warp_dim) == _itemsize(source)
    reads_vectors = is_dense and along_terms and terms >= 128 and reduced == 1
    results_at_once = 1
    if is_dense and not along_terms:
        steps = [_stride(source, dim) // _itemsize(source) for dim in range(len(shape)) if dim != reduced]
        results_at_once = gcd(_REDUCTION_VECTOR, source.offset, shape[reduced], *steps)
    vector = _REDUCTION_VECTOR if reads_vectors else results_at_once
    most = (256 if source.dtype is dtypes.complex128 else 512) // results_at_once
    across, down = (terms, results) if along_terms else (results, terms)
    width, height = _block(across // vector, down, most)
    # How many threads share one result, and how many results one block has.
    sharing, side_by_side = (width, 1) if along_terms else (1, width)
    rows_share = -(-terms // sharing) >= min(height * 16, _MOST_VALUES)
    sharing, side_by_side = (
        (sharing * height, side_by_side) if rows_share else (sharing, side_by_side * height)
    )
    blocks, values, per_result = -(-(results // results_at_once) // side_by_side), -(-terms // sharing), 1
    room = _PROCESSORS * (_THREADS_OF_PROCESSOR // (width * height))
    if rows_share and values >= _MOST_VALUES and blocks <= room:
        per_result = max(min(-(-room // blocks), -(-values // _FEWEST_VALUES)), -(-values // _MOST_VALUES))
    why = "a warp's threads lie along " + ("a reduced dim" if along_terms else "a dim that is kept")
    why += f", where {source} " + ("is dense" if is_dense else "is not dense")
    why += f"; {sharing * per_result:,} threads share each result" if sharing * per_result > 1 else ""
    why += f", in {per_result:,} blocks that meet in global memory" * (per_result > 1)
    values = -(-terms // (sharing * per_result))
    return GpuLaunch(
        "reduce_kernel", why, (blocks, per_result), (width, height), vector, values, warp_dim=warp_dim
    )


def _block(across: int, down: int, most: int) -> tuple[int, int]:
    """Powers of two: a warp's width first, then as many rows as fit, and then any width that is left."""
    across, down = (1 << (max(min(size, most), 1).bit_length() - 1) for size in (across, down))
    height = min(down, most // min(across, WARP))
    return min(across, most // height), height
