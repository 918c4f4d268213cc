"""Generators of numba CUDA source, one module for each family of kernels. They import nothing heavy.

The names that the source may use are defined twice: in `intrinsics` for the GPU, and in
`simulator.builtins` for the simulator. A complex value is a pair, and a half value is its 16 bits.
"""
