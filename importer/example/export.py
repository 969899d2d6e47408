"""Exports a small PyTorch module to digits.onnx, for docs/onnx.md."""

import torch
from torch import nn


class Block(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.norm = nn.LayerNorm(64)
        self.up = nn.Linear(64, 256)
        self.down = nn.Linear(256, 64)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return x + self.down(nn.functional.gelu(self.up(self.norm(x))))


class Digits(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.patches = nn.Conv2d(1, 64, 7, stride=7)
        self.blocks = nn.Sequential(Block(), Block(), Block())
        self.head = nn.Linear(64, 10)

    def forward(self, image: torch.Tensor) -> torch.Tensor:
        x = self.patches(image).flatten(2).transpose(1, 2)
        return self.head(self.blocks(x).mean(1))


module = Digits().eval()
torch.onnx.export(module, (torch.ones(1, 1, 28, 28),), "digits.onnx", output_names=["logits"])
print(module(torch.ones(1, 1, 28, 28)))
