"""How two arrays differ: by how much, at which elements, and where in the tensor."""

from collections.abc import Mapping
from itertools import pairwise
from math import prod
from typing import Any, NamedTuple

from opscope.engine.core.dtypes import DType
from opscope.engine.core.lazy import np
from opscope.engine.core.strides import Shape
from opscope.workbench.accuracy.floats import Array, distance, mismatches, ulp, widened
from opscope.workbench.report import Json, json_number

ULP_BOUNDS = (0, 1, 2, 4, 16, 256, 65536)  # a bucket ends at each; two more hold the larger and the infinite
_WORST_KEPT = 5
_MAP_ROWS, _MAP_COLUMNS = 12, 48


class Element(NamedTuple):
    position: tuple[int, ...]
    actual: Any
    expected: Any
    error_ulp: float
    allowed: float
    inputs: dict[str, Any]

    def describe(self, against: str) -> str:
        given = ", ".join(f"{label} = {value:.9g}" for label, value in self.inputs.items())
        values = f"{self.actual:.9g} here, {self.expected:.9g} on {against}"
        return f"at {list(self.position)}: {values}{f', from {given}' if given else ''}"

    def to_json(self) -> Json:
        numbers = {"actual": self.actual, "expected": self.expected, "ulp": self.error_ulp}
        return {
            "index": list(self.position),
            **{key: json_number(number) for key, number in numbers.items()},
            "allowed": json_number(self.allowed),
            "inputs": {label: json_number(value) for label, value in self.inputs.items()},
        }


class ValueDiff(NamedTuple):
    label: str
    shape: Shape
    dtype: DType
    mismatched: int = 0
    max_abs: float = 0.0
    max_rel: float = 0.0
    max_ulp: float = 0.0
    histogram: tuple[int, ...] = ()
    worst: tuple[Element, ...] = ()  # mismatches only
    region: str = ""  # an index that covers every mismatch, such as "[:, 2:5]"
    error_map: tuple[tuple[float, ...], ...] = ()  # the share of each cell that mismatches
    is_all_nan: bool = False  # on both sides

    @property
    def numel(self) -> int:
        return prod(self.shape)

    @property
    def summary(self) -> str:
        where = f", all within {self.region}" if self.region else ""
        verb, noun = "differs" if self.mismatched == 1 else "differ", "element" + "s" * (self.numel > 1)
        return f"{self.mismatched:,} of {self.numel:,} {noun} of {self.label} {verb}{where}"

    def to_json(self) -> Json:
        bounds = [*ULP_BOUNDS, "more", "not finite"]
        return {
            "tensor": self.label,
            "shape": list(self.shape),
            "dtype": self.dtype.name,
            "elements": self.numel,
            "mismatched": self.mismatched,
            "max_abs_error": json_number(self.max_abs),
            "max_rel_error": json_number(self.max_rel),
            "max_ulp_error": json_number(self.max_ulp),
            "ulp_histogram": [
                {"up_to": bound, "count": count} for bound, count in zip(bounds, self.histogram, strict=True)
            ],
            "worst": [element.to_json() for element in self.worst],
            "region": self.region or None,
            "error_map": [list(row) for row in self.error_map],
        }


def identical(label: str, shape: Shape, dtype: DType) -> ValueDiff:
    return ValueDiff(label, shape, dtype, histogram=(prod(shape), *[0] * (len(ULP_BOUNDS) + 1)))


def broadcasts_to(shape: Shape, target: Shape) -> bool:
    sizes = zip(reversed(shape), reversed(target), strict=False)
    return len(shape) <= len(target) and all(own in (1, size) for own, size in sizes)


def compare_values(
    label: str,
    dtype: DType,
    actual: Array,
    expected: Array,
    allowed: Array,
    inputs: Mapping[str, Array] | None = None,
) -> ValueDiff:
    """`allowed` is each element's absolute error. `inputs` broadcast to the arrays' shape."""
    actual, expected = widened(actual), widened(expected)
    wrong = mismatches(actual, expected, allowed)
    with np.errstate(all="ignore"):
        error = distance(actual, expected)
        relative = np.where(np.isfinite(error) & (error > 0), error / np.abs(expected + 0.0), error)
        ulps = error / ulp(expected, dtype) if dtype.is_inexact else error
    buckets = np.searchsorted([*ULP_BOUNDS, np.finfo(np.float64).max], ulps.reshape(-1))
    histogram = tuple(np.bincount(buckets, minlength=len(ULP_BOUNDS) + 2).tolist())
    max_abs, max_rel, max_ulp = (float(np.max(x, initial=0)) for x in (error, relative, ulps))
    found = ValueDiff(label, actual.shape, dtype, int(wrong.sum()), max_abs, max_rel, max_ulp, histogram)
    if not found.mismatched:
        return found._replace(is_all_nan=bool(actual.size and np.isnan(actual).all()))

    def element(flat: int) -> Element:
        index = tuple(map(int, np.unravel_index(flat, actual.shape)))

        def at(array: Array) -> Any:
            return widened(np.broadcast_to(array, actual.shape)[index]).item()

        given = {name: at(array) for name, array in (inputs or {}).items()}
        return Element(index, at(actual), at(expected), at(ulps), float(at(allowed)), given)

    places = np.flatnonzero(wrong)
    worst = places[np.argsort(-error.reshape(-1)[places], kind="stable")[:_WORST_KEPT]]
    return found._replace(worst=tuple(map(element, worst)), region=_region(wrong), error_map=_map(wrong))


def _region(wrong: Array) -> str:
    parts = []
    for dim, size in enumerate(wrong.shape):
        hit = np.flatnonzero(wrong.any(axis=tuple(d for d in range(wrong.ndim) if d != dim)))
        first, stop, step = int(hit[0]), int(hit[-1]) + 1, int(np.gcd.reduce(np.diff(hit), initial=0))
        step = step if len(hit) > 2 else 1
        span = f"{first or ''}:{stop if stop + step <= size else ''}{f':{step}' if step > 1 else ''}"
        parts.append(str(first) if len(hit) == 1 and size > 1 else span)
    return "" if set(parts) <= {":"} else f"[{', '.join(parts)}]"


def _map(wrong: Array) -> tuple[tuple[float, ...], ...]:
    """The last dim runs across, and all the others down."""
    grid = wrong.reshape(-1, wrong.shape[-1] if wrong.ndim else 1)
    rows, columns = (
        list(pairwise(size * k // min(size, most) for k in range(min(size, most) + 1)))
        for size, most in zip(grid.shape, (_MAP_ROWS, _MAP_COLUMNS), strict=True)
    )
    return tuple(tuple(float(grid[a:b, c:d].mean()) for c, d in columns) for a, b in rows)
