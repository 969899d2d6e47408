"""The cases of tests/layers/convolutions_test.cpp and transposed_convolution_test.cpp."""

import warnings

import torch
from recording import Case, Record, initialisation, layers
from torch import Tensor, nn


def separable() -> nn.Module:
    return nn.Sequential(
        nn.Conv2d(4, 8, 3, stride=2, padding=1, groups=4, bias=False),
        nn.BatchNorm2d(8),
        nn.Conv2d(8, 8, (2, 4), padding="same", dilation=(3, 1), groups=8),
        nn.Tanh(),
        nn.Conv2d(8, 6, 2, stride=(1, 2), padding=(0, 1), dilation=2, groups=2),
        nn.BatchNorm2d(6),
    )


def sequence() -> nn.Module:
    return nn.Sequential(
        nn.Conv1d(3, 4, 4, padding="same"),
        nn.BatchNorm1d(4),
        nn.MaxPool1d(3, stride=2, ceil_mode=True),
        nn.Conv1d(4, 6, 3, stride=2, padding=2, dilation=3, groups=2, bias=False),
        nn.Tanh(),
        nn.AvgPool1d(3, stride=2, padding=1, ceil_mode=True),
        nn.AdaptiveAvgPool1d(3),
    )


def ceilings() -> nn.Module:
    """Last windows that overhang, that would start in the padding, and that exceed the input."""
    return nn.Sequential(
        nn.AvgPool2d((3, 2), stride=2, padding=1, ceil_mode=True),
        nn.MaxPool2d((2, 1), stride=(2, 3), ceil_mode=True),
        nn.AvgPool2d((2, 3), stride=2, ceil_mode=True),
    )


def decoder() -> nn.Module:
    """The batch norm follows a square weight, into which a fold would fit and be wrong."""
    return nn.Sequential(
        nn.ConvTranspose2d(4, 4, (3, 2), stride=2, padding=(1, 0), output_padding=(1, 0)),
        nn.BatchNorm2d(4),
        nn.Tanh(),
        nn.ConvTranspose2d(4, 6, 2, padding=1, output_padding=(0, 2), dilation=(1, 3), groups=2),
        nn.ConvTranspose2d(6, 3, (4, 1), stride=(2, 1), padding=(1, 2), groups=3, bias=False),
    )


class Tied(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.encode = nn.Conv1d(3, 6, 3, stride=2, groups=3)
        self.decode = nn.ParameterDict({"bias": torch.zeros(3)})

    def forward(self, x: Tensor) -> Tensor:
        code = self.encode(x).tanh()
        return nn.functional.conv_transpose1d(
            code, self.encode.weight, self.decode["bias"], stride=2, output_padding=1, groups=3
        )


def cases() -> dict[str, Record]:
    warnings.filterwarnings("ignore", "Using padding='same' with even kernel")
    return {
        "separable": layers(Case(separable(), (4, 7, 9))),
        "sequence": layers(Case(sequence(), (3, 26))),
        "ceilings": layers(Case(ceilings(), (3, 8, 11))),
        "decoder": layers(Case(decoder(), (4, 2, 3))),
        "tied": layers(Case(Tied(), (3, 26))),
        "decoder_initialisation": initialisation(decoder),
    }
