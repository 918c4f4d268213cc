"""What an example's tensor holds, as ways to make more of the same at any shape."""

from collections.abc import Collection, Iterator
from functools import partial
from math import prod

import numpy as np
from numpy.random import Generator

from opscope.engine.core.strides import Shape
from opscope.workbench.accuracy.floats import Array, widened
from opscope.workbench.diagnose.errors import InvalidCall
from opscope.workbench.diagnose.values import Pattern, Values

AS_GIVEN = "the example's values"
OFFSETS, LABELS, DISTINCT = "offsets", "integers", "distinct integers"
MASKS = _TRIANGLE, _PADDING, _MASK = "a triangular mask", "a padding mask", "a mask"
_MOST_CHOICES = 3
_TELLING = 8  # elements, below which a pattern may be chance
_ADDED_TO_MASK = -10_000  # fits float16
_NEAR = 0.02  # wide enough for sums in bfloat16


def as_given(given: Array, salt: int) -> Values:
    finite = widened(given).real[np.isfinite(widened(given))]
    low, high = (float(finite.min()), float(finite.max())) if finite.size else (0.0, 0.0)
    if given.size and (given == given.flat[0]).all() and finite.size and not np.iscomplexobj(given):
        return Values(low, high, salt, is_fine=True)
    return Values(low, high, salt, is_fine=True, pattern=Pattern(AS_GIVEN, partial(_tiled, given)))


def candidates(name: str, given: Array, salt: int, sizes: Collection[int]) -> list[Values]:
    """The freest first. They end with the example's own values, if a kernel may fairly need those.

    `sizes` are those of the example's dims.
    """
    own = as_given(given, salt)
    if not given.size:
        return [own]
    if own.is_constant and ("mask" in name or given.dtype == bool):
        return [*_with_padding(given, own)] or [own]
    if own.is_constant and given.dtype.kind == "f":
        # Ones and zeros hide a kernel that ignores them.
        ranges = [sorted((own.low / 2, own.low * 1.5))] if own.low else [(-1, 1), (0.1, 1)]
        drawn = [own._replace(low=low, high=high) for low, high in ranges]
        return drawn if given.size > 1 else [*drawn, own]
    if own.is_constant:
        return [own]
    found = _integers(given, own, sizes) if given.dtype.kind in "iu" else _floats(given, own)
    return [*found, own]


def _with_padding(given: Array, own: Values) -> Iterator[Values]:
    """A mask that leaves nothing out hides a kernel that ignores it."""
    if given.ndim and given.shape[-1] > 1 and own.low in (0, 1):
        kept = given.flat[0]
        other = _ADDED_TO_MASK if given.dtype.kind == "f" and not kept else 1 - own.low
        pattern = Pattern(_PADDING, partial(_padding, kept, np.asarray(other, given.dtype)))
        yield own._replace(low=min(own.low, other), high=max(own.low, other), pattern=pattern)


def _floats(given: Array, own: Values) -> Iterator[Values]:
    if mask := _mask(given):
        yield own._replace(pattern=mask)
    elif np.isfinite(given).all():
        yield own._replace(pattern=_line_pattern(given) if given.dtype.kind == "f" else None)


def _line_pattern(given: Array) -> Pattern | None:
    if not given.ndim or given.shape[-1] < 2 or given.size < _TELLING:
        return None
    half = given.shape[-1] // 2
    if np.array_equal(given[..., :half], given[..., half:]):
        return Pattern("two equal halves", partial(_doubled, lambda x: np.concatenate([x, x], -1)))
    if np.array_equal(given[..., ::2], given[..., 1::2]):
        return Pattern("equal pairs", partial(_doubled, lambda x: x.repeat(2, -1)))
    if given.min() >= 0 and np.allclose(given.sum(-1), 1, atol=_NEAR):
        return Pattern("probabilities", lambda *how: np.exp(_log_probabilities(*how)))
    if given.max() <= 0 and np.allclose(np.exp(given).sum(-1), 1, atol=_NEAR):
        return Pattern("log-probabilities", _log_probabilities)
    if np.allclose(np.square(given).sum(-1), 1, atol=_NEAR):
        return Pattern("unit vectors", _unit_vectors)
    return None


def _mask(given: Array) -> Pattern | None:
    choices = np.unique(given)
    if not given.ndim or len(choices) > _MOST_CHOICES or (given.size < _TELLING and given.dtype != bool):
        return None
    first = given[(0,) * given.ndim]
    if len(choices) == 2:
        leading = given == first
        other = choices[choices != first][0]
        for diagonal in (0, -1) if given.ndim > 1 and given.shape[-1] == given.shape[-2] else ():
            lower = np.tri(given.shape[-1], k=diagonal, dtype=bool)
            for inside, outside in ((first, other), (other, first)):
                if (given == np.where(lower, inside, outside)).all():
                    return Pattern(_TRIANGLE, partial(_triangle, diagonal, inside, outside))
        if (leading[..., :-1] >= leading[..., 1:]).all():
            return Pattern(_PADDING, partial(_padding, first, other))
    return Pattern(_MASK, partial(_choices, given))


