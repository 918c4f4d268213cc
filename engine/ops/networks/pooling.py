"""The largest element, or the average, of each sliding window."""

from collections.abc import Callable
from functools import partial
from math import inf, isfinite, prod
from operator import gt
from typing import Any

from opscope.engine.core import dtypes
from opscope.engine.core.device import CPU
from opscope.engine.core.errors import OpError
from opscope.engine.core.lazy import np
from opscope.engine.core.strides import MemoryFormat, Shape
from opscope.engine.core.tensor import Tensor
from opscope.engine.dispatch.op import Sample
from opscope.engine.dispatch.reduction import Reduction, Types
from opscope.engine.ops.elementwise import REAL_NUMBERS, ops
from opscope.engine.ops.networks.layers import (
    EXACT,
    RANKS,
    ROW_MAJOR,
    check_images,
    check_operand,
    define_layer,
    empty,
    format_of,
    images,
    per_dim,
    stored,
    wide,
)
from opscope.engine.ops.networks.windows import (
    Axes,
    ReferenceWindows,
    axes_of,
    positions_of,
    slid,
    summed_windows,
    tap_dims,
    windows_of,
    with_taps,
)
from opscope.engine.scalar import maths
from opscope.engine.scalar.value import Value, where

_NOWHERE = 1 << 62  # the index of padding


def _axes(
    rank: int,
    input: Tensor,
    kernel_size: Shape,
    stride: Shape | None,
    padding: Shape,
    ceil_mode: bool,
    dilation: Shape = (1,),
) -> Axes:
    check_images(input, rank)
    axes = axes_of(input.shape[-rank:], kernel_size, stride or kernel_size, padding, dilation)
    if any(2 * axis.padding > axis.kernel for axis in axes):
        raise OpError("argument", f"padding {padding} may be at most half of kernel_size {kernel_size}")
    return slid(axes, ceil_mode=ceil_mode)


def _pooled_shape(input: Tensor, axes: Axes) -> Shape:
    return input.shape[: -len(axes)] + positions_of(axes)


def _reference_windows(rank: int, input: Any, kernel_size: Shape, stride: Shape | None, **rest: Any) -> Any:
    options = kernel_size, stride or kernel_size, rest["padding"], rest.get("dilation", 1)
    return ReferenceWindows(input.shape[-rank:], *options, ceil_mode=rest["ceil_mode"])


def as_rows(pool: Callable[..., Any], input: Tensor, **options: Any) -> Any:
    """ATen pools one dim as the rows of an image of height 1."""
    if input.ndim not in (2, 3):
        raise OpError("shape", f"`input` needs 2 dims, or 3 with a batch, not {input.shape}")
    for name, value in options.items():
        if isinstance(value, tuple) and value:
            if len(value) > 1:
                raise OpError("argument", f"`{name}` needs one number, not {value}")
            options[name] = (int(name != "padding"), *value)
    results = pool(input.unsqueeze(-2), **options)
    return tuple(x.squeeze(-2) for x in results) if isinstance(results, tuple) else results.squeeze(-2)


def _claim(x: Value, largest: Value, index: Value, **_: Value) -> Value:
    """The lowest claim wins: that of the first largest element, or as in ATen of the last NaN."""
    claim = where(x == largest.to(x.dtype), index, _NOWHERE)
    return where(maths.isnan(x), -index, claim) if x.dtype.is_inexact else claim


_INDEX_OF_LARGEST = Reduction(
    "index of the largest",
    "min",
    lambda input, _: Types(input, dtypes.int64, dtypes.int64),
    _claim,
    lambda claim, **_: where(claim == _NOWHERE, 0, abs(claim)),
)


def pixel_indices(input: Tensor, rank: int) -> Tensor:
    return ops.arange(prod(input.shape[-rank:]), device=input.device).view(input.shape[-rank:])


def largest_of(windows: Tensor, rank: int, memory_format: MemoryFormat) -> Tensor:
    return ops.amax(windows, tuple(range(-rank, 0)), out=empty(windows, windows.shape[:-rank], memory_format))


def largest_and_index(windows: Tensor, indices: Tensor, memory_format: MemoryFormat) -> tuple[Tensor, Tensor]:
    """`indices` are the same windows, on `pixel_indices`."""
    rank = indices.ndim // 2
    largest = largest_of(windows, rank, memory_format)
    chosen = empty(largest, largest.shape, memory_format, dtypes.int64)
    others = largest, indices.expand(windows.shape)
    return largest, _INDEX_OF_LARGEST(windows, tuple(range(-rank, 0)), out=chosen, others=others)


