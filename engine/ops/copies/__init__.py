"""Ops that move elements without computing on them."""

from opscope.engine.ops.copies import clones, flip, functional, joins, patterns, resizing, writes

__all__ = ["clones", "flip", "functional", "joins", "patterns", "resizing", "writes"]
