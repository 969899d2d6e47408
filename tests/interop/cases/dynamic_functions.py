"""Runs functions along axes of several lengths, for tests/trace/dynamic_functions_test.cpp.

The input is (2, length, 3). A function has no tensors for a length at which it fails or gives an
empty result, and Lamina must refuse that length.
"""

from collections.abc import Callable

import torch
from networks import Source, Tensors
from recording import Record, leaf
from torch import Tensor
from torch.nn import functional as F

LENGTHS = (1, 2, 4, 7)
TABLE = torch.tensor([[1, 2, 3], [4, 5, 6], [7, 8, 9], [0, -1, -2]], dtype=torch.float64)


def padded(left: int, right: int, mode: str) -> Callable[[Tensor], Tensor]:
    return lambda x: F.pad(x.mT, (left, right), mode)


def scores(x: Tensor) -> Tensor:
    return x @ x.mT


def best(x: Tensor) -> Tensor:
    return scores(x).argmax(2)


def second_derivative(x: Tensor) -> Tensor:
    y = (x[:, 1:] * x[:, :-1].flip(1)).sin().mean(1)
    return torch.autograd.grad(y.sum(), x, create_graph=True)[0]


def causal(x: Tensor) -> Tensor:
    steps = torch.arange(x.shape[1])
    return torch.where(steps[:, None] >= steps, scores(x), -1)


FUNCTIONS: dict[str, Callable[[Tensor], Tensor]] = {
    "shift": lambda x: x[:, 1:] - x[:, :-1],
    "first": lambda x: x[:, :3],
    "last": lambda x: x[:, -3:],
    "newest": lambda x: x * x[:, -1:],
    "inner": lambda x: x[:, -4:-1:2],
    "crossing": lambda x: x[:, -3:3],
    "stepped": lambda x: x[:, 1::2],
    "select": lambda x: x[:, -2] * x[:, 0],
    "chunk": lambda x: x.chunk(3, 1)[2],
    "halves": lambda x: torch.cat([x[:, : (x.shape[1] + 1) // 2].neg(), x.chunk(2, 1)[1]], 1),
    "split": lambda x: x.split([1, 3], 1)[1],
    "constant": padded(2, -1, "constant"),
    "cropped": padded(-1, -1, "constant"),
    "reflect": padded(2, 1, "reflect"),
    "replicate": padded(2, -1, "replicate"),
    "circular": padded(1, 2, "circular"),
    "pairs": lambda x: x.unflatten(1, (-1, 2)).sum(2),
    "product_in_pairs": lambda x: scores(x).flatten(1).unflatten(1, (-1, 2)).amax(2),
    "roll": lambda x: x * torch.cat([x[:, -2:], x[:, :-2]], 1) if x.shape[1] > 2 else x[:, :0],
    "gate": lambda x: F.glu(scores(x).flatten(1), 1),
    "reshape_as": lambda x: x.mT.reshape_as(x),
    "unflatten_as": lambda x: scores(x).flatten(1).cumsum(1).unflatten(1, (x.shape[1],) * 2),
    "narrow_as": lambda x: x + TABLE[torch.arange(x.shape[1])],
    "static_length": lambda x: (x * TABLE[None].expand_as(x))[:, 1:9],
    "mask": causal,
    "triangle": lambda x: scores(x).triu(1) @ x,
    "var": lambda x: x.var(1, correction=0),
    "gather": lambda x: x.gather(2, x[:, 1:].argmax(2, keepdim=True)),
    "scatter_add": lambda x: x[..., 0].scatter_add(1, best(x), x[..., 1]),
    "index_select": lambda x: x.index_select(1, torch.arange(x.shape[1]).flip(0)),
    "cross_entropy": lambda x: F.cross_entropy(
        scores(x), best(x), reduction="none", label_smoothing=0.25
    ),
    "grad": second_derivative,
}


def record(name: str) -> Tensors:
    """A gradient is that of half the sum of the result's squares."""
    kept: Tensors = {}
    for length in LENGTHS:
        x = leaf(Source(name).uniform((2, length, 3)).double())
        kept[f"{length}/input"] = x.detach()
        for key, function in FUNCTIONS.items():
            try:
                y = function(x)
            except (IndexError, RuntimeError):
                continue
            if y.numel() == 0 or (key == "grad" and length == 1):
                continue
            kept[f"{length}/{key}"] = y.detach().clone()
            kept[f"{length}/{key}'"] = torch.autograd.grad(y.square().sum() / 2, x)[0].clone()
    return kept


def cases() -> dict[str, Record]:
    return {"lengths": record}