def _windows_for_max(input: Tensor, axes: Axes) -> Tensor:
    lowest = -inf if input.dtype.is_inexact else input.dtype.bounds[0]
    return windows_of(input, axes, format_of(input, len(axes)), lowest)


def _max_pool_with_indices(rank: int, input: Tensor, **options: Any) -> tuple[Tensor, Tensor]:
    axes = _axes(rank, input, **options)
    indices = windows_of(pixel_indices(input, rank), axes, ROW_MAJOR, _NOWHERE)
    return largest_and_index(_windows_for_max(input, axes), indices, format_of(input, rank))


def _max_pool(rank: int, input: Tensor, return_indices: bool, **options: Any) -> Any:
    if return_indices or input.requires_grad or (rank == 1 and input.device is not CPU):
        results = getattr(ops, f"max_pool{rank}d_with_indices")(input, **options)
        return results if return_indices else results[0]
    if rank == 1 and not input.dtype.is_floating_point:
        raise OpError("dtype", f"max_pool1d without indices is not defined for {input.dtype} tensors")
    return largest_of(_windows_for_max(input, _axes(rank, input, **options)), rank, format_of(input, rank))


def _max_reference(rank: int, input: Any, return_indices: bool = True, **options: Any) -> Any:
    windows, sizes = _reference_windows(rank, input, **options), input.shape[-rank:]
    shape, numbers = input.shape[:-rank] + windows.positions, np.arange(prod(sizes)).reshape(sizes)
    lowest = -inf if input.dtype.kind == "f" else np.iinfo(input.dtype).min
    largest, indices = np.full(shape, lowest, input.dtype), np.full(shape, -1)
    for _, positions, pixels in windows:
        wins = (indices[positions] < 0) | (input[pixels] > largest[positions]) | np.isnan(input[pixels])
        np.copyto(largest[positions], input[pixels], where=wins)
        np.copyto(indices[positions], numbers[pixels], where=wins)
    return (largest, indices.clip(0)) if return_indices else largest


def added_at_indices(rank: int, grad_output: Tensor, input: Tensor, indices: Tensor, shape: Shape) -> Tensor:
    """The gradient of any max pooling whose result had that shape."""
    check_operand(grad_output, "grad_output", shape, input.dtype)
    check_operand(indices, "indices", shape, dtypes.int64)
    memory_format = format_of(input, rank)
    total = empty(input, input.shape, memory_format, input.dtype.opmath).zero_()
    total.flatten(-rank).scatter_add_(-1, indices.flatten(-rank), wide(grad_output).flatten(-rank))
    return stored(total, input, memory_format)


def _max_backward(rank: int, grad_output: Tensor, input: Tensor, indices: Tensor, **options: Any) -> Tensor:
    shape = _pooled_shape(input, _axes(rank, input, **options))
    return added_at_indices(rank, grad_output, input, indices, shape)


def added_at_indices_reference(rank: int, grad_output: Any, input: Any, indices: Any, **_: Any) -> Any:
    total = np.zeros(input.shape)
    lead = np.indices(indices.shape, sparse=True)[:-rank]
    np.add.at(total, (*lead, *np.unravel_index(indices, input.shape[-rank:])), grad_output)
    return total


def _max_gradient(
    rank: int,
    grad: tuple[Tensor, None],
    input: Tensor,
    result1: Tensor,
    kernel_size: Shape,
    stride: Shape | None,
    padding: Shape,
    dilation: Shape,
    ceil_mode: bool,
) -> Tensor:
    backward = getattr(ops, f"max_pool{rank}d_with_indices_backward")
    return backward(grad[0], input, kernel_size, stride or (), padding, dilation, ceil_mode, result1)


def _window_options(rank: int) -> str:
    return f"int[{rank}] kernel_size, int[{rank}]? stride=None, int[{rank}] padding=0"


