"""A small transformer in which a test can plant one fault. A marked line ends in `# at: NAME`."""

from pathlib import Path

import torch
from torch import nn
from torch.nn import functional


def line_of(mark):
    lines = Path(__file__).read_text().splitlines()
    return next(k for k, line in enumerate(lines, 1) if line.endswith(f"# at: {mark}"))


class Norm(nn.Module):
    def __init__(self, fault):
        super().__init__()
        self.fault = fault

    def forward(self, x):
        if self.fault == "variance":
            x = x + 12
            mean = x.mean(-1, keepdim=True)
            variance = (x * x).mean(-1, keepdim=True) - mean**2  # at: variance
            return (x - mean) / torch.sqrt(variance.clamp(min=0) + 1e-2)
        if self.fault == "by hand":
            x = x - x.mean(-1, keepdim=True)
            return x * torch.rsqrt(x.pow(2).mean(-1, keepdim=True) + 1e-5)
        return functional.layer_norm(x, (32,), eps=1e-6 if self.fault == "eps" else 1e-5)  # at: eps


class Block(nn.Module):
    def __init__(self, fault):
        super().__init__()
        self.fault, self.norm = fault, Norm(fault)
        self.qkv, self.up, self.down = nn.Linear(32, 96), nn.Linear(32, 64), nn.Linear(64, 32)

    def forward(self, x, mask, step):
        q, k, v = self.qkv(self.norm(x)).chunk(3, -1)
        if self.fault == "row" and step == 2:
            mask = mask.clone()
            mask[3] = True
        scores = (q @ k.mT / 6).masked_fill(mask, float("-inf"))  # at: mask
        x = x + scores.softmax(-1) @ v  # at: row
        h = self.up(x)
        gate = 1 / (1 + torch.exp(h.detach() * 500))  # at: harmless
        if self.fault == "overflow" and step == 2:
            h = h * 1e5  # at: overflow
        if self.fault == "scale":
            h = h * 1.01  # at: scale
        if self.fault == "sqrt":
            h = h + torch.sqrt(h * h * (h > 0)).mean()  # at: sqrt
        return x + self.down(functional.relu(h)) + 0 * gate.mean()


class Model(nn.Module):
    def __init__(self, fault):
        super().__init__()
        self.blocks = nn.ModuleList([Block(None), Block(fault)])
        self.head = nn.Linear(32, 10)

    def forward(self, x, step):
        for block in self.blocks:
            x = block(x, torch.ones(8, 8, dtype=torch.bool).triu(1), step)
        return self.head(x)


def train(fault=None, dtype=torch.float32, *, seed=0, steps=2, autocast=False, **options):
    torch.manual_seed(seed)
    model = Model(fault).to(dtype)
    optimiser = torch.optim.AdamW(model.parameters(), eps=1e-4, **options)
    for step in range(1, steps + 1):
        x, labels = torch.randn(4, 8, 32).to(dtype), torch.randint(10, (32,))
        with torch.autocast("cpu", enabled=autocast):
            loss = functional.cross_entropy(model(x, step).flatten(0, 1), labels)
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()
    return model
