"""A write that overlaps its input in a way that PyTorch does not notice."""

import torch

x = torch.randn(3, 5)
x[:, 1:].add_(x[:, :-1])
spectrum = torch.fft.rfft(x)
