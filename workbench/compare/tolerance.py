"""For diagnose, until it imports these from `accuracy`."""

from opscope.workbench.accuracy.floats import epsilon, mismatches
from opscope.workbench.accuracy.model import allowed_error, reduction_length

__all__ = ["allowed_error", "epsilon", "mismatches", "reduction_length"]
