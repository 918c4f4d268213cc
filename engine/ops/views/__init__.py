"""Ops that give another layout of the same storage."""

from opscope.engine.ops.views import axes, indexing, lazy, named, several, shapes, windows

__all__ = ["axes", "indexing", "lazy", "named", "several", "shapes", "windows"]
