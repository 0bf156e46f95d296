"""The digits' classifier: the only part that needs PyTorch."""

from __future__ import annotations

import numpy as np
import torch
from torch import nn

_BATCH = 64


def trained(X: np.ndarray, y: np.ndarray, epochs: int) -> nn.Module:
    torch.manual_seed(0)
    model = nn.Sequential(
        *_block(1, 16), *_block(16, 32), nn.Flatten(), nn.Dropout(0.25), nn.Linear(32 * 7 * 7, 10)
    ).to(memory_format=torch.channels_last)  # several times quicker to pool on a CPU
    images, labels = torch.from_numpy(X), torch.from_numpy(y)
    optimiser = torch.optim.Adam(model.parameters(), lr=1e-3)
    for _ in range(epochs):
        for batch in torch.randperm(len(X)).split(_BATCH):
            optimiser.zero_grad()
            nn.functional.cross_entropy(model(images[batch]), labels[batch]).backward()
            optimiser.step()
    return model.eval()


def _block(inputs: int, outputs: int) -> list[nn.Module]:
    convolution = nn.Conv2d(inputs, outputs, 3, padding=1)
    return [convolution, nn.BatchNorm2d(outputs), nn.MaxPool2d(2), nn.ReLU()]


def predict(model: nn.Module, X: np.ndarray) -> np.ndarray:
    with torch.no_grad():
        return model(torch.from_numpy(X)).argmax(1).numpy()
