"""Pooling to a given size. Windows cover the image evenly, so they may differ in size and overlap."""

from functools import partial
from math import ceil, gcd, nan, prod
from typing import Any

from opscope.engine.core import dtypes
from opscope.engine.core.errors import OpError
from opscope.engine.core.lazy import np
from opscope.engine.core.strides import MemoryFormat
from opscope.engine.core.tensor import Tensor
from opscope.engine.dispatch.op import Sample
from opscope.engine.ops.elementwise import ops
from opscope.engine.ops.networks.layers import (
    EXACT,
    RANKS,
    ROW_MAJOR,
    check_images,
    check_operand,
    define_layer,
    format_of,
    images,
    per_dim,
    stored,
    wide,
)
from opscope.engine.ops.networks.pooling import (
    added_at_indices,
    added_at_indices_reference,
    as_rows,
    averaged,
    largest_and_index,
    pixel_indices,
    shared_out,
)
from opscope.engine.ops.networks.taps import (
    ReferenceTable,
    Taps,
    picked,
    reference_resampled,
    reference_resampled_back,
    resampled,
    resampled_back,
)
from opscope.engine.ops.networks.windows import Axes, Axis

OutputSize = tuple[int | None, ...]  # None keeps a dim's size


def _sizes(rank: int, input: Any, output_size: OutputSize) -> list[tuple[int, int]]:
    """For each spatial dim, its size before and after."""
    asked = per_dim(output_size, rank, "output_size", None)
    return [(old, old if new is None else new) for old, new in zip(input.shape[-rank:], asked, strict=True)]


def _checked_sizes(
    rank: int, input: Tensor, output_size: OutputSize, **checks: bool
) -> list[tuple[int, int]]:
    check_images(input, rank, **checks)
    if len(output_size) != rank or any(size is not None and size < 0 for size in output_size):
        raise OpError("argument", f"`output_size` needs {rank} sizes, none negative, not {output_size}")
    return _sizes(rank, input, output_size)


def _windows(like: Tensor, old: int, new: int) -> tuple[Tensor, Tensor]:
    """The index of each tap, and each window's end. A short window has taps past its end."""
    longest = (old + new - gcd(old, new) - 1) // new + 1 if new else 1
    bounds = ops.arange(new + 1, device=like.device) * old
    starts, ends = bounds[:-1].floor_divide(new or 1), (bounds[1:] + (new - 1)).floor_divide(new or 1)
    return ops.arange(longest, device=like.device).unsqueeze(1) + starts, ends


