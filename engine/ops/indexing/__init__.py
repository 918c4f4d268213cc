"""Ops that read or write the elements that an index or a mask picks."""

from opscope.engine.ops.indexing import advanced, embedding_layers, gather, inlays, repeats, slices

__all__ = ["advanced", "embedding_layers", "gather", "inlays", "repeats", "slices"]
