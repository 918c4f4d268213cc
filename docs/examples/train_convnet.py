"""A few steps of Adam on a small channels_last convnet. Its `mask` was left in the default layout."""

import torch
import torch.nn.functional as F
from torch import nn


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.stem = nn.Sequential(nn.Conv2d(3, 16, 3, padding=1), nn.BatchNorm2d(16), nn.ReLU())
        self.body = nn.Sequential(nn.MaxPool2d(2), nn.Conv2d(16, 32, 3, padding=1), nn.ReLU(inplace=True))
        self.head = nn.Linear(32, 10)

    def forward(self, images, mask):
        features = self.stem(images) * mask
        return self.head(self.body(features).mean((2, 3)))


model = Net().to(memory_format=torch.channels_last)
optimiser = torch.optim.Adam(model.parameters())
mask = torch.rand(8, 16, 32, 32)
for _ in range(3):
    images = torch.randn(8, 3, 32, 32).to(memory_format=torch.channels_last)
    loss = F.cross_entropy(model(images, mask), torch.randint(10, (8,)))
    optimiser.zero_grad()
    loss.backward()
    optimiser.step()
print(f"loss {loss.item():.2f}")
