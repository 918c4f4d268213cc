"""A text classifier on a small GPT-2 from `transformers`. It has two mistakes, which the tutorial finds."""

import numpy as np
import torch
from torch import nn
from transformers import GPT2Config, GPT2Model


class ScaledGelu(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.scale = torch.tensor(np.linspace(0.5, 1.5, width))

    def forward(self, x):
        return nn.functional.gelu(x * self.scale).to(x.dtype)


class Classifier(nn.Module):
    def __init__(self):
        super().__init__()
        self.gpt = GPT2Model(
            GPT2Config(
                vocab_size=1000, n_embd=64, n_inner=1024, n_layer=2, n_head=4, bos_token_id=0, eos_token_id=0
            )
        )
        for block in self.gpt.h:
            block.mlp.act = ScaledGelu(1024)
        self.attend, self.classify = nn.Linear(64, 1), nn.Linear(64, 2)

    def forward(self, tokens, is_padding):
        states = self.gpt(tokens).last_hidden_state
        scores = self.attend(states).masked_fill(is_padding[..., None], float("-inf"))
        return self.classify((scores.softmax(1) * states).sum(1))


torch.manual_seed(0)
model = Classifier()
optimiser = torch.optim.AdamW(model.parameters())
for shortest in (9, 4, 0):
    tokens, lengths = torch.randint(1000, (16, 64)), torch.linspace(shortest, 64, 16)
    loss = nn.functional.cross_entropy(
        model(tokens, torch.arange(64) >= lengths[:, None]), torch.arange(16) % 2
    )
    optimiser.zero_grad()
    loss.backward()
    optimiser.step()
    print(f"loss {loss:.2f}")
