"""Ops that make tensors."""

from opscope.engine.ops.factories import constants, data, random, ranges

__all__ = ["constants", "data", "random", "ranges"]
