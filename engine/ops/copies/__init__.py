"""Ops that move elements without computing on them."""

from opscope.engine.ops.copies import clones, flip, joins, patterns, resizing, writes

__all__ = ["clones", "flip", "joins", "patterns", "resizing", "writes"]
