"""The policy for someone else's kernel, which may take any sound route to its result.

It needs no op: a function that gives the results in float64 is enough, so it also suits fused kernels.
"""

from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property

from opscope.engine.core import dtypes
from opscope.engine.core.dtypes import DType, from_numpy_dtype
from opscope.engine.core.errors import OpError
from opscope.engine.core.lazy import np
from opscope.engine.core.meta import TensorMeta
from opscope.engine.dispatch.op import Op
from opscope.engine.dispatch.traits import Role, Trait
from opscope.workbench.accuracy.evaluation import Evaluation
from opscope.workbench.accuracy.floats import (
    Array,
    epsilon,
    magnitude,
    mismatches,
    rounded,
    smallest_normal,
    ulp,
    widened,
)
from opscope.workbench.accuracy.model import INPUT_ULP, allowed_error, reduction_length, sensitivity
from opscope.workbench.accuracy.policies import Tolerance
from opscope.workbench.accuracy.ties import lead_to_equals

# Wider than the engine's own bounds. That of float64 still tells it from float32.
_RELATIVE = {dtypes.float16: 2e-3, dtypes.bfloat16: 1.6e-2, dtypes.float32: 1e-5, dtypes.float64: 1e-9}
_TERM_ULP = 8  # what terms that cancel may leave behind