def _integers(given: Array, own: Values, sizes: Collection[int]) -> Iterator[Values]:
    flat, steps = given.ravel(), np.diff(given.astype(np.int64), axis=-1) if given.ndim else np.zeros(0)
    is_sorted = (steps >= 0).all()
    if given.ndim == 1 and is_sorted and flat[0] == 0 and flat[-1] in sizes and flat[-1] >= len(flat):
        yield own._replace(high=own.high - 1, pattern=Pattern(OFFSETS, _offsets))
        return
    if given.ndim == 1 and flat.min() >= 0 and flat.sum() in sizes and flat.max() > 1:
        return  # the sizes of groups
    if (own.low, own.high) == (0, 1) and (mask := _mask(given)):
        yield own._replace(pattern=mask)
        return
    negative = np.unique(flat[flat < 0])
    ignored = int(negative[0]) if len(negative) == 1 and given.itemsize >= 4 and own.high >= 0 else None
    labels = own._replace(low=own.low if ignored is None else 0)
    if is_sorted and flat.size >= _TELLING:
        is_rising = bool((steps > 0).all())
        yield labels._replace(pattern=Pattern("sorted integers", partial(_sorted, is_rising=is_rising)))
        return
    is_distinct = len(np.unique(flat[flat >= 0])) == (flat >= 0).sum()
    if not (is_distinct and flat.size == own.high + 1 and flat.size >= _TELLING // 2):  # a permutation
        yield labels._replace(pattern=Pattern(LABELS, partial(_labels, ignored)))
    if is_distinct:
        yield labels._replace(pattern=Pattern(DISTINCT, partial(_distinct, ignored)))


def _tiled(given: Array, _: Generator, shape: Shape, __: Values) -> Array:
    if len(shape) != given.ndim:
        return np.resize(given, shape)
    return given[np.ix_(*(np.arange(size) % own for size, own in zip(shape, given.shape, strict=True)))]


def _doubled(double: Array, random: Generator, shape: Shape, values: Values) -> Array:
    if not shape or shape[-1] % 2:
        raise InvalidCall("shape", "the last dim must be even")
    return double(random.uniform(values.low, values.high, (*shape[:-1], shape[-1] // 2)).astype(np.float32))


def _log_probabilities(random: Generator, shape: Shape, _: Values) -> Array:
    logits = random.standard_normal(shape)
    return logits - np.log(np.exp(logits).sum(-1, keepdims=True))


def _unit_vectors(random: Generator, shape: Shape, _: Values) -> Array:
    vectors = random.standard_normal(shape)
    return vectors / np.linalg.norm(vectors, axis=-1, keepdims=True)


def _triangle(diagonal: int, inside: Array, outside: Array, _: Generator, shape: Shape, __: Values) -> Array:
    if len(shape) < 2:
        raise InvalidCall("shape", "a triangular mask has two dims")
    return np.where(np.tri(shape[-2], shape[-1], diagonal, bool), inside, outside)


def _padding(first: Array, other: Array, random: Generator, shape: Shape, _: Values) -> Array:
    if not shape:
        return first
    lengths = random.integers(1, shape[-1] + 1, (*shape[:-1], 1))
    return np.where(np.arange(shape[-1]) < lengths, first, other)


def _choices(given: Array, random: Generator, shape: Shape, _: Values) -> Array:
    """No line is all of one value, so none is wholly masked."""
    drawn, choices = np.asarray(random.choice(given.ravel(), shape)), np.unique(given)
    if shape and shape[-1] >= len(choices):
        drawn[..., : len(choices)] = choices
    return drawn


def _offsets(random: Generator, shape: Shape, values: Values) -> Array:
    total = int(values.high) + 1
    if len(shape) != 1 or not 1 < shape[0] <= total + 1:
        raise InvalidCall("shape", "every segment needs an element")
    return np.array([0, *np.sort(random.choice(total - 1, shape[0] - 2, replace=False) + 1), total])


def _labels(ignored: int | None, random: Generator, shape: Shape, values: Values) -> Array:
    """Both ends of the range, and a repeat."""
    drawn = random.integers(int(values.low), int(values.high) + 1, prod(shape))
    drawn[:1], drawn[1:2], drawn[3:4] = values.high, values.low, values.high
    if ignored is not None:
        drawn[2::4] = ignored
    return drawn.reshape(shape)


def _distinct(ignored: int | None, random: Generator, shape: Shape, values: Values) -> Array:
    count, low, high = prod(shape), int(values.low), int(values.high)
    if count > high - low + 1:
        raise InvalidCall("shape", "there are too few integers")
    drawn = np.array([high, *low + random.choice(high - low, count - 1, replace=False)])
    if ignored is not None:
        drawn[2::4] = ignored
    return drawn.reshape(shape)


def _sorted(random: Generator, shape: Shape, values: Values, *, is_rising: bool) -> Array:
    line = (_distinct if is_rising else _labels)(None, random, shape[-1:] or (1,), values)
    return np.resize(np.sort(line), shape)
