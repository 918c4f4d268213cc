"""Telling a formula that cancels from one that is wrong, by asking the kernel itself.

Move the inputs by a rounding or two, and a wrong result stays as wrong. Rounding errors come out anew.
"""

from collections.abc import Callable, Collection

import numpy as np

from opscope.workbench.accuracy.floats import Array, widened
from opscope.workbench.accuracy.fused_kernel import jitter
from opscope.workbench.diagnose.errors import InvalidCall
from opscope.workbench.diagnose.loaded import LoadedCall
from opscope.workbench.diagnose.memory import differing
from opscope.workbench.diagnose.trials import Trial

_TRIES = 4


def is_noise(trial: Trial, discrete: Collection[str], run: Callable[[LoadedCall], Trial]) -> bool:
    if trial.kinds != {"values"} or trial.expectation.tolerance.is_set:
        return False
    errors = _errors(trial, trial.wrong)
    if not all(np.isfinite(x).all() for x in errors.values()):
        return False
    smooth = {k: x for k, x in trial.call.tensors.items() if x.dtype.is_inexact and k not in discrete}
    unsettled = set(errors)
    try:
        for seed in range(_TRIES):
            moved = {
                name: x.holding(widened(x.values) + jitter(x.values, x.dtype, seed * len(smooth) + k))
                for k, (name, x) in enumerate(smooth.items())
            }
            if not (other := run(trial.call.changing(moved))).results:
                return False
            for name, again in _errors(other, trial.wrong).items():
                if np.abs(again - errors[name]).max() >= np.abs(errors[name]).max() / 4:
                    unsettled.discard(name)
            if not unsettled:  # unless it is garbage, which differs even for the same inputs
                repeated = run(trial.call).results
                return bool(repeated) and not any(
                    differing(trial.results[k], repeated[k]).any() for k in errors
                )
    except InvalidCall:
        pass
    return False


def _errors(trial: Trial, where: dict[str, Array]) -> dict[str, Array]:
    pairs = zip(trial.results.items(), trial.expectation.expected, strict=True)
    return {k: np.asarray(widened(x) * 1.0 - widened(y))[where[k]] for (k, x), y in pairs if k in where}