def _define_max_pools(rank: int) -> None:
    options = f"{_window_options(rank)}, int[{rank}] dilation=1, bool ceil_mode=False"
    samples = Sample(images(rank), 2, 2, 1), Sample(images(rank, "n"), 2, 1, 0, 2, True)
    define_layer(
        f"The largest element of each {rank}-d window. NaN wins.",
        f"max_pool{rank}d(Tensor self, {options}, bool return_indices=False) -> Tensor",
        partial(_max_pool, rank),
        partial(_max_reference, rank),
        Sample(images(rank), 2, return_indices=True),
        Sample(images(rank, dtype=dtypes.float32), 3, 2, 1, ceil_mode=True),
        dtypes=REAL_NUMBERS,
        composite=True,
        functional_name=f"max_pool{rank}d",
        **EXACT,
    )
    define_layer(
        f"max_pool{rank}d, and where in its image each element was.",
        f"max_pool{rank}d_with_indices(Tensor self, {options}) -> (Tensor, Tensor)",
        partial(_max_pool_with_indices, rank)
        if rank > 1
        else lambda **x: as_rows(ops.max_pool2d_with_indices, **x),
        partial(_max_reference, rank),
        *samples,
        dtypes=REAL_NUMBERS,
        composite=rank == 1,
        derivatives={"input": partial(_max_gradient, rank)} if rank > 1 else {},
        **EXACT,
    )
    if rank > 1:
        pooled = partial(images, rank, sizes=(2, 3, 3))
        define_layer(
            f"The gradient of max_pool{rank}d's input.",
            f"max_pool{rank}d_with_indices_backward(Tensor grad_output, Tensor self, int[{rank}] kernel_size,"
            f" int[{rank}] stride, int[{rank}] padding, int[{rank}] dilation, bool ceil_mode, Tensor indices)"
            " -> Tensor",
            partial(_max_backward, rank),
            partial(added_at_indices_reference, rank),
            Sample(pooled(), images(rank), 2, 2, 1, 1, False, pooled(dtype=dtypes.int64, low=0, high=19)),
        )


def _divisors(like: Tensor, axes: Axes, count_include_pad: bool, divisor_override: int | None) -> Any:
    """One number, or one for each position. What hangs over the padding never counts."""
    if divisor_override == 0:
        raise OpError("argument", "divisor_override may not be 0")
    if count_include_pad:
        axes = [axis._replace(size=axis.size + 2 * axis.padding, padding=0) for axis in axes]
    if divisor_override or all(axis.canvas_size == axis.size for axis in axes):
        return divisor_override or prod(axis.kernel for axis in axes)
    ones = like.new_ones([axis.size for axis in axes], dtype=like.dtype.opmath)
    return windows_of(ones, axes, ROW_MAJOR).sum(tap_dims(axes))


def averaged(input: Tensor, axes: Axes, divisors: Any, memory_format: MemoryFormat) -> Tensor:
    windows = windows_of(wide(input), axes, memory_format)
    total = ops.sum(windows, tap_dims(axes), out=empty(windows, _pooled_shape(input, axes), memory_format))
    total.div_(divisors, rounding_mode=None if input.dtype.is_inexact else "trunc")
    return stored(total, input, memory_format)


def shared_out(grad: Tensor, axes: Axes, divisors: Any, memory_format: MemoryFormat) -> Tensor:
    """The gradient of `averaged`."""
    shares = with_taps(wide(grad) / divisors, axes)
    return stored(summed_windows(shares, axes, memory_format), grad, memory_format)


def _average_layout(rank: int, input: Tensor, **options: Any) -> tuple[Axes, Any, MemoryFormat]:
    counting = options.pop("count_include_pad"), options.pop("divisor_override")
    axes = _axes(rank, input, **options)
    if rank == 3 and any(map(gt, per_dim(options["kernel_size"], rank, "kernel_size"), input.shape[-rank:])):
        raise OpError(
            "shape", f"kernel_size {options['kernel_size']} is larger than the image in {input.shape}"
        )
    return axes, _divisors(input, axes, *counting), format_of(input, rank) if rank == 2 else ROW_MAJOR


def _avg_pool(rank: int, input: Tensor, **options: Any) -> Tensor:
    return averaged(input, *_average_layout(rank, input, **options))


def _avg_backward(rank: int, grad_output: Tensor, input: Tensor, **options: Any) -> Tensor:
    axes, divisors, memory_format = _average_layout(rank, input, **options)
    check_operand(grad_output, "grad_output", _pooled_shape(input, axes), input.dtype)
    return shared_out(grad_output, axes, divisors, memory_format)


