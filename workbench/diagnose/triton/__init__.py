"""Triton kernels on the CPU. `hooks.py` is the child's way in, and `sightings.py` is what comes back."""
