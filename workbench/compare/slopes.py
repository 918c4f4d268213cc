"""A registered op's gradient against the slope of its reference, by central differences.

A backward pass on the reference back end uses the op's own derivatives, so it cannot find fault with them.
"""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from opscope import engine
from opscope.engine.core.dtypes import from_numpy_dtype
from opscope.engine.core.errors import OpError
from opscope.engine.core.lazy import np
from opscope.engine.core.tensor import Tensor
from opscope.workbench.accuracy.floats import Array, epsilon, magnitude, mismatches, rounded, widened, widest
from opscope.workbench.compare.conversions import contents_of
from opscope.workbench.compare.lockstep import operands_of, run_call, with_tensors
from opscope.workbench.compare.registered import Reference, leaves
from opscope.workbench.language import Call

_MOST_PARTS = 64  # a larger operand is moved a part at a time, along a random direction
_MOST_ELEMENTS = 2**21  # to go through for one step size, which limits the parts of a large operand
_STEPS = ((1e-6, 0), (1e-6, 1), (1e-3, 1))  # fractions of an element's size, and the least size to assume
_SHARP = 1e-3  # an uncertainty, as a fraction of the slope, beyond which the next step size is tried
_BLURRED = 0.25  # and beyond which the slope tells nothing

# From one operand's values: the terms of the weighted sum, and the epsilon that they were computed with.
Terms = Callable[[Array], tuple[Array, float]]


class Slopes(NamedTuple):
    """Of a weighted sum of the results, for each part of one operand."""

    operand: int
    ours: Array
    theirs: Array
    allowed: Array

    @property
    def problem(self) -> str | None:
        known = np.isfinite(self.theirs) & np.isfinite(self.allowed)
        wrong = np.flatnonzero(known & mismatches(self.ours, self.theirs, self.allowed))
        if not wrong.size:
            return None
        where = f"in {wrong.size} of {self.ours.size} directions"
        first = f"{self.ours[wrong[0]]:.6g} here, {self.theirs[wrong[0]]:.6g} by central differences"
        return f"is not the slope of its reference {where}; the first gives {first}"

    @property
    def is_telling(self) -> bool:
        size = np.maximum(magnitude(self.ours), magnitude(self.theirs))
        is_flat = (self.ours == 0) & (self.theirs == 0)
        return bool(((self.allowed < _BLURRED * size) | is_flat).any())


class _Estimate(NamedTuple):
    blur: float  # the error as a fraction of the slope
    ours: float
    theirs: float
    error: float


def slopes_of(call: Call, wanted: list[int]) -> Iterator[Slopes]:
    """For the operands at the positions `wanted`. Raises OpError if the op or its reference refuses."""
    reference, random = Reference(call), np.random.default_rng(0)
    try:
        result, weights, gradients = _gradients(call, wanted, wide=True)
    except OpError:  # a kernel for one dtype only
        result, weights, gradients = _gradients(call, wanted, wide=False)
    inputs = [widened(values) for values in reference.inputs]

    def weighted(operand: int) -> Terms:
        def terms(values: Array) -> tuple[Array, float]:
            results = reference.results(result, [*inputs[:operand], values, *inputs[operand + 1 :]])
            arrays = {k: np.asarray(results[k]) for k in weights}
            formats = [from_numpy_dtype(x.dtype) for x in arrays.values() if x.dtype.kind in "fc"]
            products = [(np.conj(weights[k]) * x).real.ravel() for k, x in arrays.items()]
            return np.concatenate([[], *products]), max(map(epsilon, formats), default=0)

        return terms

    for operand, gradient in zip(wanted, gradients, strict=True):
        if (values := inputs[operand]).size:
            yield Slopes(operand, *_along_parts(weighted(operand), values, gradient, random))


def _gradients(call: Call, wanted: list[int], *, wide: bool) -> tuple[Any, dict[int, Array], list[Array]]:
    """The op's result, random weights for its inexact tensors, and the gradients of their weighted sum."""
    operands, random = operands_of(call), np.random.default_rng(1)
    fresh = [x.to(widest(x.dtype) if wide else x.dtype, copy=True) for x in operands]
    sources = [fresh[k].requires_grad_() for k in wanted]
    weights, total = {}, None
    with engine.enable_grad():
        given = {id(old): new.clone() for old, new in zip(operands, fresh, strict=True)}  # it may write them
        result = run_call(with_tensors(call, lambda tensor: given[id(tensor)]))
        for k, part in enumerate(leaves(result)):
            if isinstance(part, Tensor) and part.dtype.is_inexact:
                weights[k] = rounded(_directions(random, part.shape, part.dtype.is_complex), part.dtype)
                term = (part.rename(None) * engine.tensor(np.conj(weights[k]))).real.sum()
                total = term if total is None else total + term
        if total is not None and total.requires_grad:
            total.backward()
    gradients = [contents_of(engine.zeros_like(x) if x.grad is None else x.grad).values for x in sources]
    return result, {k: widened(x) for k, x in weights.items()}, gradients


def _directions(random: Any, shape: tuple[int, ...], is_complex: bool) -> Array:
    """Of sizes near 1, so that no element is drowned by the others."""
    turns = np.exp(2j * np.pi * random.random(shape)) if is_complex else random.choice((-1, 1), shape)
    return np.asarray(random.uniform(0.5, 1.5, shape) * turns)


def _along_parts(terms: Terms, values: Array, gradient: Array, random: Any) -> Array:
    """Three rows, with a column for each part: our slope, the reference's, and the error to allow."""
    count = min(values.size, _MOST_PARTS, max(2, _MOST_ELEMENTS // values.size))
    parts = (np.arange(values.size) * count // values.size).reshape(values.shape)
    direction, size = _directions(random, values.shape, values.dtype.kind == "c"), magnitude(values)
    size = np.where(size > 0, size, np.median(size) or 1)
    relative = max(1e-6, 16 * epsilon(from_numpy_dtype(gradient.dtype)))
    centre, precision = terms(values)

    def estimate(move: Array) -> _Estimate:
        changes = [terms(values + move)[0] - centre, centre - terms(values - move)[0]]
        up, down = (change[np.isfinite(centre)].sum() for change in changes)
        noise = magnitude(centre[changes[0] != 0]).sum() + magnitude(centre).max(initial=0)
        products = (np.conj(widened(gradient)) * move).real[(move != 0) & np.isfinite(values)]
        # The two sides differ by the curvature, or by the whole jump at a kink.
        ours, theirs, kink = products.sum(), (up + down) / 2, abs(up - down)
        if not np.isfinite(ours) and kink > abs(theirs):
            theirs = np.nan  # a cusp has no slope to miss
        error = kink + 4 * precision * noise + relative * magnitude(products).sum()
        blur = np.nan_to_num(error / max(abs(theirs), magnitude(products).sum()), nan=np.inf)
        return _Estimate(blur, *np.array([ours, theirs, error]) / np.abs(move).max())

    def sharpest(chosen: Array) -> _Estimate:
        tried: list[_Estimate] = []
        for fraction, least in _STEPS:
            tried.append(
                last := estimate(np.where(chosen, direction * fraction * np.maximum(size, least), 0))
            )
            if last.blur < _SHARP or (least and last.ours == last.theirs == 0):  # a plateau
                return last
        return min(tried, key=lambda one: one.blur)

    with np.errstate(all="ignore"):
        return np.array([sharpest(parts == part)[1:] for part in range(count)]).T
