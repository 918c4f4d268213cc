"""Reductions and scans. They combine in a tree, as a GPU does, and on whole blocks at a time.

Triton's interpreter goes from element to element, which is slow, and stalls a sum of halves.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
import triton.language as tl
from triton.language import standard
from triton.runtime.interpreter import TensorHandle

from opscope.workbench.accuracy.floats import Array
from opscope.workbench.diagnose.triton.builder import numpy_dtype
from opscope.workbench.diagnose.triton.rewriting import Divergent, plain

Blocks = list[Array]

_UFUNCS = {
    standard._sum_combine: np.add,
    standard._prod_combine: np.multiply,
    standard._elementwise_max: np.fmax,
    standard._elementwise_min: np.fmin,
}


def reduce(input: Any, axis: Any, combine_fn: Any, keep_dims: Any = False, **_: Any) -> Any:
    if isinstance(input, tl.tensor):
        return reduce((input,), axis, combine_fn, keep_dims)[0]
    axis, shape = plain(axis), input[0].handle.data.shape
    blocks = [x.handle.data.ravel() if axis is None else _axis_first(x, axis) for x in input]
    if ufunc := _ufunc(combine_fn, blocks):
        blocks = [ufunc.reduce(blocks[0], 0, blocks[0].dtype, keepdims=True)]
    while len(blocks[0]) > 1:  # a power of two
        blocks = _combined(combine_fn, input, [x[0::2] for x in blocks], [x[1::2] for x in blocks])
    kept = [1 if axis is None or dim == axis % len(shape) else size for dim, size in enumerate(shape)]
    return tuple(
        _tensor(x.reshape(kept) if keep_dims else x[0], like) for x, like in zip(blocks, input, strict=True)
    )


def associative_scan(input: Any, axis: Any, combine_fn: Any, reverse: Any = False, **_: Any) -> Any:
    if isinstance(input, tl.tensor):
        return associative_scan((input,), axis, combine_fn, reverse)[0]
    axis, order = plain(axis), slice(None, None, -1 if reverse else 1)
    blocks, step = [_axis_first(x, axis)[order] for x in input], 1
    if ufunc := _ufunc(combine_fn, blocks):
        blocks, step = [ufunc.accumulate(blocks[0], 0, blocks[0].dtype)], len(blocks[0])
    while step < len(blocks[0]):
        tails = _combined(combine_fn, input, [x[:-step] for x in blocks], [x[step:] for x in blocks])
        blocks = [np.concatenate([x[:step], tail]) for x, tail in zip(blocks, tails, strict=True)]
        step *= 2
    return tuple(_tensor(np.moveaxis(x[order], 0, axis), like) for x, like in zip(blocks, input, strict=True))


def map_elementwise(scalar_fn: Any, *args: Any, pack: Any = 1, **_: Any) -> Any:
    blocks = np.broadcast_arrays(*(x.handle.data for x in args))
    lanes = [x.reshape(-1, plain(pack))[:, k] for x in blocks for k in range(pack)]
    results = _mapped(scalar_fn, [x for x in args for _ in range(pack)], lanes)
    packs = [results[k : k + plain(pack)] for k in range(0, len(results), pack)]
    whole = [
        _tensor(np.stack([x for x, _ in each], -1).reshape(blocks[0].shape), each[0][1]) for each in packs
    ]
    return tuple(whole) if whole[1:] else whole[0]


def _axis_first(tensor: Any, axis: int) -> Array:
    if not -len(tensor.shape) <= axis < len(tensor.shape):
        raise NotImplementedError(
            f"Triton cannot reduce a block of {len(tensor.shape)} dims along axis {axis}"
        )
    return np.moveaxis(tensor.handle.data, axis, 0)


def _ufunc(combine_fn: Any, blocks: Blocks) -> Any:
    is_wide = blocks[0].itemsize >= 4
    return next((x for theirs, x in _UFUNCS.items() if is_wide and theirs is combine_fn), None)


def _combined(combine_fn: Any, like: Any, left: Blocks, right: Blocks) -> Blocks:
    return [data for data, _ in _mapped(combine_fn, [*like, *like], left + right)]


def _mapped(function: Callable[..., Any], like: list[Any], blocks: Blocks) -> list[tuple[Array, Any]]:
    """A function of scalars, on every lane. Each result comes with a tensor of its dtype."""
    shape, size = blocks[0].shape, blocks[0].size
    padded = [np.resize(x, 1 << (size - 1).bit_length()) for x in blocks]

    def results(lanes: Any) -> list[Any]:
        found = function(*(_tensor(x[lanes], y) for x, y in zip(padded, like, strict=True)))
        return [tl.core.to_tensor(x) for x in (found if isinstance(found, tuple) else [found])]

    try:
        return [(np.resize(x.handle.data, shape), x) for x in results(slice(None))]
    except Divergent:  # it branches on its values
        columns = zip(*map(results, range(size)), strict=True)
        return [(np.concatenate([x.handle.data for x in each]).reshape(shape), each[0]) for each in columns]


def _tensor(data: Any, like: Any) -> Any:
    kind = tl.block_type(like.dtype, list(data.shape)) if data.shape else like.dtype
    return tl.tensor(
        TensorHandle(np.atleast_1d(data).astype(numpy_dtype(kind), copy=False), like.dtype), kind
    )
