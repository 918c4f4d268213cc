"""Matrix products."""

from opscope.engine.ops.products import accumulating, einsum, grouped, outer, plain

__all__ = ["accumulating", "einsum", "grouped", "outer", "plain"]
