"""Convolutions of 1 to 3 spatial dims: grouped, dilated and transposed, with their gradients."""

from collections.abc import Sequence
from functools import partial
from math import prod
from typing import Any

from opscope.engine.core import dtypes
from opscope.engine.core.device import CPU
from opscope.engine.core.errors import OpError
from opscope.engine.core.lazy import np
from opscope.engine.core.strides import MemoryFormat, Shape, suggested_format
from opscope.engine.core.tensor import Tensor
from opscope.engine.dispatch.op import Like, Sample
from opscope.engine.dispatch.traits import Trait
from opscope.engine.ops.elementwise import INEXACT, NUMBERS, REAL_NUMBERS, ops
from opscope.engine.ops.networks.correlation import Correlation
from opscope.engine.ops.networks.layers import (
    RANKS,
    ROW_MAJOR,
    check_mask,
    check_operand,
    define_layer,
    empty,
    format_of,
    gradients,
    images,
    layer,
    only,
    per_dim,
    stored,
    wanted,
    wide,
)
from opscope.engine.ops.networks.windows import Axes, Axis, ReferenceWindows, axes_of, positions_of, slid

_OPTIONS = (
    "SymInt[] stride, SymInt[] padding, SymInt[] dilation, bool transposed, SymInt[] output_padding,"
    " SymInt groups"
)


def _terms(shapes: Sequence[Shape], dim: object, numel: int) -> int:
    return prod(shapes[1]) // min(shapes[1][:2]) if all(shapes[1]) else 1


def _backward_terms(shapes: Sequence[Shape], dim: object, numel: int) -> int:
    """The weight's gradient sums over all positions, and the input's over a filter."""
    return max(*(shape[0] * prod(shape[2:]) for shape in shapes[:2]), _terms(shapes[1:], dim, numel))


_FIELDS: dict[str, Any] = {"traits": Trait.CONTRACTS, "tolerance_ulp": 32, "reduction_length": _terms}


def _checked(
    input: Tensor,
    weight: Tensor,
    stride: Shape,
    padding: Shape,
    dilation: Shape,
    transposed: bool,
    output_padding: Shape,
    groups: int,
) -> tuple[Correlation, Shape]:
    """The correlation that it is, or is the transpose of, and the shape of its result."""
    if weight.ndim - 2 not in RANKS or input.ndim != weight.ndim:
        raise OpError(
            "shape", f"`input` and `weight` need 3, 4 or 5 dims alike, not {input.shape} and {weight.shape}"
        )
    if groups < 1 or weight.shape[0] < groups or weight.shape[0] % groups:
        raise OpError("shape", f"dim 0 of `weight`, of size {weight.shape[0]}, does not make {groups} groups")
    sides = weight.shape[1] * groups, weight.shape[0]
    taken, given = sides[::-1] if transposed else sides
    if input.shape[1] != taken:
        raise OpError(
            "shape",
            f"a weight of shape {weight.shape} with groups={groups} takes {taken} channels, "
            f"but `input` has shape {input.shape}",
        )
    if 0 in input.shape[2:] and all(input.shape[:2]):
        raise OpError("shape", f"only the batch or the channels of `input` may be empty, not {input.shape}")
    check_operand(weight, "weight", weight.shape, input.dtype)
    axes = axes_of(input.shape[2:], weight.shape[2:], stride, padding, dilation)
    extras = per_dim(output_padding, len(axes), "output_padding", 0)
    axes = list(map(_reversed, axes, extras)) if transposed else slid(axes)
    if input.dtype in dtypes.INTEGERS[:-1] and (transposed or any(axis.dilation > 1 for axis in axes)):
        raise OpError(
            "dtype", f"a dilated or transposed convolution is not defined for {input.dtype} tensors"
        )
    sizes = tuple(axis.size for axis in axes) if transposed else positions_of(axes)
    memory_format = _memory_format(input, weight, axes, groups, extras if transposed else ())
    return Correlation(axes, groups, memory_format), (input.shape[0], given if taken else 0, *sizes)


def _reversed(axis: Axis, output_padding: int) -> Axis:
    """The input of a transposed convolution has an element for each position of a window on its result."""
    if output_padding >= max(axis.stride, axis.dilation):
        raise OpError("argument", f"output_padding {output_padding} must be below the stride or the dilation")
    size = (axis.size - 1) * axis.stride + axis.span - 2 * axis.padding + output_padding
    if size < 1:
        raise OpError("shape", f"padding {axis.padding} leaves a dim of the result with size {size}")
    return axis._replace(size=size, positions=axis.size)


