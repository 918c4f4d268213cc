"""A small attention model. Its softmax is taken of a transposed tensor, which PyTorch copies first."""

import torch
from torch import nn


class Attention(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.project = nn.Linear(width, 3 * width)

    def forward(self, x):
        query, key, value = self.project(x).chunk(3, -1)
        scores = key @ query.mT
        weights = scores.mT.softmax(-1)
        return weights @ value


model = nn.ModuleDict({"embed": nn.Embedding(100, 16), "attention": Attention(16)})
tokens = torch.randint(100, (2, 1024))
with torch.no_grad():
    for _ in range(20):
        last = model.attention(model.embed(tokens))[:, [0, -1]]
