"""The policy for one call of a registered op. Only its reference and its operands enter the bounds."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from math import sqrt

from opscope.engine.core.dtypes import DType, from_numpy_dtype
from opscope.engine.core.errors import OpError
from opscope.engine.core.lazy import np
from opscope.workbench.accuracy.floats import Array, epsilon, magnitude, mismatches, ulp, widened
from opscope.workbench.accuracy.model import INPUT_ULP, sensitivity
from opscope.workbench.accuracy.policies import passes_zeros

_TRIALS = 8  # in random directions; with fewer, the moves of some element would all happen to cancel


@dataclass
class OneCall:
    inputs: dict[int, Array]  # in their own dtypes
    exact: Callable[[dict[int, Array]], Array]  # the unrounded result, with other values for some inputs
    centre: Array  # and with none changed
    dtype: DType
    ulps: float

    def judge(self, actual: Array, expected: Array) -> tuple[Array, bool]:
        """The first bound that `actual` meets, or else the widest; and whether meeting it says anything."""
        allowed = self.ulps * epsilon(self._precision) * magnitude(expected)
        if not mismatches(actual, expected, allowed).any():
            return allowed, True
        with np.errstate(all="ignore"):
            allowed = self._rounding()
            if (beyond := mismatches(actual, expected, allowed)).any():
                allowed = allowed + self._cancelling()
        is_lost = beyond & mismatches(actual, expected, magnitude(expected) / 4)  # no digit of it is right
        return allowed, not (is_lost.any() or passes_zeros(expected, allowed))

    @cached_property
    def _floats(self) -> dict[int, Array]:
        return {k: widened(x) for k, x in self.inputs.items() if from_numpy_dtype(x.dtype).is_inexact}

    @cached_property
    def _precision(self) -> DType:
        """Any step may round to the coarsest dtype of the call."""
        return max([self.dtype, *(from_numpy_dtype(self.inputs[k].dtype) for k in self._floats)], key=epsilon)

    @cached_property
    def _length(self) -> float:
        """How many terms go into one element, as far as the sizes tell."""
        return max([self.centre.size, *(x.size for x in self._floats.values())]) / self.centre.size

    def _rounding(self) -> Array:
        """Steps round each element by itself. Only a running sum errs all one way, and that is in opmath."""
        precision, centre, random = self._precision, widened(self.centre), np.random.default_rng(0)
        allowed = self.ulps * ulp(centre, precision) + sqrt(self._length - 1) * ulp(centre, precision.opmath)
        step, stretch = _long_step(precision)
        moves = np.zeros(centre.shape)
        for _ in range(_TRIALS):
            moved = {k: x * (1 + step * random.choice((-1, 1), x.shape)) for k, x in self._floats.items()}
            moves = np.maximum(moves, magnitude(self._tried(moved) - centre) / stretch)
        step, stretch = _long_step(precision.opmath)
        for k, x in self._floats.items():
            moves += sensitivity(lambda moved, k=k: self._tried({k: moved}), x, centre, step) / stretch  # type: ignore[misc]
        return allowed + moves

    def _cancelling(self) -> Array:
        """A result may be what is left of terms of up to 1, as 1 + erf(x) is. Other signs show their size."""
        real = {k: np.abs(x) for k, x in self._floats.items() if x.dtype.kind == "f"}
        sizes = [magnitude(self._tried({k: sign * x for k, x in real.items()})) for sign in (1, -1)]
        return self.ulps * epsilon(self._precision) * np.minimum(1, np.maximum(*sizes)) / sqrt(self._length)

    def _tried(self, changes: dict[int, Array]) -> Array:
        with suppress(OpError):  # the reference may refuse such values, or keep other elements of them
            if (result := widened(self.exact(changes))).shape == self.centre.shape:
                return result * 1.0
        return widened(self.centre) * 1.0


def _long_step(precision: DType) -> tuple[float, float]:
    """A long step, scaled down, sees the slope but makes little of a jump, as at floor(2.0)."""
    stretch = epsilon(precision) ** (-1 / 3)
    return INPUT_ULP * epsilon(precision) * stretch, stretch
