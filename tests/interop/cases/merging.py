"""The cases of tests/layers/merging_test.cpp and concat_test.cpp."""

from collections.abc import Callable

import torch
from recording import SAMPLES, Case, Record, layers
from torch import Tensor, nn


class Function(nn.Module):
    def __init__(self, function: Callable[..., Tensor]) -> None:
        super().__init__()
        self.function = function

    def forward(self, *x: Tensor) -> Tensor:
        return self.function(*x)


def merged(function: Callable[..., Tensor], *shapes: tuple[int, ...]) -> Record:
    return layers(
        Case(
            Function(function),
            shapes[0],
            inputs=lambda source: [source.uniform((SAMPLES, *shape)) for shape in shapes],
        )
    )


def concat(dim: int, *shapes: tuple[int, ...]) -> Record:
    return merged(lambda *x: torch.cat(x, dim), *shapes)


def shuffle(x: Tensor) -> Tensor:
    """Takes each path of Permute: transpositions, whole pieces, single elements and a view."""
    x = x.permute(0, 2, 3, 1).permute(0, 1, 3, 2).permute(0, 2, 1, 3).permute(0, 3, 2, 1)
    return x.reshape(len(x), 1, -1, 3).permute(0, 2, 1, 3)


def cases() -> dict[str, Record]:
    return {
        "add": merged(lambda a, b: (a + b).tanh(), (19,), (19,)),
        "add_three": merged(lambda a, b, c: a + b + c, (19,), (19,), (19,)),
        "multiply": merged(lambda a, b, c: a * b * c, (19,), (19,), (19,)),
        "channels": concat(1, (17, 2, 3), (1, 2, 3), (3, 2, 3)),
        "width": concat(-1, (2, 3, 1), (2, 3, 4)),
        "features": concat(2, (3, 2), (3, 5)),
        "permute": layers(Case(Function(shuffle), (2, 3, 17))),
    }
