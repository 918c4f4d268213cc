"""The policies for calls that were seen in a script, of ops that may have no record."""

from math import sqrt

from opscope.engine.core.dtypes import DType
from opscope.workbench.accuracy.floats import epsilon

CALL_ULP = 4  # what one of PyTorch's calls may lose, before its length and its conditioning count
_JUMP = 16  # sound calls of real models multiply a relative difference by less
_JUMP_WITH_A_CAUSE = 4
_SKETCH_ULP = 8  # the rounding of a summary itself, which is made in opmath
_RESIDUE_ULP = 256
_LEAST_CHANCE = 1e-4


def margin(precision: DType) -> float:
    """Over the model's bound. In float32, libraries use short polynomials and plain running sums."""
    return 8 if precision.opmath is precision else 2


def surely_rounding(precision: DType, length: float) -> float:
    """An error, relative to an element and its neighbours, that needs no closer look by `OneCall`."""
    return CALL_ULP * epsilon(precision) + margin(precision.opmath) * (CALL_ULP + sqrt(length)) * epsilon(
        precision.opmath
    )


def moved_coordinates(precision: DType, size: int) -> float:
    """What interpolation loses, relative to its largest input, by rounding places along such a dim."""
    return CALL_ULP * size * epsilon(precision.opmath)


def typical_rounding(precision: DType) -> float:
    """What one rounding of each element does to a tensor, relative to its norm."""
    return epsilon(precision) / 4


def explained_by_inputs(inherited: float, precision: DType) -> float:
    """How far two runs' results may differ, by their norms, if the inputs differ by `inherited`.

    The call's conditioning is unknown, so it must both jump and cost half the digits.
    """
    return max(_JUMP * (inherited + typical_rounding(precision)), sqrt(epsilon(precision)))


def explained_by_order(precision: DType, length: int) -> float:
    """The same, if the inputs are equal: only the order of the steps can differ."""
    return _JUMP * typical_rounding(precision) + (_SKETCH_ULP + sqrt(length)) * epsilon(precision.opmath)


def explained_despite_cause(inherited: float, precision: DType) -> float:
    """The same, if the runs differ in an argument, so that there is no benefit of the doubt."""
    noise = _JUMP_WITH_A_CAUSE * (inherited + typical_rounding(precision))
    return noise + _SKETCH_ULP * epsilon(precision.opmath)


def explained_by_flips(inherited: float, size: int) -> float:
    """The same, for a step function. A few elements may lie at the step, however near the inputs are."""
    may_flip_one = inherited * size > _LEAST_CHANCE
    return _JUMP_WITH_A_CAUSE * (sqrt(inherited) + may_flip_one / sqrt(size))


def explained_by_terms(inherited: float, precision: DType) -> float:
    """How far a reduction's results may differ, relative to the norm of its input."""
    return _JUMP * (inherited + typical_rounding(precision))


def is_residue(size: float, size_of_terms: float, precision: DType) -> bool:
    """Whether a result is only what rounding left of terms that should have cancelled."""
    return size < _RESIDUE_ULP * epsilon(precision.opmath) * size_of_terms
