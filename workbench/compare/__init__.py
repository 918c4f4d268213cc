"""Comparing back ends: the reference, correctness diffs and timings."""