def _even_axes(sizes: list[tuple[int, int]]) -> Axes | None:
    """Plain windows, where they would be the same."""
    if all(new and old % new == 0 for old, new in sizes):
        return [Axis(old, old // new, old // new, 0, 1, new) for old, new in sizes]
    return None


def _averaging_taps(like: Tensor, old: int, new: int) -> Taps:
    indices, ends = _windows(like, old, new)
    share = (ends - indices[0]).to(like.dtype.opmath).reciprocal()
    return Taps(indices.minimum(ends - 1), ops.where(indices < ends, share, nan))


def _memory_format(rank: int, input: Tensor) -> MemoryFormat:
    return format_of(input, rank) if rank == 2 else ROW_MAJOR


def _average(rank: int, input: Tensor, output_size: OutputSize) -> Tensor:
    sizes = _checked_sizes(rank, input, output_size, needs_channels=rank == 3)
    if axes := _even_axes(sizes):
        return averaged(input, axes, prod(axis.kernel for axis in axes), _memory_format(rank, input))
    return resampled(input, [_averaging_taps(input, *pair) for pair in sizes], _memory_format(rank, input))


def _average_backward(rank: int, grad_output: Tensor, input: Tensor) -> Tensor:
    check_images(grad_output, rank)
    sizes = _checked_sizes(rank, input, grad_output.shape[-rank:])
    check_operand(grad_output, "grad_output", input.shape[:-rank] + grad_output.shape[-rank:], input.dtype)
    if axes := _even_axes(sizes):
        return shared_out(grad_output, axes, prod(axis.kernel for axis in axes), _memory_format(rank, input))
    tables = [_averaging_taps(input, *pair) for pair in sizes]
    return resampled_back(grad_output, tables, input.shape, _memory_format(rank, input))


def _average_or_mean(rank: int, input: Tensor, output_size: OutputSize) -> Tensor:
    if rank == 1:
        return as_rows(ops.adaptive_avg_pool2d, input, output_size=output_size)
    if output_size != (1,) * rank:
        sizes = _checked_sizes(rank, input, output_size, needs_channels=False)
        return getattr(ops, f"_adaptive_avg_pool{rank}d")(input, [new for _, new in sizes])
    if input.ndim - rank not in (1, 2):
        check_images(input, rank)
    return stored(wide(input).mean(tuple(range(-rank, 0)), keepdim=True), input, format_of(input, rank))


def _reference_windows(old: int, new: int) -> list[range]:
    return [range(at * old // new, ceil((at + 1) * old / new)) for at in range(new)]


def _reference_tables(rank: int, input: Any, output_size: OutputSize) -> list[ReferenceTable]:
    dims = (_reference_windows(*pair) for pair in _sizes(rank, input, output_size))
    return [[[(source, 1 / len(window)) for source in window] for window in windows] for windows in dims]


def _average_reference(rank: int, input: Any, output_size: OutputSize) -> Any:
    return reference_resampled(input, _reference_tables(rank, input, output_size))


def _average_backward_reference(rank: int, grad_output: Any, input: Any) -> Any:
    tables = _reference_tables(rank, input, grad_output.shape[-rank:])
    return reference_resampled_back(grad_output, tables, input.shape)


def _largest(rank: int, input: Tensor, output_size: OutputSize) -> tuple[Tensor, Tensor]:
    sizes, both = _checked_sizes(rank, input, output_size), [input, pixel_indices(input, rank)]
    for pair in sizes:
        indices, ends = _windows(input, *pair)
        # A short window repeats its last element. Each dim of taps goes to the end, behind the earlier ones.
        both = [picked(x, -rank, indices.minimum(ends - 1)).movedim(-rank - 1, -1) for x in both]
    return largest_and_index(both[0], both[1], _memory_format(rank, input))


def _largest_reference(rank: int, input: Any, output_size: OutputSize, return_indices: bool = True) -> Any:
    dims = [_reference_windows(*pair) for pair in _sizes(rank, input, output_size)]
    lead, image = input.shape[:-rank], input.shape[-rank:]
    pixels, indices = input.reshape(*lead, prod(image)), np.zeros((*lead, *map(len, dims)), np.int64)
    for at in np.ndindex(indices.shape[-rank:]):
        numbers = np.ravel_multi_index(np.ix_(*map(list.__getitem__, dims, at)), image).ravel()
        window = pixels[..., numbers]
        last_nan = np.where(np.isnan(window), numbers, -1).max(-1)
        indices[..., *at] = np.where(last_nan < 0, numbers[window.argmax(-1)], last_nan)
    flat = indices.reshape(*lead, prod(map(len, dims)))
    largest = np.take_along_axis(pixels, flat, -1).reshape(indices.shape)
    return (largest, indices) if return_indices else largest


def _largest_backward(rank: int, grad_output: Tensor, input: Tensor, indices: Tensor) -> Tensor:
    check_images(input, rank)
    check_images(grad_output, rank)
    return added_at_indices(
        rank, grad_output, input, indices, input.shape[:-rank] + grad_output.shape[-rank:]
    )


def _define_public(rank: int, *samples: Sample) -> None:
    name, arguments = f"adaptive_max_pool{rank}d", f"Tensor self, int?[{rank}] output_size"

    def largest(input: Tensor, output_size: OutputSize, return_indices: bool) -> Any:
        results = getattr(ops, f"{name}_with_indices")(input, output_size)
        return results if return_indices else results[0]

    def gradient(grad: tuple[Tensor, None], input: Tensor, result1: Tensor) -> Tensor:
        return getattr(ops, f"{name}_backward")(grad[0], input, result1)

    define_layer(
        f"The averages of {rank}-d windows that cut an image to output_size.",
        f"adaptive_avg_pool{rank}d({arguments}) -> Tensor",
        partial(_average_or_mean, rank),
        partial(_average_reference, rank),
        *samples,
        Sample(images(rank), 1),
        composite=True,
    )
    define_layer(
        f"The largest elements of {rank}-d windows that cut an image to output_size. NaN wins.",
        f"{name}({arguments}, bool return_indices=False) -> Tensor",
        largest,
        partial(_largest_reference, rank),
        *samples,
        composite=True,
        functional_name=name,
        **EXACT,
    )
    define_layer(
        f"{name}, and where in its image each element was.",
        f"{name}_with_indices({arguments}) -> (Tensor, Tensor)",
        partial(_largest, rank)
        if rank > 1
        else lambda **x: as_rows(ops.adaptive_max_pool2d_with_indices, **x),
        partial(_largest_reference, rank),
        *samples,
        composite=rank == 1,
        derivatives={"input": gradient} if rank > 1 else {},
        aten_names=(name,),
        **EXACT,
    )


def _define_inner(rank: int, *samples: Sample) -> None:
    name, pooled = f"_adaptive_avg_pool{rank}d", partial(images, rank, sizes=(3, 3, 3))
    define_layer(
        f"adaptive_avg_pool{rank}d, as ATen runs it for a result of more than one pixel.",
        f"{name}(Tensor self, SymInt[{rank}] output_size) -> Tensor",
        partial(_average, rank),
        partial(_average_reference, rank),
        *samples,
        derivatives={"input": lambda grad, input: getattr(ops, f"{name}_backward")(grad, input)},
    )
    define_layer(
        f"The gradient of adaptive_avg_pool{rank}d's input.",
        f"{name}_backward(Tensor grad_output, Tensor self) -> Tensor",
        partial(_average_backward, rank),
        partial(_average_backward_reference, rank),
        Sample(pooled(), images(rank)),
        Sample(pooled(), images(rank, sizes=(3, 6, 6))),
    )
    define_layer(
        f"The gradient of adaptive_max_pool{rank}d's input.",
        f"adaptive_max_pool{rank}d_backward(Tensor grad_output, Tensor self, Tensor indices) -> Tensor",
        partial(_largest_backward, rank),
        partial(added_at_indices_reference, rank),
        Sample(pooled(), images(rank), pooled(dtype=dtypes.int64, low=0, high=19)),
    )


for _rank in RANKS:
    _samples = Sample(images(_rank), (3,) * _rank), Sample(images(_rank, "n", (2, 4, 6)), (2,) * _rank)
    _define_public(_rank, *_samples)
    if _rank > 1:
        _define_inner(_rank, *_samples)