def _reference_divisors(
    windows: Any, count_include_pad: bool, divisor_override: int | None = None, **_: Any
) -> Any:
    counts = np.ones((), int)
    for (size, kernel, stride, padding, _dilation), positions in zip(
        windows.dims, windows.positions, strict=True
    ):
        starts, margin = np.arange(positions) * stride - padding, padding * count_include_pad
        counts = np.multiply.outer(counts, np.minimum(starts + kernel, size + margin) - starts.clip(-margin))
    return divisor_override or counts


def _avg_reference(rank: int, input: Any, **options: Any) -> Any:
    windows = _reference_windows(rank, input, **options)
    total = np.zeros(input.shape[:-rank] + windows.positions, input.dtype)
    for _, positions, pixels in windows:
        total[positions] += input[pixels]
    divisors = _reference_divisors(windows, **options)
    return total / divisors if input.dtype.kind == "f" else (total - np.fmod(total, divisors)) // divisors


def _avg_backward_reference(rank: int, grad_output: Any, input: Any, **options: Any) -> Any:
    windows, total = _reference_windows(rank, input, **options), np.zeros(input.shape)
    shares = grad_output / _reference_divisors(windows, **options)
    for _, positions, pixels in windows:
        total[pixels] += shares[positions]
    return total


def _avg_gradient(
    rank: int,
    grad: Tensor,
    input: Tensor,
    kernel_size: Shape,
    stride: Shape | None,
    padding: Shape,
    ceil_mode: bool,
    count_include_pad: bool,
    divisor_override: int | None,
) -> Tensor:
    backward = getattr(ops, f"avg_pool{rank}d_backward")
    return backward(
        grad, input, kernel_size, stride or (), padding, ceil_mode, count_include_pad, divisor_override
    )


def _define_average_pools(rank: int) -> None:
    options = f"{_window_options(rank)}, bool ceil_mode=False, bool count_include_pad=True"
    define_layer(
        f"The average of each {rank}-d window.",
        f"avg_pool{rank}d(Tensor self, {options}{', int? divisor_override=None' * (rank > 1)}) -> Tensor",
        partial(_avg_pool, rank) if rank > 1 else lambda **arguments: as_rows(ops.avg_pool2d, **arguments),
        partial(_avg_reference, rank),
        Sample(images(rank), 2),
        Sample(images(rank, "n"), 3, 2, 1, True, False),
        dtypes=(dtypes.int64, *dtypes.FLOATS),
        composite=rank == 1,
        derivatives={"input": partial(_avg_gradient, rank)} if rank > 1 else {},
    )
    if rank > 1:
        define_layer(
            f"The gradient of avg_pool{rank}d's input.",
            f"avg_pool{rank}d_backward(Tensor grad_output, Tensor self, int[{rank}] kernel_size,"
            f" int[{rank}] stride, int[{rank}] padding, bool ceil_mode, bool count_include_pad,"
            " int? divisor_override) -> Tensor",
            partial(_avg_backward, rank),
            partial(_avg_backward_reference, rank),
            Sample(images(rank, sizes=(2, 2, 3)), images(rank), 3, 2, 1, False, False, None),
        )


def _power_average(rank: int, input: Tensor, norm_type: float, **options: Any) -> Tensor:
    if not (norm_type and isfinite(norm_type)):
        raise OpError(
            "unsupported", f"norm_type must be finite and not 0; for {norm_type} use max_pool{rank}d"
        )
    mean = getattr(ops, f"avg_pool{rank}d")(wide(input).pow(norm_type), **options)
    taps = prod(per_dim(options["kernel_size"], rank, "kernel_size"))
    return (mean.sign() * mean.abs().relu() * taps).pow(1 / norm_type).to(input.dtype)  # the slope at 0 is 0


def _power_reference(rank: int, input: Any, norm_type: float, **options: Any) -> Any:
    mean = _avg_reference(rank, input**norm_type, padding=0, count_include_pad=True, **options)
    return (mean * np.prod(np.broadcast_to(options["kernel_size"], rank))) ** (1 / norm_type)


for _rank in RANKS:
    define_layer(
        f"The norm of each {_rank}-d window, as the root of a sum of powers.",
        f"lp_pool{_rank}d(Tensor self, float norm_type, int[{_rank}] kernel_size, int[{_rank}]? stride=None,"
        " bool ceil_mode=False) -> Tensor",
        partial(_power_average, _rank),
        partial(_power_reference, _rank),
        Sample(images(_rank), 2, 2),
        composite=True,
    )
    _define_max_pools(_rank)
    _define_average_pools(_rank)
