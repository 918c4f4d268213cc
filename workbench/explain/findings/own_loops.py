"""The costs of kernels that walk their operands without an iterator."""

from collections.abc import Callable
from math import prod

from opscope.engine.core.meta import TensorMeta
from opscope.engine.core.strides import MemoryFormat, suggested_format
from opscope.workbench.explain.findings import kernels
from opscope.workbench.explain.findings.kernels import KERNELS, Kernel
from opscope.workbench.explain.findings.loops import SHORT, STRIDED, Cost, stride_words
from opscope.workbench.explain.findings.memory import Walk
from opscope.workbench.explain.findings.work import Work

MANY_TENSORS, SLOW_FORMAT = "many-tensors", "slow-memory-format"

_MULTIPLY_ADD = 0.023  # in float32, by BLAS
_CHAINED_ADD = 0.35  # each waits for the last
_ONE_TENSOR = 100.0  # to check and locate one tensor of a list
_MANY = 100
_SOFTMAX_VECTOR_BYTES = 64
_VECTOR_BYTES = 32
_FULL_REDUCTION = 0.16


def own_cost(work: Work) -> Cost:
    """Nothing, if the call's iterators do all its work."""
    kernel = KERNELS.get(work.name, kernels.UNKNOWN)
    has_loop = any(iterator.purpose == "loop" for iterator in work.iterators)
    if not (work.tensors and work.results and work.results[0].numel and work.first[1].numel):
        return Cost(0, 0)
    if kernel.loop in _LOOPS:
        return _LOOPS[kernel.loop](kernel, work)
    if has_loop or kernel.loop == "elementwise" or work.is_conversion:
        return Cost(0, 0)
    elements = max(meta.numel for meta in (*map(work.meta, work.tensors), *work.results))
    return _fixed(elements * (kernel.scalar if kernel.loop == "other" else _FULL_REDUCTION))


def _fixed(nanoseconds: float) -> Cost:
    return Cost(nanoseconds, nanoseconds)


def _product(kernel: Kernel, work: Work) -> Cost:
    metas = [work.meta(argument) for argument in work.tensors if argument != "out"]
    if work.results[0].numel == 1 and len(metas) == 2 and all(meta.ndim == 1 for meta in metas):
        return _dot(kernel, work)
    depth = max((meta.shape[-1] for meta in metas[-2:-1] or metas if meta.ndim), default=1)
    depth = prod(work.meta("weight").shape[1:]) if "weight" in work.tensors else depth
    return _fixed(
        max(work.results[0].numel * depth * _MULTIPLY_ADD, sum(x.numel for x in metas) * kernel.scalar)
    )


def _dot(kernel: Kernel, work: Work) -> Cost:
    """BLAS takes the vectors with their strides, and has vectors only if both are dense."""
    metas = {argument: work.meta(argument) for argument in work.tensors if argument != "out"}
    walks = {k: Walk(x.shape, [x.strides[0] * x.dtype.itemsize], x.dtype.itemsize) for k, x in metas.items()}
    argument, length = max(walks, key=lambda name: walks[name].stride_bytes[0]), work.first[1].numel
    if not walks[argument].is_strided:
        return _fixed(kernel.scalar * length)
    actual = max(_CHAINED_ADD, sum(walk.cost for walk in walks.values()))
    words = f"the dot product runs without vectors, since {{}} {stride_words(walks[argument])}"
    return Cost(actual * length, kernel.scalar * length, STRIDED, work.tensors[argument], words)


def _rows(kernel: Kernel, work: Work) -> Cost:
    """cpu/SoftMaxKernel.cpp. On a contiguous input, vectors run along the last dim, whichever `dim` is."""
    argument, meta = work.first
    if not meta.ndim:
        return Cost(0, 0)
    dim, step = work.dims[0], _SOFTMAX_VECTOR_BYTES // max(meta.dtype.itemsize, 4)
    length, inner = meta.shape[dim], prod(meta.shape[dim + 1 :])
    vector = kernel.vector or 0
    along, across = vector + kernel.start / length, 1.6 * vector
    if inner == 1:
        run, actual = length, along if length >= step else 16.0
    else:
        run, actual = inner, across + (kernel.scalar - across) * (inner % step) / inner
    best = min(
        actual, along if length >= step else actual, across if meta.numel // length >= step else actual
    )
    words = f"ATen's vectors take {step} elements at a time, and the dense runs of {{}} have {run:,}"
    code = SHORT if run < 2 * step else ""
    return Cost(actual * meta.numel, best * meta.numel, code, work.tensors[argument], words)


