"""Scalar bodies: what an op does to one element, written once for every device.

A body is a Python function over `Value`s. It runs once, symbolically, and leaves an `Expression` of
real-number primitives, from which each back end generates numba source. So a literal takes its
operand's dtype, `if x.dtype.is_integer` costs nothing at run time, and the code has no branches.
"""
