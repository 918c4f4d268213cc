"""What a call should give, and how far an honest kernel may be from it."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from opscope.engine.core import dtypes
from opscope.engine.core.dtypes import DType
from opscope.engine.core.meta import TensorMeta
from opscope.engine.dispatch.traits import Role, Trait
from opscope.workbench.compare.reference import Array, Evaluation, rounded, widened
from opscope.workbench.compare.tolerance import allowed_error, epsilon, mismatches, reduction_length
from opscope.workbench.diagnose.description import Description
from opscope.workbench.diagnose.errors import InvalidCall
from opscope.workbench.diagnose.loaded import LoadedCall

# A user's kernel may take any sound route to its result, so these are wider than the engine's own bounds.
# That of float64 still tells it from float32.
_RELATIVE = {dtypes.float16: 2e-3, dtypes.bfloat16: 1.6e-2, dtypes.float32: 1e-5, dtypes.float64: 1e-9}
_INPUT_ULP = 2  # how far the inputs are moved, to see how much an early rounding could matter


@dataclass(eq=False)
class Expectation:
    description: Description
    call: LoadedCall
    metas: tuple[TensorMeta, ...]
    expected: tuple[Array, ...] | None  # None for an op whose values are random or undefined
    exact: Callable[[dict[str, Array]], tuple[Array, ...]]  # unrounded, with other values for some inputs
    evaluation: Evaluation | None = None  # unless the reference is the user's

    @property
    def length(self) -> int:
        """How many terms go into one element."""
        largest = max((x.values.size for x in self.call.inputs.values()), default=1)
        spread = largest // max(1, min(meta.numel for meta in self.metas))
        if self.evaluation and len(self.metas) == 1:
            return reduction_length(self.evaluation)
        return max(1, spread if not self.description.has(Trait.VIEWS) else 1)

    def wrong(self, position: int, actual: Array, precision: DType | None = None) -> Array:
        """A mask of the wrong elements of a result, for a kernel that computes in `precision`."""
        if self.expected is None:
            return np.zeros(np.shape(actual), bool)
        expected, dtype = self.expected[position], self.metas[position].dtype
        with np.errstate(all="ignore"):
            if dtype.is_inexact or actual.dtype.kind in "iu":
                actual = rounded(actual, dtype)
            if (actual == expected).all():
                return np.zeros(expected.shape, bool)
            allowed = self._rounding(position, precision)
            wrong = mismatches(actual, expected, allowed)
            if wrong.any():
                slack = self._slack(position, precision)
                wrong &= mismatches(actual, expected, allowed + slack) if dtype.is_inexact else slack == 0
                wrong &= ~self._open(position, widened(actual))
        return np.asarray(wrong)

    def allowed(self, position: int) -> Array:
        """The error that each element of a result may have."""
        return self._rounding(position, None) + self._slack(position, None)

    @cached_property
    def _floats(self) -> dict[str, DType]:
        return {name: x.dtype for name, x in self.call.inputs.items() if x.dtype.is_inexact}

    @property
    def _is_exact(self) -> bool:
        if not self.evaluation:
            return False
        op = self.evaluation.op
        is_roundabout = self.call.arguments.keys() & op.arguments_with(Role.DIVISOR, Role.SCALE)
        is_complex_step = any(x.is_complex for x in self._floats.values()) and op.pointwise
        return not (op.tolerance_ulp or is_roundabout or is_complex_step)

    def precision(self, position: int) -> DType:
        """The coarser of the result's dtype and the finest input's."""
        dtype = self.metas[position].dtype
        finest = min(self._floats.values(), key=epsilon, default=None)
        if finest is None and self.description.output == "out":
            finest = dtypes.float32  # what integers promote to
        return max(dtype, finest or dtype, key=epsilon).real

    def _rounding(self, position: int, precision: DType | None) -> Array:
        assert self.expected is not None
        if not self.metas[position].dtype.is_inexact or (self._is_exact and not precision):
            return 0
        precision = precision or self.precision(position)
        size = np.nan_to_num(np.abs(widened(self.expected[position])), posinf=0)
        # A small result may be the difference of terms near 1, as in 1 + erf(x); a softmax is just small.
        floor = min(1, size.max(initial=0)) if self.description.has(Trait.REDUCES) else 1
        drift = self.length * epsilon(precision.opmath) / 8  # of a plain running sum
        return (_RELATIVE[precision] + drift) * (size + floor)

    def _slack(self, position: int, precision: DType | None) -> Array:
        """How much the result can move when a step on the way rounds."""
        slack = np.zeros(self.metas[position].shape)
        is_mixed = len(set(self._floats.values())) > 1
        if self._is_exact and not is_mixed and not precision:
            return slack
        if self.evaluation:
            slack = slack + allowed_error(self.evaluation, strict=False)[position]
        centre = widened(self.exact({})[position]) * 1.0
        for name, dtype in self._floats.items():
            values = widened(self.call.tensors[name].values)
            step = _INPUT_ULP * epsilon(precision or dtype)
            moved = (self.exact({name: values + step * way})[position] for way in _ways(values))
            changes = [np.nan_to_num(np.abs(widened(result) - centre), posinf=0) for result in moved]
            slack = slack + np.max(changes, axis=0)
        return slack

    def _open(self, position: int, actual: Array) -> Array:
        """The elements on which sound kernels differ."""
        assert self.expected is not None
        expected, dtype = widened(self.expected[position]), self.metas[position].dtype
        inputs = {name: widened(x.values) for name, x in self.call.inputs.items()}
        if not dtype.is_inexact:
            return self._overflowing(position, inputs) if dtype.is_integer else np.False_
        exact = np.abs(widened(self.exact({})[position]))
        at_the_brink = (dtype.bounds[1] / 4 < exact) & (exact < dtype.bounds[1] * 1.01) & np.isinf(actual)
        if not any(np.isinf(x).any() for x in inputs.values()) or any(
            np.isnan(x).any() for x in inputs.values()
        ):
            return at_the_brink
        # Whether infinities meet, as in inf - inf or 0 * inf, depends on the order of the steps.
        op = self.description.op
        is_compound = (
            self.description.has(Trait.REDUCES) and max(len(self.metas), len(inputs)) > 1
        )  # such as layer_norm
        is_stepwise = is_compound if self.description.accumulates else bool(op and op.rounds_midway)
        return at_the_brink | np.isnan(expected) | (is_stepwise & np.isinf(expected) & np.isnan(actual))

    def _overflowing(self, position: int, inputs: dict[str, Array]) -> Array:
        """Integers that wrap, or that float64 could not hold."""
        try:
            real = self.exact({name: x.astype(float) for name, x in inputs.items() if x.dtype.kind in "iu"})
        except (TypeError, InvalidCall):  # an op on bits
            return np.False_
        low, high = self.metas[position].dtype.bounds
        return ~((max(low, -(2**53)) <= real[position]) & (real[position] <= min(high, 2**53)))


def _ways(values: Array) -> Iterator[Array]:
    finite = np.where(np.isfinite(values), values, 0)
    yield from (finite, -finite, np.abs(finite))
    yield finite * np.random.default_rng(0).choice((-1, 1), values.shape)
