"""The cases of tests/model/padding_test.cpp and padding_routes_cpu_test.cpp."""

import torch
from cases.recurrent import Recurrent
from networks import Source
from recording import SAMPLES, Case, Record, layers
from torch import Tensor, nn

STEPS = 4
WIDTH = 6
LENGTHS = torch.tensor([2, 4, 1, 3, 4, 2])


def call(layer: nn.Module, x: Tensor, padding: Tensor) -> Tensor:
    """Gives the padding to a layer that takes it."""
    y: Tensor
    if isinstance(layer, nn.TransformerEncoderLayer):
        y = layer(x, src_key_padding_mask=padding != 0)
    elif isinstance(layer, Recurrent | Chain | Sum):
        y = layer(x, padding)
    else:
        y = layer(x)
    return y


class Chain(nn.Module):
    """Lamina's Sequential, or with names a Graph."""

    def __init__(self, *numbered: nn.Module, **named: nn.Module) -> None:
        super().__init__()
        for name, layer in [*enumerate(numbered), *named.items()]:
            self.add_module(str(name), layer)

    def forward(self, x: Tensor, padding: Tensor) -> Tensor:
        for layer in self.children():
            x = call(layer, x, padding)
        return x


class Sum(nn.Module):
    """Lamina's Residual."""

    def __init__(self, body: nn.Module, shortcut: nn.Module) -> None:
        super().__init__()
        self.body = body
        self.shortcut = shortcut

    def forward(self, x: Tensor, padding: Tensor) -> Tensor:
        return call(self.body, x, padding) + call(self.shortcut, x, padding)


def lstm() -> nn.Module:
    return Recurrent(nn.LSTM(WIDTH, WIDTH // 2, bidirectional=True))


def encoder() -> nn.Module:
    return nn.TransformerEncoderLayer(WIDTH, 2, WIDTH, dropout=0, batch_first=True)


def with_lengths(source: Source) -> list[Tensor]:
    return [source.uniform((SAMPLES, STEPS, WIDTH)), LENGTHS]


def with_mask(source: Source) -> list[Tensor]:
    mask = torch.arange(STEPS) >= LENGTHS[:, None]
    return [source.uniform((SAMPLES, STEPS, WIDTH)), mask.to(torch.uint8)]


def tokens_with_lengths(source: Source) -> list[Tensor]:
    return [source.labels(SAMPLES * STEPS, classes=5).reshape(SAMPLES, STEPS), LENGTHS]


def cases() -> dict[str, Record]:
    nested = Chain(
        nn.Embedding(5, WIDTH),
        Chain(*(Sum(Chain(nn.ReLU(), lstm()), nn.Identity()) for _ in range(2))),
        Chain(squash=nn.Tanh(), read=lstm()),
    )
    shape = (STEPS, WIDTH)
    return {
        "lstms": layers(Case(Chain(lstm(), lstm()), shape, inputs=with_lengths)),
        "encoders": layers(Case(Chain(encoder(), encoder()), shape, inputs=with_mask)),
        "tokens": layers(Case(nested, (STEPS,), inputs=tokens_with_lengths)),
    }
