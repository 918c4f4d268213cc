"""Ops that read or write the elements that an index or a mask picks."""

from opscope.engine.ops.indexing import advanced, bags, embeddings, gather, inlays, masks, repeats, slices  # noqa: F401 (they define the ops)