def _slices(kernel: Kernel, work: Work) -> Cost:
    """The input is read in the order of a contiguous result, one row or slice at a time."""
    argument, result = "weight" if "weight" in work.tensors else work.first[0], work.results[0]
    meta = work.meta(argument)
    dim = work.dims[0] if "dim" in work.scalars and meta.ndim else 0
    loops = [(size, step * meta.dtype.itemsize) for size, step in zip(meta.shape, meta.strides, strict=True)]
    if dim or meta.ndim < 2:  # other paths, which copy element by element
        return _fixed(result.numel * kernel.scalar)
    if kernel.vector is not None:
        loops[0] = result.numel * meta.shape[0] // meta.numel, max(loops[0][1], 64)  # in any order
    loops = [loop for loop in reversed(loops) if loop[0] > 1]
    walk = Walk([size for size, _ in loops], [step for _, step in loops], meta.dtype.itemsize)
    start = kernel.start * meta.shape[0] / meta.numel
    best = (
        kernel.scalar + start if kernel.vector is None else 2 * walk.dense_cost + start / 16
    ) * result.numel
    if not walk.is_strided:
        return _fixed(best)
    actual = (max(kernel.scalar, walk.cost) + start) * result.numel
    words = f"ATen reads {{}} a row at a time, and along a row it {stride_words(walk)}"
    return Cost(actual, best, STRIDED, work.tensors[argument], words)


def _scan(kernel: Kernel, work: Work) -> Cost:
    """One line at a time, of the input and of each contiguous result."""
    (argument, meta), dim = work.first, work.dims[0] if work.dims else 0
    order = sorted(range(meta.ndim), key=lambda other: (other != dim, -other))
    walks = [
        Walk([x.shape[k] for k in order], [x.strides[k] * x.dtype.itemsize for k in order], x.dtype.itemsize)
        for x in (meta, *work.results)
    ]
    if not (strided := next((walk for walk in walks if walk.is_strided), None)):
        return _fixed(kernel.scalar * meta.numel)
    culprit, who = (work.tensors[argument], "{}") if strided is walks[0] else (None, "the result")
    words = f"ATen walks one line along dim {dim} at a time, where {who} {stride_words(strided)}"
    actual = max(kernel.scalar, sum(walk.cost for walk in walks))
    return Cost(actual * meta.numel, kernel.scalar * meta.numel, STRIDED, culprit, words)


def _images(kernel: Kernel, work: Work) -> Cost:
    """cpu/MaxPoolKernel.cpp and its kind have one loop for contiguous images, and one for channels_last."""
    argument, meta = work.first
    elements = max(meta.numel, work.results[0].numel)
    if meta.ndim != kernel.batch_ndim or 1 in (meta.shape[-1], prod(work.results[0].shape[2:])):
        return _fixed(0 if work.iterators else elements * kernel.scalar)
    channels, step = meta.shape[1], _VECTOR_BYTES // meta.dtype.itemsize
    across = (kernel.vector or 0) + kernel.start / channels * (channels < step)
    if not has_channels_last(meta):
        actual, words = (
            kernel.scalar,
            "{} is not channels_last, the only format for which this kernel has vectors",
        )
    else:
        actual, words = (
            across,
            f"{{}} is channels_last, and its {channels} channels do not fill a vector of {step}",
        )
    best = min(kernel.scalar, across)
    return Cost(actual * elements, best * elements, SLOW_FORMAT, work.tensors[argument], words)


def has_channels_last(meta: TensorMeta) -> bool:
    if meta.ndim == 3:
        return meta.strides[1] < meta.strides[2] <= meta.strides[0] and not meta.is_contiguous
    return not meta.is_contiguous and suggested_format(meta.shape, meta.strides) is MemoryFormat.CHANNELS_LAST


def _join(kernel: Kernel, work: Work) -> Cost:
    """Of contiguous inputs it copies a run of each in turn. Others go through iterators."""
    result, count = work.results[0], sum(argument != "out" for argument in work.tensors)
    dim = work.scalars.get("dim", 0)
    is_plain = not work.iterators and isinstance(dim, int) and result.is_contiguous
    runs = count * prod(result.shape[:dim]) if is_plain else 0
    best = 0 if work.iterators else result.numel * kernel.scalar * result.dtype.itemsize / 4
    actual = best + runs * kernel.start + count * _ONE_TENSOR
    if count >= _MANY and count * _ONE_TENSOR > runs * kernel.start:
        size = result.numel // count
        words = f"ATen checks and copies {count:,} tensors one by one, of about {size:,} elements each"
        return Cost(actual, best, MANY_TENSORS, None, words)
    words = f"ATen interleaves the inputs in {runs:,} runs of {result.numel // max(runs, 1):,}"
    return Cost(actual, best + count * _ONE_TENSOR, SHORT if runs > count else "", None, words)


_LOOPS: dict[str, Callable[[Kernel, Work], Cost]] = {
    "product": _product,
    "search": lambda kernel, work: _fixed(work.first[1].numel * kernel.scalar),
    "rows": _rows,
    "slices": _slices,
    "scan": _scan,
    "images": _images,
    "join": _join,
}
