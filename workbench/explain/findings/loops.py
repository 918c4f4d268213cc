"""What one of ATen's loops costs, what it would cost on the best layout, and why the two differ."""

from collections.abc import Callable
from math import prod
from typing import NamedTuple

from opscope.engine.core.strides import CHANNEL_ORDERS
from opscope.engine.iterator.coalescing import loops_of, objector
from opscope.engine.iterator.plan import Operand, Plan
from opscope.workbench.explain.findings import kernels
from opscope.workbench.explain.findings.kernels import KERNELS, Kernel
from opscope.workbench.explain.findings.memory import CACHE_LINE_BYTES, Walk
from opscope.workbench.explain.findings.work import Work

STRIDED, SHORT, UNVECTORISED = "strided-access", "short-inner-loop", "unvectorised-loop"

_HALF_SLOWDOWN = 2.5  # without vectors, each half-precision element is converted by itself
_FURTHER_OPERAND = 0.08
_ONE_OUTPUT = 100.0  # `foreach_reduced_elt` narrows a copy of the iterator for each output
_BLOCKED_COPY = 60 * 60  # elements: from here, a transposed matrix has a copy routine of its own


class Cost(NamedTuple):
    """In nanoseconds for the whole loop."""

    actual: float
    best: float
    code: str = ""  # the cause of the difference, if a change of layout would remove it
    culprit: Operand | None = None
    words: str = ""  # `{}` stands for the culprit


def kernel_of(work: Work, name: str, plan: Plan) -> Kernel:
    """The kernel that the op of this name runs over the plan."""
    kernel = KERNELS.get(name)
    if plan.config.is_reduction:
        if kernel is kernels.SUM and not _is_inexact(plan):
            return kernels.INTEGER_SUM
        if (
            kernel
            and kernel.loop == "one by one"
            and work.scalars.get("ord", work.scalars.get("p")) not in (2, None, "fro")
        ):
            return kernel._replace(vector=None)
        return kernel if kernel and kernel.loop in ("sum", "fold", "one by one") else kernels.FOLD
    if plan.config.static_shape is not None:
        return kernel if kernel and kernel.loop == "lines" else kernels.UNKNOWN
    if plain := kernels.PLAIN_EXPONENTS.get(work.scalars.get("exponent")):
        kernel = KERNELS.get(plain)
    if (kernel is kernels.POWER or work.scalars.get("rounding_mode")) and not _is_inexact(plan):
        return kernels.INTEGER_DIVISION
    if not kernel or (
        kernel is kernels.COMPARISON and all(_walk(plan, x).itemsize == 1 for x in plan.inputs)
    ):
        return kernels.ARITHMETIC  # for bytes, the compiler vectorises a comparison
    if kernel.loop == "images":
        return kernel
    return kernel if kernel.loop == "elementwise" else kernels.INNER_COPY


def cost_of(kernel: Kernel, plan: Plan) -> Cost:
    if not plan.numel or not plan.operands or not (plan.shape or kernel.loop == "lines"):
        return Cost(0, 0)
    if kernel.loop == "images":
        return Cost(0, 0)  # it is costed as a whole
    if kernel is kernels.COPY and _is_blocked_copy(plan):
        return _blocked_copy(plan)
    if plan.config.is_reduction and (not plan.inputs or _walk(plan, plan.outputs[0]).stride_bytes[0]):
        return _elementwise(kernels.ARITHMETIC, plan)  # the reduced dims have size 1
    return _LOOPS.get(kernel.loop, _other)(kernel, plan)


def _walk(plan: Plan, operand: Operand) -> Walk:
    return Walk(plan.shape, operand.stride_bytes or (), operand.dtype.itemsize if operand.dtype else 1)


def _is_inexact(plan: Plan) -> bool:
    return any(operand.dtype and operand.dtype.is_inexact for operand in plan.operands)


