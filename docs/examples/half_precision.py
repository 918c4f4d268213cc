"""A model with two faults that half precision brings out: `python half_precision.py float16`."""

import sys

import torch
from torch import nn


class Norm(nn.Module):
    def forward(self, x):
        mean = x.mean(-1, keepdim=True)
        variance = (x * x).mean(-1, keepdim=True) - mean * mean
        return (x - mean) * torch.rsqrt(variance.clamp(min=0.01))


torch.manual_seed(0)
dtype = getattr(torch, sys.argv[1])
model = nn.Sequential(Norm(), nn.Linear(64, 10)).to(dtype)
optimiser = torch.optim.SGD(model.parameters(), lr=0.01)
for level in (20, 100, 300):  # the data drifts away from zero
    readings = (torch.randn(32, 64) + level).to(dtype)
    loss = nn.functional.cross_entropy(model(readings), torch.randint(10, (32,)))
    optimiser.zero_grad()
    loss.backward()
    optimiser.step()
    print(f"loss {loss:.2f}")
