"""Observing a PyTorch script: its ATen calls, their times and places, and the iterators that they build."""
