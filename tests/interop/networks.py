"""What PyTorch needs to build Lamina's networks, and seeded values to fill them with."""

import copy
import math
import zlib
from collections.abc import Sequence

import torch
from torch import Tensor, nn

Tensors = dict[str, Tensor]


class Residual(nn.Module):
    """Lamina's Residual<Body, Shortcut>."""

    def __init__(self, body: nn.Module, shortcut: nn.Module | None = None) -> None:
        super().__init__()
        self.body = body
        self.shortcut = nn.Identity() if shortcut is None else shortcut

    def forward(self, x: Tensor) -> Tensor:
        y: Tensor = self.body(x) + self.shortcut(x)
        return y


def repeat(count: int, layer: nn.Module) -> nn.Sequential:
    """Lamina's Repeat<Count, Layer>."""
    return nn.Sequential(*(copy.deepcopy(layer) for _ in range(count)))


def own_loop_network() -> nn.Sequential:
    """The network of examples/own_loop.cpp."""
    return nn.Sequential(
        nn.Conv2d(3, 8, 3, stride=2, padding=1, bias=False),
        nn.BatchNorm2d(8),
        nn.Tanh(),
        Residual(nn.Sequential(nn.Conv2d(8, 8, 3, padding=1), nn.ReLU())),
        nn.AvgPool2d(3, stride=2, padding=1),
        nn.Flatten(),
        nn.Dropout(0.25),
        nn.Linear(8 * 5 * 6, 5),
    )


class Source:
    """Random values that depend only on a name, so that a new case changes no other."""

    def __init__(self, name: str) -> None:
        self.generator = torch.Generator().manual_seed(zlib.crc32(name.encode()))

    def uniform(self, shape: Sequence[int], low: float = -1, high: float = 1) -> Tensor:
        """Floats, which a test in either precision reads exactly."""
        unit = torch.rand(tuple(shape), generator=self.generator, dtype=torch.float64)
        return (low + (high - low) * unit).float()

    def labels(self, count: int, classes: int) -> Tensor:
        return torch.randint(classes, (count,), generator=self.generator)

    def fill(self, network: nn.Module) -> None:
        """Replaces every tensor. A new batch norm's ones and zeros would hide mistakes."""
        for name, tensor in network.state_dict().items():
            if name.endswith("num_batches_tracked"):
                tensor.fill_(7)
            elif name.endswith(("running_var", ".std")):
                tensor.copy_(self.uniform(tensor.shape, 0.5, 1.5))
            else:
                # A weight keeps the variance of its input, so that values stay near 1 at any depth.
                bound = math.sqrt(3 / tensor[0].numel()) if tensor.dim() > 1 else 1
                tensor.copy_(self.uniform(tensor.shape, -bound, bound))


def wide(x: Tensor) -> Tensor:
    """Reaches the flat ends of the activations, and their exact zero."""
    return torch.where(x.abs() < 0.2, 0, 20 * x**3)
