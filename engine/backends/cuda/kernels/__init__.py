"""CUDA's schedules in the loop form, one module for each family of kernels. They import nothing heavy.

The names that the source may use are defined twice: in `intrinsics` for the GPU, and in
`simulator.builtins` for the simulator.
"""
