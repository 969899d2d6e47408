"""The cases of tests/layers/dynamic_test.cpp, which runs both sizes of a network in one model."""

from functools import partial

import torch
from cases.padding import Chain
from cases.recurrent import Recurrent
from cases.standardize import Standardize
from networks import Residual, Source, repeat
from recording import SAMPLES, Case, Record, Run, record
from torch import Tensor, nn


class ImageNet(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.scaled = Standardize(2, dim=1)
        self.norm = nn.Sequential(nn.BatchNorm2d(2), nn.ReLU())
        self.moved = nn.ModuleDict({"6": nn.Linear(32, 2)})

    def forward(self, x: Tensor) -> Tensor:
        x = torch.cat([self.norm(self.scaled(x)), x], dim=1).repeat(1, 1, 2, 2)
        x = x.permute(0, 2, 3, 1).softmax(2).permute(0, 2, 1, 3).permute(0, 3, 2, 1)
        y: Tensor = self.moved["6"](x.reshape(len(x), -1, 32))
        return y


class Positions(nn.Embedding):
    """Lamina's PositionEmbedding<MaxLength<N>>."""

    def forward(self, x: Tensor) -> Tensor:
        return x + self.weight[: x.shape[1]]


class Tied(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.encode = nn.Linear(4, 3)
        self.decode = nn.ParameterDict({"bias": torch.zeros(4)})

    def forward(self, x: Tensor) -> Tensor:
        y: Tensor = self.encode(self.encode(x) @ self.encode.weight + self.decode["bias"])
        return y


class Swap(nn.Module):
    def forward(self, x: Tensor) -> Tensor:
        return x.transpose(1, 2)


def one_pass(case: Case) -> Record:
    return partial(record, case, [Run.predict, Run.forward_and_backward])


def sequence(steps: int) -> Record:
    def inputs(source: Source) -> list[Tensor]:
        return [source.uniform((SAMPLES, steps, 4)), source.labels(SAMPLES, classes=steps) + 1]

    network = Chain(
        Positions(9, 4),
        Tied(),
        Swap(),
        nn.BatchNorm1d(3),
        Swap(),
        Recurrent(nn.LSTM(3, 2, num_layers=2, bidirectional=True)),
        repeat(2, Residual(nn.LogSoftmax(-1))),
        Recurrent(nn.GRU(4, 2), last_step=True),
    )
    return one_pass(Case(network, (steps, 4), inputs=inputs))


def cases() -> dict[str, Record]:
    return {
        "tall_image": one_pass(Case(ImageNet(), (2, 6, 3))),
        "wide_image": one_pass(Case(ImageNet(), (2, 1, 4))),
        "long_sequence": sequence(7),
        "short_sequence": sequence(2),
    }
