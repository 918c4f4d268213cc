"""The `rounding` that `--update` writes beside values. It is measured once, on the program that gave them."""

from typing import Any

from opscope.engine.core.arrays import read_array
from opscope.engine.core.lazy import np
from opscope.workbench.accuracy.floats import Array, magnitude
from opscope.workbench.accuracy.policies import beyond_rtol, dtype_default, one_for_all, rounded_up
from opscope.workbench.compare.rounding import Disturbing, rounding_bounds
from opscope.workbench.language import Call, Run


def pinned_rounding(run: Run, position: int) -> Any:
    """A number, or one for each element, no wider than the default `atol`. None if that will do."""
    tensor = run.tensors[position]
    values, default = read_array(tensor), dtype_default(tensor.dtype).atol or 0
    if (1e4 * default <= magnitude(values)).all():  # it leaves four digits checked
        return None

    def observe(disturbing: Disturbing) -> dict[int, Array]:
        with disturbing():
            return {k: read_array(x) for k, x in enumerate(run.again(Call.run).tensors) if k == position}

    moves = rounding_bounds({position: values}, observe)[position]
    bounds = np.minimum(beyond_rtol(moves, values, tensor.dtype), default)
    single = one_for_all(bounds, values)
    return [rounded_up(bound) for bound in bounds.flat] if single is None else single
