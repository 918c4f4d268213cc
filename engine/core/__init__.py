"""Dtypes, devices, storage and tensors. Imports nothing else from the engine."""
