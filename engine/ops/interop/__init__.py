"""Tensors to and from Python, NumPy and other libraries."""

from opscope.engine.ops.interop import arrays, dlpack, pickling, printing, scalars

__all__ = ["arrays", "dlpack", "pickling", "printing", "scalars"]
