"""Ops that move elements without computing on them."""

from engine.ops.copies import clones, writes

__all__ = ["clones", "writes"]
