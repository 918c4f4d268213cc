"""Checks that start from a call of the user's own: the example."""
