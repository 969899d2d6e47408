"""The cases of tests/layers/standardize_test.cpp."""

import torch
from recording import Case, Record, layers
from torch import Tensor, nn


class Standardize(nn.Module):
    """Lamina's Standardize<Dim<dim>>."""

    mean: Tensor
    std: Tensor

    def __init__(self, features: int, dim: int) -> None:
        super().__init__()
        self.dim = dim
        self.register_buffer("mean", torch.zeros(features))
        self.register_buffer("std", torch.ones(features))

    def forward(self, x: Tensor) -> Tensor:
        return ((x.movedim(self.dim, -1) - self.mean) / self.std).movedim(-1, self.dim)


def cases() -> dict[str, Record]:
    network = nn.Sequential(
        Standardize(3, dim=1),
        nn.Conv2d(3, 2, 1),
        Standardize(19, dim=-1),
        nn.Tanh(),
    )
    return {"two_axes": layers(Case(network, (3, 2, 19), dtype=torch.float64))}
