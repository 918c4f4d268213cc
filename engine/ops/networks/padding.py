"""Padding the last dims. Amounts come in pairs, from the last dim back, and a negative one crops."""

from functools import partial
from typing import Any

from opscope.engine.core import dtypes
from opscope.engine.core.device import CPU
from opscope.engine.core.dtypes import Number
from opscope.engine.core.errors import OpError
from opscope.engine.core.lazy import np
from opscope.engine.core.strides import MemoryFormat, Shape
from opscope.engine.core.tensor import Tensor
from opscope.engine.dispatch.op import Like, Sample
from opscope.engine.ops.elementwise import INEXACT, NUMBERS, ops
from opscope.engine.ops.networks.layers import (
    MOVES,
    RANKS,
    ROW_MAJOR,
    check_images,
    check_operand,
    define_layer,
    empty,
    format_of,
    images,
    layer,
    stored,
)
from opscope.engine.ops.networks.taps import Taps, reference_resampled_back, resampled, resampled_back
from opscope.engine.ops.networks.windows import sliced

_ATEN_NAMES = {"reflect": "reflection", "replicate": "replication"}
_NUMPY_MODES = {"constant": "constant", "reflect": "reflect", "replicate": "edge", "circular": "wrap"}


def _edges(shape: Shape, pad: Shape) -> list[tuple[int, int, int]]:
    """For each dim that is padded, in order: its size, and the amounts before and after it."""
    if len(pad) % 2 or len(pad) > 2 * len(shape):
        raise OpError(
            "argument", f"the padding needs a pair for each of at most {len(shape)} dims, not {pad}"
        )
    return list(zip(shape[len(shape) - len(pad) // 2 :], pad[-2::-2], pad[::-2], strict=True))


def _padded_shape(shape: Shape, pad: Shape) -> Shape:
    return shape[: len(shape) - len(pad) // 2] + tuple(map(sum, _edges(shape, pad)))


def _cropped(input: Tensor, pad: Shape) -> Tensor:
    kept = [slice(max(-before, 0), size + min(after, 0)) for size, before, after in _edges(input.shape, pad)]
    if any(part.stop < part.start for part in kept):
        raise OpError("shape", f"the padding {pad} crops more than the shape {input.shape} has")
    return input[..., *kept]


def _reference(input: Any, pad: Shape, mode: str, value: Number | None = None) -> Any:
    """Constant and circular padding crop first, and the others last."""
    if not pad:
        return input
    pairs = np.reshape([*pad, *[0] * (2 * input.ndim - len(pad))], (-1, 2))[::-1]
    crop = tuple(slice(max(-before, 0), min(after, 0) or None) for before, after in pairs)
    if mode == "constant":
        return np.pad(input[crop], pairs.clip(0), constant_values=np.array(value or 0).astype(input.dtype))
    if mode == "circular":
        return np.pad(input[crop], pairs.clip(0), "wrap")
    return np.pad(input, pairs.clip(0), _NUMPY_MODES[mode])[crop]  # type: ignore[call-overload]


@layer(
    "constant_pad_nd(Tensor self, SymInt[] pad, Scalar value=0) -> Tensor",
    reference=partial(_reference, mode="constant"),
    samples=(Sample(Like(), (1, 2), 1), Sample(Like("m 3 n"), (0, 1, 2, -1))),
    derivatives={"input": lambda grad, pad: ops.constant_pad_nd(grad, [-amount for amount in pad])},
    dtypes=dtypes.ALL,
    **MOVES,
)
def constant_pad_nd(input: Tensor, pad: Shape, value: Number) -> Tensor:
    """input, with a number all round it."""
    kept = _cropped(input, pad)
    if all(amount <= 0 for amount in pad):
        return kept.clone()
    result = empty(input, _padded_shape(input.shape, pad), format_of(input)).fill_(value)
    inside = [
        slice(max(before, 0), size - max(after, 0)) for size, before, after in _edges(result.shape, pad)
    ]
    sliced(result, inside).copy_(kept)
    return result


def _tables(mode: str, input: Tensor, padding: Shape, rank: int) -> list[Taps | None]:
    if len(padding) != 2 * rank:
        raise OpError("argument", f"`padding` needs {2 * rank} numbers, not {padding}")
    check_images(input, rank)
    tables: list[Taps | None] = []
    for size, before, after in _edges(input.shape, padding):
        if mode == "reflect" and max(before, after) >= size:
            raise OpError(
                "shape", f"a dim of size {size} can reflect at most {size - 1} elements, not {padding}"
            )
        if size + before + after < 1:
            raise OpError("shape", f"the padding {padding} leaves nothing of the shape {input.shape}")
        at = ops.arange(-before, size + after, device=input.device)
        sources = at.clamp(0, size - 1) if mode == "replicate" else (size - 1) - (at.abs() - (size - 1)).abs()
        tables.append(Taps(sources) if before or after else None)
    return tables


def _memory_format(input: Tensor) -> MemoryFormat:
    return format_of(input) if input.device is CPU else ROW_MAJOR


def _from_edges(mode: str, rank: int, input: Tensor, padding: Shape) -> Tensor:
    return resampled(input, _tables(mode, input, padding, rank), _memory_format(input))


def _to_edges(mode: str, rank: int, grad_output: Tensor, input: Tensor, padding: Shape) -> Tensor:
    tables = _tables(mode, input, padding, rank)
    check_operand(grad_output, "grad_output", _padded_shape(input.shape, padding), input.dtype)
    return resampled_back(grad_output, tables, input.shape, _memory_format(input))


def _to_edges_reference(mode: str, grad_output: Any, input: Any, padding: Shape) -> Any:
    sources = (
        _reference(np.arange(size), (*amounts,), mode) for size, *amounts in _edges(input.shape, padding)
    )
    return reference_resampled_back(grad_output, [[[(k, 1)] for k in line] for line in sources], input.shape)


def _define_edge_padding(mode: str, rank: int, summary: str) -> None:
    name, padding = f"{_ATEN_NAMES[mode]}_pad{rank}d", (2, 1, 1, -1, 0, 1)[: 2 * rank]
    define_layer(
        summary.format(rank),
        f"{name}(Tensor self, SymInt[{2 * rank}] padding) -> Tensor",
        partial(_from_edges, mode, rank),
        lambda input, padding: _reference(input, padding, mode),
        Sample(images(rank), padding),
        derivatives={
            "input": lambda grad, input, padding: getattr(ops, f"{name}_backward")(grad, input, padding)
        },
        dtypes=NUMBERS,
        **MOVES,
    )
    define_layer(
        f"The gradient of {name}'s input.",
        f"{name}_backward(Tensor grad_output, Tensor self, SymInt[{2 * rank}] padding) -> Tensor",
        partial(_to_edges, mode, rank),
        partial(_to_edges_reference, mode),
        Sample(images(rank, sizes=(4, 4, 8)), images(rank), padding),
        dtypes=INEXACT,
    )


for _rank in RANKS:
    _define_edge_padding("reflect", _rank, "A {}-d image, with its mirror images round it.")
    _define_edge_padding("replicate", _rank, "A {}-d image, with its edges repeated round it.")


def _circular(input: Tensor, pad: Shape) -> Tensor:
    values = _cropped(input, pad)
    for dim, (size, before, after) in enumerate(_edges(values.shape, pad), -(len(pad) // 2)):
        if max(before, after) > size:
            raise OpError("shape", f"the padding {pad} would wrap round a dim of size {size} more than once")
        before, after = max(before, 0), max(after, 0)
        values = ops.cat(
            [values.narrow(dim, size - before, before), values, values.narrow(dim, 0, after)], dim
        )
    return stored(values, input)


@layer(
    "pad(Tensor self, SymInt[] pad, str mode='constant', float? value=None) -> Tensor",
    reference=_reference,
    samples=(
        Sample(Like(), (1, 2), value=1.0),
        Sample(images(2), (2, 1, -1, 1), "circular"),
        Sample(images(1, dtype=dtypes.float32), (2, 1), "reflect"),
    ),
    dtypes=dtypes.ALL,
    composite=True,
    **MOVES,
)
def pad(input: Tensor, pad: Shape, mode: str, value: float | None) -> Tensor:
    """input with padding that is 'constant', 'reflect', 'replicate' or 'circular'."""
    rank = len(_edges(input.shape, pad))
    if mode not in _NUMPY_MODES:
        raise OpError("argument", f"mode must be one of {tuple(_NUMPY_MODES)}, not {mode!r}")
    if mode == "constant":
        return ops.constant_pad_nd(input, pad, value or 0.0)
    if value:
        raise OpError("argument", f"{mode} padding takes no value")
    if rank not in RANKS or input.ndim - rank not in (1, 2):
        raise OpError(
            "shape",
            f"{mode} padding is for 1 to 3 dims that follow 1 or 2 others, not {rank} of {input.shape}",
        )
    return (
        _circular(input, pad)
        if mode == "circular"
        else getattr(ops, f"{_ATEN_NAMES[mode]}_pad{rank}d")(input, pad)
    )
