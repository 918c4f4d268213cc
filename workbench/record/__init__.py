"""Turning a PyTorch script's ATen calls into a scenario.

`child`, `watching` and `journal` run inside the script's process, so they import nothing else of ours.
"""