def _suits_onednn(input: Tensor, weight: Tensor, groups: int) -> bool:
    """ATen has kernels of its own for other dtypes, and for one small image."""
    has_large_filter = weight.ndim > 3 and min(weight.shape[-2:]) > 3
    is_large = input.shape[0] > 1 or has_large_filter or prod(input.shape[:4]) > 20480
    return input.dtype is dtypes.float32 and input.numel() > 0 and (groups > 1 or is_large)


def _memory_format(input: Tensor, weight: Tensor, axes: Axes, groups: int, extras: Shape) -> MemoryFormat:
    """Channels last if either operand is, and the library that ATen chooses can keep it."""
    if len(axes) == 1 or not input.numel():
        return ROW_MAJOR
    if input.device is not CPU:
        keeps = input.dtype is not dtypes.float64  # cuDNN
    elif len(axes) == 2:
        keeps = True
    else:
        fits = all(extra < axis.stride for extra, axis in zip(extras, axes, strict=False))
        keeps = fits and _suits_onednn(input, weight, groups)
    formats = {format_of(input), format_of(weight)} - {ROW_MAJOR}
    return formats.pop() if keeps and formats else ROW_MAJOR


def _result(values: Tensor, input: Tensor, weight: Tensor, memory_format: MemoryFormat) -> Tensor:
    """ATen runs one spatial dim as two, on a row-major input, so there the weight alone sets the layout."""
    if values.ndim == 3 and input.numel():
        lifted = weight.unsqueeze(2)
        return stored(values.unsqueeze(2), input, suggested_format(lifted.shape, lifted.stride())).squeeze(2)
    return stored(values, input, memory_format)


