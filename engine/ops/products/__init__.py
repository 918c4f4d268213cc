"""Matrix products."""

from opscope.engine.ops.products import accumulating, einsum, outer, plain

__all__ = ["accumulating", "einsum", "outer", "plain"]
