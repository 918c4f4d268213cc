"""Ops that give another layout of the same storage."""

from opscope.engine.ops.views import axes, indexing, named, shapes, windows

__all__ = ["axes", "indexing", "named", "shapes", "windows"]
