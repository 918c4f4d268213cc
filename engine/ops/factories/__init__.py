"""Ops that make tensors."""

from engine.ops.factories import constants, data, ranges

__all__ = ["constants", "data", "ranges"]
