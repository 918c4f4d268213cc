"""Matrix products."""

from opscope.engine.ops.products import accumulating, outer, plain

__all__ = ["accumulating", "outer", "plain"]
