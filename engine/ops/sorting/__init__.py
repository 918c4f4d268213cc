"""Ops that put values in order, or that search or count them."""

from opscope.engine.ops.sorting import counting, order, quantiles, ranks, sampling, searching, unique  # noqa: F401
