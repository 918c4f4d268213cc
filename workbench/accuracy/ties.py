"""Results that hold positions, and may differ only in which of several equal elements they lead to."""

from opscope.engine.core.lazy import np
from opscope.workbench.accuracy.floats import Array, mismatches


def lead_to_equals(source: Array, dim: int, ours: Array, theirs: Array) -> bool:
    """Whether two arrays of positions along `dim` pick equal elements of `source`, and neither one twice."""
    if not source.ndim or ours.dtype.kind != "i" or theirs.dtype.kind != "i" or ours.shape != theirs.shape:
        return False
    picks = [x if x.ndim == source.ndim else np.expand_dims(x, dim) for x in (ours, theirs)]
    for places in picks:
        if ((places < 0) | (places >= source.shape[dim])).any() or not np.diff(
            np.sort(places, dim), axis=dim
        ).all():
            return False
    return not mismatches(*(np.take_along_axis(source, x, dim) for x in picks)).any()