def _grouped(array: Any, dim: int, groups: int) -> Any:
    return array.reshape(*array.shape[:dim], groups, array.shape[dim] // groups, *array.shape[dim + 1 :])


def _reference_sum(missing: int, arrays: Sequence[Any], groups: int, *options: Shape) -> Any:
    """Fill one of image, weight and features, which holds zeros, from the other two."""
    image, weight, features = (_grouped(x, dim, groups) for x, dim in zip(arrays, (1, 0, 1), strict=True))
    windows = ReferenceWindows(image.shape[3:], weight.shape[3:], *options, positions=features.shape[3:])
    pixels_ = "xyz"[: image.ndim - 3]
    letters = ["ngc" + pixels_, "goc", "ngo" + pixels_]
    formula = f"->{letters.pop(missing)}"
    for tap, positions, pixels in windows:
        parts = [image[pixels], weight[tap], features[positions]]
        total = parts.pop(missing)
        total += np.einsum(",".join(letters) + formula, *parts, optimize=total.size > 4096)
    return arrays[missing]


def _reference(
    input: Any,
    weight: Any,
    bias: Any,
    stride: Shape,
    padding: Shape,
    dilation: Shape,
    groups: int,
    transposed: bool = False,
    output_padding: Shape = (0,),
) -> Any:
    options, kernel = (stride, padding, dilation), np.array(weight.shape[2:])
    if not input.shape[1]:
        return np.zeros((), input.dtype)
    if transposed:
        spans = (np.array(input.shape[2:]) - 1) * stride + (kernel - 1) * dilation + 1
        sizes = spans - 2 * np.array(padding) + output_padding
        result = np.zeros((len(input), weight.shape[1] * groups, *sizes), input.dtype)
        _reference_sum(0, (result, weight, input), groups, *options)
    else:
        sizes = ReferenceWindows(input.shape[2:], weight.shape[2:], *options).positions
        result = np.zeros((len(input), len(weight), *sizes), input.dtype)
        _reference_sum(2, (input, weight, result), groups, *options)
    return result if bias is None else result + bias.reshape(-1, *[1] * len(kernel))


def _gradient(
    position: int,
    grad: Tensor,
    input: Tensor,
    weight: Tensor,
    stride: Shape,
    padding: Shape,
    dilation: Shape,
    transposed: bool,
    output_padding: Shape,
    groups: int,
) -> Tensor:
    options = stride, padding, dilation, transposed, output_padding, groups
    return ops.convolution_backward(grad, input, weight, None, *options, only(position))[position]


_PLAIN, _STRIDED = ((1, 1), (1, 0), (1, 1), False, (0, 0), 1), ((2,), (1,), (1,), True, (1,), 2)
_DEPTHWISE = ((1, 2), (1, 1), (1, 1), False, (0, 0), 2)


@layer(
    f"convolution(Tensor input, Tensor weight, Tensor? bias, {_OPTIONS}) -> Tensor",
    reference=_reference,
    samples=(
        Sample(Like("m 2 3 4"), Like("3 2 3 2"), Like("3"), *_PLAIN),
        Sample(Like("b 2 3 n"), Like("2 1 3 3"), None, *_DEPTHWISE),
        Sample(Like("b 4 n", dtypes.float64), Like("4 3 3", dtypes.float64), None, *_STRIDED),
    ),
    derivatives=gradients(_gradient, "input", "weight", "bias"),
    dtypes=REAL_NUMBERS,
    **_FIELDS,
)
def convolution(input: Tensor, weight: Tensor, bias: Tensor | None, **options: Any) -> Tensor:
    """Any convolution of a batch, as ATen's one op for them all."""
    correlation, shape = _checked(input, weight, **options)
    check_operand(bias, "bias", shape[1:2] if input.shape[1] else weight.shape[:1], input.dtype)
    if not input.numel() or 0 in shape:
        return empty(input, shape, ROW_MAJOR)
    bias = None if bias is None else wide(bias)
    if options["transposed"]:
        result = correlation.image(wide(input), wide(weight))
        result = result if bias is None else result.add_(bias.view(-1, *[1] * (input.ndim - 2)))
    else:
        result = correlation.features(wide(input), wide(weight), bias)
    return _result(result, input, weight, correlation.memory_format)


def _backward_reference(
    grad_output: Any, input: Any, weight: Any, transposed: bool, groups: int, output_mask: Any, **rest: Any
) -> Any:
    options, order = (rest["stride"], rest["padding"], rest["dilation"]), -1 if transposed else 1
    of_input, of_weight = np.zeros(input.shape), np.zeros(weight.shape)
    if output_mask[0] and input.size:
        _reference_sum(2 * transposed, (of_input, weight, grad_output)[::order], groups, *options)
    if output_mask[1] and input.size:
        _reference_sum(1, (input, of_weight, grad_output)[::order], groups, *options)
    return wanted((of_input, of_weight, grad_output.sum((0, *range(2, input.ndim)))), output_mask)


@layer(
    "convolution_backward(Tensor grad_output, Tensor input, Tensor weight, SymInt[]? bias_sizes,"
    f" {_OPTIONS}, bool[3] output_mask) -> (Tensor, Tensor, Tensor)",
    reference=_backward_reference,
    samples=(
        Sample(Like("m 3 3 3"), Like("m 2 3 4"), Like("3 2 3 2"), (3,), *_PLAIN, (True,) * 3),
        Sample(Like("b 2 3 3"), Like("b 2 3 5"), Like("2 1 3 3"), (2,), *_DEPTHWISE, (True,) * 3),
        Sample(Like("b 6 8"), Like("b 4 4"), Like("4 3 3"), None, *_STRIDED, only(0)),
    ),
    **_FIELDS | {"reduction_length": _backward_terms},
)
def convolution_backward(
    grad_output: Tensor,
    input: Tensor,
    weight: Tensor,
    bias_sizes: Shape | None,
    output_mask: tuple[bool, ...],
    **options: Any,
) -> tuple[Tensor | None, ...]:
    """The gradients of a convolution's input, weight and bias; None where output_mask is False."""
    correlation, shape = _checked(input, weight, **options)
    check_operand(grad_output, "grad_output", shape, input.dtype)
    check_mask(output_mask)
    grad, transposed = wide(grad_output), options["transposed"]

    def of_input() -> Tensor:
        if not grad.numel():
            return ops.zeros_like(input)
        if transposed:
            values = correlation.features(grad, wide(weight), None)
        else:
            values = correlation.image(grad, wide(weight))
        return _result(values, input, weight, correlation.memory_format)

    def of_weight() -> Tensor:
        if not grad.numel():
            return ops.zeros_like(weight)
        image, features = (grad, wide(input)) if transposed else (wide(input), grad)
        return _result(
            correlation.weight(image, features, weight.shape), input, weight, correlation.memory_format
        )

    def of_bias() -> Tensor:
        if not input.shape[1]:
            return weight.new_zeros(weight.shape[0])
        return grad.sum((0, *range(2, grad.ndim))).to(input.dtype)

    return tuple(
        f() if asked else None for f, asked in zip((of_input, of_weight, of_bias), output_mask, strict=True)
    )


def _convolve(rank: int, input: Tensor, weight: Tensor, padding: Shape | str, **options: Any) -> Tensor:
    if input.ndim - rank not in (1, 2) or weight.ndim != rank + 2:
        raise OpError(
            "shape",
            f"`weight` needs {rank + 2} dims, and `input` as many or one fewer, "
            f"not {weight.shape} and {input.shape}",
        )
    if input.ndim == rank + 1:
        return _convolve(rank, input.unsqueeze(0), weight, padding, **options).squeeze(0)
    if isinstance(padding, str):
        input, padding = _named_padding(input, weight, padding, options["stride"], options["dilation"])
    options = {
        "transposed": "output_padding" in options,
        "output_padding": (0,),
        "padding": padding,
        **options,
    }
    if not input.dtype.is_complex:
        return ops.convolution(input, weight, **options)
    bias = options.pop("bias")
    for name, tensor in (("weight", weight), ("bias", bias)):
        check_operand(tensor, name, () if tensor is None else tensor.shape, input.dtype)
    convolve, biases = (
        partial(ops.convolution, **options),
        (None, None) if bias is None else (bias.real, bias.imag),
    )
    real = convolve(input.real, weight.real, biases[0]) - convolve(input.imag, weight.imag, None)
    return (
        real + (convolve(input.real, weight.imag, biases[1]) + convolve(input.imag, weight.real, None)) * 1j
    )


def _named_padding(
    input: Tensor, weight: Tensor, name: str, stride: Shape, dilation: Shape
) -> tuple[Tensor, Shape]:
    """Where an odd amount keeps the size, the input is first padded by one at its end."""
    if name == "valid":
        return input, (0,)
    if name != "same":
        raise OpError("argument", f"padding is a number, 'valid' or 'same', not {name!r}")
    axes = axes_of(input.shape[2:], weight.shape[2:], stride, 0, dilation)
    if any(axis.stride > 1 for axis in axes):
        raise OpError("argument", f"padding='same' needs a stride of 1, not {stride}")
    ends = [amount for axis in reversed(axes) for amount in (0, (axis.span - 1) % 2)]
    return ops.constant_pad_nd(input, ends) if any(ends) else input, tuple((a.span - 1) // 2 for a in axes)


def _convolve_reference(input: Any, weight: Any, padding: Any, **options: Any) -> Any:
    if input.ndim < weight.ndim:
        return _convolve_reference(input[None], weight, padding, **options)[0]
    if padding == "same":
        lost = (np.array(weight.shape[2:]) - 1) * options["dilation"]
        input = np.pad(input, [(0, 0), (0, 0), *((total // 2, total - total // 2) for total in lost)])
    padding = (0,) if isinstance(padding, str) else padding
    return _reference(input, weight, padding=padding, transposed="output_padding" in options, **options)


def _define_convolutions(rank: int) -> None:
    operands = f"Tensor input, Tensor weight, Tensor? bias=None, SymInt[{rank}] stride=1"
    padding, dilation = f"SymInt[{rank}] padding=0", f"SymInt[{rank}] dilation=1"
    kernel = partial(images, rank, sizes=(2, 2, 3))
    define_layer(
        f"The {rank}-d cross-correlation of input with weight, plus bias.",
        [
            f"conv{rank}d({operands}, {padding}, {dilation}, SymInt groups=1) -> Tensor",
            f"conv{rank}d.padding({operands}, str padding='valid', {dilation}, SymInt groups=1) -> Tensor",
        ],
        partial(_convolve, rank),
        _convolve_reference,
        Sample(images(rank), kernel("3 2"), Like("3"), 2, 1),
        Sample(images(rank, "2"), kernel("4 1"), padding="same", groups=2),
        dtypes=NUMBERS,
        composite=True,
        **_FIELDS,
    )
    define_layer(
        f"The transpose of conv{rank}d: each element of input adds a window to the result.",
        f"conv_transpose{rank}d({operands}, {padding}, SymInt[{rank}] output_padding=0, SymInt groups=1,"
        f" {dilation}) -> Tensor",
        partial(_convolve, rank),
        _convolve_reference,
        Sample(images(rank, sizes=(2, 2, 3)), kernel("2 3"), Like("3"), 2, 1, 1),
        Sample(images(rank, "2"), kernel("2 2"), groups=2, dilation=2),
        dtypes=(dtypes.int64, *INEXACT),
        composite=True,
        **_FIELDS,
    )


for _rank in RANKS:
    _define_convolutions(_rank)