@dataclass(eq=False)
class AnyKernel:
    """What one call should give, and how far an honest kernel may be from it."""

    inputs: Mapping[str, Array]  # in their own dtypes
    metas: tuple[TensorMeta, ...]  # of the results
    exact: Callable[[dict[str, Array]], tuple[Array, ...]]  # unrounded, with other values for some inputs
    op: Op | None = None  # one that the kernel is like
    evaluation: Evaluation | None = None  # if `exact` is that op's own reference
    has_out: bool = False  # so the result's dtype does not tell what integers were promoted to
    plain: tuple[Array, ...] = ()  # what the function behind `exact` gives in the inputs' own dtypes
    tolerance: Tolerance = field(default_factory=Tolerance)  # the user's, in place of the derived bound
    allows_tf32: bool = False

    @cached_property
    def expected(self) -> tuple[Array, ...]:
        if self.evaluation:
            return self.evaluation.expected()
        return tuple(rounded(x, meta.dtype) for x, meta in zip(self._centre, self.metas, strict=True))

    @property
    def length(self) -> int:
        """How many terms go into one element."""
        if self.evaluation and len(self.metas) == 1:
            return reduction_length(self.evaluation)
        largest = max((x.size for x in self.inputs.values()), default=1)
        return 1 if self._has(Trait.VIEWS) else max(1, largest // max(1, min(x.numel for x in self.metas)))

    def precision(self, position: int) -> DType:
        """The coarser of the result's dtype and the finest input's."""
        dtype = self.metas[position].dtype
        choose = min if self.op else max  # a fused function may round any input's steps in that input's dtype
        finest = choose(self._floats.values(), key=epsilon, default=dtypes.float32 if self.has_out else dtype)
        precision = max(dtype, finest, key=epsilon).real
        return (
            dtypes.float16 if self.allows_tf32 and precision is dtypes.float32 else precision
        )  # as many bits

    def allowed(self, position: int) -> Array:
        """The error that each element of a result may have."""
        if self.tolerance.is_set:
            return self.tolerance.allowed(self.expected[position], self.metas[position].dtype)
        return self._rounding(position, None) + self._slack(position, None)

    def mixes(self, name: str, position: int) -> bool:
        """Whether an element of that input reaches several of a result's, or several reach one."""
        centre, nudged = self._centre[position], widened(self.inputs[name])
        nudged.flat[:1] = 2 * nudged.flat[:1] + 1
        moved = mismatches(self._function_of(name, position)(nudged), centre)
        return bool(nudged.size > centre.size or moved.sum() > 1)

    def wrong(self, position: int, actual: Array, precision: DType | None = None) -> Array:
        """A mask of the wrong elements of a result, for a kernel that computes in `precision`."""
        expected, dtype = self.expected[position], self.metas[position].dtype
        with np.errstate(all="ignore"):
            if dtype.is_inexact or actual.dtype.kind in "iu":
                actual = rounded(actual, dtype)
            if (actual == expected).all() or self._breaks_ties_otherwise(position, actual):
                return np.zeros(expected.shape, bool)
            if self.tolerance.is_set and not precision:
                return mismatches(actual, expected, self.allowed(position)) & ~self._open(
                    position, widened(actual)
                )
            allowed = self._rounding(position, precision)
            wrong = mismatches(actual, expected, allowed)
            if wrong.any():
                slack = self._slack(position, precision)
                wrong &= mismatches(actual, expected, allowed + slack) if dtype.is_inexact else slack == 0
                wrong &= ~self._open(position, widened(actual))
        return wrong

    def _breaks_ties_otherwise(self, position: int, actual: Array) -> bool:
        arguments = self.evaluation.arguments if self.evaluation else {}
        is_free = self._has(Trait.ANY_OF_TIES) and "dim" in arguments and not arguments.get("stable")
        holds_positions = is_free and position == len(self.metas) - 1
        return holds_positions and lead_to_equals(
            arguments["input"], arguments["dim"], actual, self.expected[position]
        )

    def _has(self, *traits: Trait) -> bool:
        return self.op is not None and self.op.has(*traits)

    @cached_property
    def _centre(self) -> tuple[Array, ...]:
        return self.exact({})

    @cached_property
    def _floats(self) -> dict[str, DType]:
        named = {name: from_numpy_dtype(x.dtype) for name, x in self.inputs.items()}
        return {name: dtype for name, dtype in named.items() if dtype.is_inexact}

    @property
    def _is_exact(self) -> bool:
        if not self.evaluation:
            return False
        op, arguments = self.evaluation.op, self.evaluation.arguments
        # The engine is exact in these only with care: the plain formulas round.
        scales = any(np.any(arguments[name]) for name in op.arguments_with(Role.DIVISOR, Role.SCALE))
        is_complex_step = op.pointwise and any(x.is_complex for x in self._floats.values())
        return not (op.tolerance_ulp or scales or is_complex_step)

    def _rounding(self, position: int, precision: DType | None) -> Array:
        if not self.metas[position].dtype.is_inexact or (self._is_exact and not precision):
            return 0
        precision = precision or self.precision(position)
        terms = magnitude(self.expected[position])
        if not self._has(Trait.ELEMENTWISE):
            terms = terms + self._neighbours(position)
        underflow = 2 * ulp(0, precision) + smallest_normal(precision.opmath)
        return self._relative(precision) * terms + underflow

    def _neighbours(self, position: int) -> Array:
        """A result that is small among its neighbours may be what is left of terms of their size."""
        size = magnitude(self.expected[position])
        return np.maximum(0, (np.median(size) if size.size else 0) - size) + min(1, size.max(initial=0))

    def _relative(self, precision: DType) -> float:
        drift = self.length * epsilon(precision.opmath) / 8  # of a plain running sum
        return _RELATIVE[precision] + drift

    def _cancelling(self, position: int, precision: DType) -> Array:
        """What is lost if results are small because their terms cancel, as in 1 + erf(x) for negative x.

        The terms are taken to be as large as the results get for inputs of other signs, or of up to 1.
        """
        sizes = {name: magnitude(self.inputs[name]) for name, x in self._floats.items() if not x.is_complex}
        reach, unit, relative = 0.0, self._unit(position), self._relative(precision)
        for move in (np.positive, np.negative, lambda x: np.minimum(x, 1)):
            with suppress(OpError):  # the reference may refuse such values
                result = self.exact({name: move(x) for name, x in sizes.items()})[position]
                reach = max(reach, magnitude(result).max(initial=0))
        if sizes and np.cbrt(reach / unit) > max(x.max(initial=1) for x in sizes.values()):
            return 0  # it outgrows a cubic, as exp does, and such a tail is no difference of terms
        step = epsilon(precision) * reach
        lost = np.clip(relative * min(unit, reach), step / 2, _TERM_ULP * step)
        beyond = max(0, lost - relative * min(1, magnitude(self.expected[position]).max(initial=0)))
        is_apart = self._has(Trait.ELEMENTWISE) and not self._is_exact
        return beyond + (relative * self._neighbours(position) if is_apart else 0)

    def _lost_by_the_reference(self, position: int, precision: DType) -> float:
        """Where the reference's own formula cancels, a kernel need be no better."""
        centre, relative = self._centre[position], self._relative(precision)
        errors = magnitude(widened(self.plain[position]) - centre)
        lost = errors[errors > relative * magnitude(centre)].max(initial=0)
        return lost and min(4 * lost, relative * self._unit(position))

    def _unit(self, position: int) -> float:
        """1, or more for a fused function that has large results for inputs of up to 1."""
        if not self.op and self.metas[position].numel:
            real = (name for name, dtype in self._floats.items() if not dtype.is_complex)
            with suppress(OpError):
                results = self.exact({name: np.clip(widened(self.inputs[name]), -1, 1) for name in real})
                return max(1, np.median(magnitude(results[position])))
        return 1

    def _slack(self, position: int, precision: DType | None) -> Array:
        """How much the result can move when a step on the way rounds."""
        slack = np.zeros(self.metas[position].shape)
        if self._is_exact and len(set(self._floats.values())) < 2 and not precision:
            return slack
        if self.evaluation:
            slack = slack + allowed_error(self.evaluation, strict=False)[position]
        if self.metas[position].dtype.is_inexact:
            working = precision or self.precision(position)
            if not self._has(Trait.REDUCES):
                slack = slack + self._cancelling(position, working)
            if self.plain:
                slack = slack + self._lost_by_the_reference(position, working)
        for name, dtype in self._floats.items():
            step, function = INPUT_ULP * epsilon(precision or dtype), self._function_of(name, position)
            slack = slack + sensitivity(function, widened(self.inputs[name]), self._centre[position], step)
        return slack

    def _function_of(self, name: str, position: int) -> Callable[[Array], Array]:
        return lambda moved: widened(self.exact({name: moved})[position])

    def _open(self, position: int, actual: Array) -> Array:
        """The elements on which sound kernels differ."""
        expected, dtype = widened(self.expected[position]), self.metas[position].dtype
        inputs = [widened(x) for x in self.inputs.values()]
        if not dtype.is_inexact:
            return self._overflowing(position) if dtype.is_integer else np.False_
        exact = np.abs(widened(self._centre[position]))
        at_the_brink = (dtype.bounds[1] / 4 < exact) & (exact < dtype.bounds[1] * 1.01) & np.isinf(actual)
        if not any(np.isinf(x).any() for x in inputs) or any(np.isnan(x).any() for x in inputs):
            return at_the_brink
        # Whether infinities meet, as in inf - inf or 0 * inf, depends on the order of the steps.
        is_stepwise = self.op is not None and self.op.rounds_midway
        if self.op and self.op.tolerance_ulp and self._has(Trait.REDUCES, Trait.CONTRACTS):
            is_stepwise = self._has(Trait.REDUCES) and max(len(self.metas), len(inputs)) > 1  # layer_norm
        return at_the_brink | np.isnan(expected) | (is_stepwise & np.isinf(expected) & np.isnan(actual))

    def _overflowing(self, position: int) -> Array:
        """Integers that wrap, or that float64 could not hold."""
        try:
            real = self.exact({k: x.astype(float) for k, x in self.inputs.items() if x.dtype.kind in "iu"})
        except (TypeError, OpError):  # an op on bits
            return np.False_
        low, high = self.metas[position].dtype.bounds
        return ~((max(low, -(2**53)) <= real[position]) & (real[position] <= min(high, 2**53)))