def stride_words(walk: Walk) -> str:
    stride = walk.stride_bytes[0]
    used = max(walk.itemsize, CACHE_LINE_BYTES * walk.itemsize // stride)
    return f"moves {stride:,} bytes a step, and uses {used} of the {CACHE_LINE_BYTES} in each cache line"


def _other(kernel: Kernel, plan: Plan) -> Cost:
    elements = max(operand.meta.numel for operand in plan.outputs if operand.meta) if plan.outputs else 0
    return Cost(elements * kernel.scalar, elements * kernel.scalar)


def _elementwise(kernel: Kernel, plan: Plan) -> Cost:
    # An operand that is both read and written is fetched once.
    distinct = {
        (x.storage_id, x.offset, x.stride_bytes, x.storage_id is None and k): x
        for k, x in enumerate(plan.operands)
    }
    walks = [(operand, _walk(plan, operand)) for operand in distinct.values()]
    length, itemsize = plan.shape[0], max(walk.itemsize for _, walk in walks)
    is_half = all(x.dtype and x.dtype.is_half for x in plan.inputs if not x.is_number)
    slowdown = _HALF_SLOWDOWN if is_half and plan.inputs and kernels.COPY.scalar < kernel.scalar < 1 else 1
    scalar = (kernel.scalar + _FURTHER_OPERAND * (len(walks) > 2 and kernel is kernels.ARITHMETIC)) * slowdown
    vector = scalar if kernel.vector is None else kernel.vector
    strided = [pair for pair in walks if pair[1].is_strided]
    constants = [
        x for x in plan.inputs if x.stride_bytes and not x.stride_bytes[0] and kernel is kernels.TERNARY
    ]
    step = max(kernel.step_bytes // itemsize, 1)
    if strided or len(constants) > 1:
        compute = scalar
    else:
        # The compiler gives narrower vectors to the remainder of a simple loop.
        remainder = length % step if kernel.vector or length < step or is_half else 0
        compute = (vector * (length - remainder) + scalar * remainder) / length
    actual = max(compute, sum(walk.cost for _, walk in walks)) + kernel.start / length
    best = max(vector, sum(walk.dense_cost for _, walk in walks)) + kernel.start / plan.numel
    cost = Cost(actual * plan.numel, best * plan.numel)
    if strided:
        culprit, walk = max(strided, key=lambda pair: (not pair[0].is_output, pair[1].cost))
        loses_vectors = kernel.vector is not None and not kernel.is_buffered
        words = "the inner loop runs without vectors, since" if loses_vectors else "in the inner loop"
        words += f" {{}} {stride_words(walk)}"
        return cost._replace(code=STRIDED, culprit=culprit, words=words + _format_words(plan))
    if len(constants) > 1:
        words = "{} is the second input that stands still in the inner loop, and ATen's vectors allow for one"
        return cost._replace(code=UNVECTORISED, culprit=constants[1], words=words)
    if len(plan.shape) < 2:
        return cost
    words = f"{plan.numel // length:,} loops of {length:,} elements"
    words += f", where vectors need {step}" if length < step and kernel.vector is not None else ""
    culprit = plan.operands[objector(*loops_of(plan)[:2]) or 0]
    return cost._replace(code=SHORT, culprit=culprit, words=words + ", due to the strides of {}")


def _format_words(plan: Plan) -> str:
    metas = [x.meta for x in plan.inputs + plan.outputs if x.meta and x.meta.shape == plan.broadcast_shape]
    for memory_format in CHANNEL_ORDERS:
        others = [meta for meta in metas if not meta.has_format(memory_format)]
        if others and len(others) < len(metas) and all(meta.is_contiguous for meta in others):
            return f"; the call mixes the {memory_format} and contiguous formats"
    return ""


def _is_blocked_copy(plan: Plan) -> bool:
    """ATen's `copy_transpose_valid`."""
    if plan.numel < _BLOCKED_COPY or len(plan.operands) != 2:
        return False
    target, source = (operand.meta for operand in plan.operands)
    if not (target and source and target.is_contiguous and target.dtype is source.dtype):
        return False
    return len(plan.shape) == 2 and source.shape == target.shape and source.strides == (1, source.shape[0])


def _blocked_copy(plan: Plan) -> Cost:
    best = sum(_walk(plan, operand).dense_cost for operand in plan.operands)
    words = "{} is a transposed matrix, which ATen copies in blocks, without vectors and on one thread"
    return Cost((0.6 + 3.5 / min(plan.shape)) * plan.numel, best * plan.numel, STRIDED, plan.inputs[0], words)


class _Reduction(NamedTuple):
    """The two innermost loops, which a reduction's kernel sees. The first runs along reduced dims."""

    walk: Walk
    length: int  # of the first loop
    width: int  # the outputs that lie side by side in the second loop, for the input too; else 0
    terms: int  # of one output
    outputs: int

    @classmethod
    def of(cls, plan: Plan) -> "_Reduction":
        walk, written = _walk(plan, plan.inputs[0]), _walk(plan, plan.outputs[0])
        terms = prod(size for size, step in zip(plan.shape, written.stride_bytes, strict=True) if not step)
        is_outer = len(plan.shape) > 1 and walk.stride_bytes[1] == walk.itemsize and written.stride_bytes[1]
        return cls(walk, plan.shape[0], plan.shape[1] if is_outer else 0, terms, plan.numel // terms)

    def dense_layouts(self) -> list["_Reduction"]:
        """The input with its reduced dims innermost, and with them outermost."""
        itemsize, sizes = self.walk.itemsize, (self.terms, self.outputs)
        inner = Walk(sizes, (itemsize, itemsize * self.terms), itemsize)
        outer = Walk(sizes, (itemsize * self.outputs, itemsize), itemsize)
        return [
            self._replace(walk=x, length=self.terms, width=n) for x, n in ((inner, 0), (outer, self.outputs))
        ]


def _with_vectors(kernel: Kernel, plan: Plan) -> Cost:
    """Vectors run along a dense reduced dim, or else across dense outputs."""
    loops = _Reduction.of(plan)
    step = max(kernel.step_bytes // loops.walk.itemsize, 1)
    is_chained = kernel is kernels.FOLD  # each element waits for the last, unless the loop is short
    is_integer = not _is_inexact(plan)

    def each(loops: _Reduction) -> float:
        walk, length = loops.walk, loops.length
        vector = max((kernel.vector or 0) * min(walk.itemsize / 4, 1), walk.dense_cost)
        scalar = min(kernel.scalar, 0.7 + 0.04 * length) if is_chained else kernel.scalar
        if not walk.is_strided:
            remainder = length % step if is_chained or length < step else 0
            tail = 0.3 if is_integer and is_chained else min(scalar, 0.6 + 0.03 * remainder)
            start = 0 if is_chained and length < step else kernel.start
            return (vector * (length - remainder) + tail * remainder + start) / length
        if kernel.loop == "sum":  # it takes four columns at a time, and sums each in four parts
            memory = walk.cost / (
                4
                if len(walk.sizes) > 1 and walk.stride_bytes[1] <= 16
                else 2
                if walk.stride_bytes[0] > 64
                else 1
            )
            scalar = max(scalar, memory) + (0.4 if loops.width or length < 8 else kernel.start) / length
        else:
            scalar = max(
                scalar * (0.15 if is_integer else 0.7) if loops.width and is_chained else scalar, walk.cost
            )
        if not loops.width:
            return scalar
        remainder = loops.width % step
        return ((vector * 1.4 + 0.2 / length) * (loops.width - remainder) + scalar * remainder) / loops.width

    cost = Cost(each(loops) * plan.numel, min(map(each, loops.dense_layouts())) * plan.numel)
    if loops.walk.is_strided and not loops.width:
        words = f"ATen reduces without vectors, since {{}} {stride_words(loops.walk)}"
        return cost._replace(code=STRIDED, culprit=plan.inputs[0], words=words)
    if loops.walk.is_strided and loops.width % step:
        words = (
            f"ATen's vectors take {step} outputs at a time, and {{}} has {loops.width:,} side by side, "
            f"so it reduces {loops.width % step} of them without vectors"
        )
        return cost._replace(code=SHORT, culprit=plan.inputs[0], words=words)
    if not loops.walk.is_strided and len(plan.shape) > 1 and loops.length < 4 * step:
        words = f"ATen reduces {{}} in {plan.numel // loops.length:,} loops of {loops.length:,} elements"
        words += f", where vectors need {step}" * (loops.length < step)
        return cost._replace(code=SHORT, culprit=plan.inputs[0], words=words)
    return cost


def _one_by_one(kernel: Kernel, plan: Plan) -> Cost:
    """One output at a time. Some kernels have a faster loop for when that is one dense line."""
    loops = _Reduction.of(plan)
    walk = loops.walk
    slow = (max(kernel.scalar, walk.cost) + _ONE_OUTPUT / loops.terms) * plan.numel
    if kernel.vector is None:
        best = (kernel.scalar + _ONE_OUTPUT / loops.terms) * plan.numel
    else:
        best = (max(kernel.vector, walk.dense_cost) + kernel.start / loops.terms) * plan.numel
    if not walk.is_strided and loops.length == loops.terms:
        return Cost(best, best)
    words = (
        f"ATen makes the {loops.outputs:,} outputs one at a time"
        if loops.outputs > 1
        else "ATen takes its general loop"
    )
    if not walk.is_strided:
        words += f", since the reduced elements of {{}} lie in runs of {loops.length:,} and not in one line"
        return Cost(slow, best, SHORT, plan.inputs[0], words)
    return Cost(
        slow, best, STRIDED, plan.inputs[0], f"{words}, and along the reduced dim {{}} {stride_words(walk)}"
    )


def line_dim(plan: Plan) -> int | None:
    """The dim that an iterator over the starts of lines leaves to its kernel."""
    shape = max((x.meta for x in plan.operands if x.meta), key=lambda meta: meta.numel).shape
    pairs = enumerate(zip(shape, plan.config.static_shape or (), strict=False))
    return next((dim for dim, (whole, iterated) in pairs if whole != iterated), None)


def _lines(kernel: Kernel, plan: Plan) -> Cost:
    """The plan has only the start of each line: the inner loop runs along the op's `dim`."""
    if (dim := line_dim(plan)) is None:
        return _other(kernel, plan)
    metas = [(operand, operand.meta) for operand in plan.operands if operand.meta]
    length = max(meta.shape[dim] for _, meta in metas)
    walks = []
    for operand, meta in metas:
        if meta.shape[dim] == length:
            outer = _walk(plan, operand)
            strides = (meta.strides[dim] * outer.itemsize, *outer.stride_bytes)
            walks.append((operand, Walk((length, *outer.sizes), strides, outer.itemsize)))
    actual = max(kernel.scalar, sum(walk.cost for _, walk in walks))
    cost = Cost(
        (actual * length + kernel.start) * plan.numel, (kernel.scalar * length + kernel.start) * plan.numel
    )
    culprit, walk = max(walks, key=lambda pair: (pair[1].cost, not pair[0].is_output))
    if not walk.is_strided:
        return cost
    words = f"ATen walks one line along dim {dim} at a time, where {{}} {stride_words(walk)}"
    return cost._replace(code=STRIDED, culprit=culprit, words=words)


_LOOPS: dict[str, Callable[[Kernel, Plan], Cost]] = {
    "elementwise": _elementwise,
    "sum": _with_vectors,
    "fold": _with_vectors,
    "one by one": _one_by_one,
    "lines": _lines,
}
