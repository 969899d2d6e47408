"""The cases of tests/trace/grad_pytorch_test.cpp. Most networks are those of grad_networks.hpp."""

import torch
from cases.attention import LENGTH, WIDTH, later_keys, padded
from cases.graphs import Bias
from cases.standardize import Standardize
from cases.vision import LocallyConnected2d, WithinMap
from networks import Source
from recording import SAMPLES, Case, Record, evaluation, layers
from torch import Tensor, nn
from torch.nn import functional
from torch.nn.attention import SDPBackend, sdpa_kernel


def grad(y: Tensor, x: Tensor) -> Tensor:
    return torch.autograd.grad(y.sum(), x, create_graph=True)[0]


def tracked(x: Tensor) -> Tensor:
    return x if x.requires_grad else x.clone().requires_grad_()


class Derivative(nn.Module):
    """The test's `First`, or with `second` its `FirstAndSecond`."""

    def __init__(self, net: nn.Module, second: bool = False) -> None:
        super().__init__()
        self.net, self.second = net, second

    def forward(self, x: Tensor, *padding: Tensor) -> Tensor:
        x = tracked(x)
        slope = grad(self.net(x, *padding) ** 2, x) / 8
        return slope + grad(slope * x, x) if self.second else slope


class Dense(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.fc = nn.Linear(5, 4)
        self.back = Bias(5)
        self.head = nn.Sequential(nn.Identity(), nn.Flatten(), nn.Linear(27, 2, bias=False))

    def forward(self, x: Tensor) -> Tensor:
        fc = self.fc(x)
        a = functional.elu(fc.tanh(), 0.5)
        b = functional.gelu(fc).sigmoid()
        c = functional.leaky_relu(functional.silu(functional.gelu(fc, approximate="tanh")), 0.2)
        d = functional.softplus(fc, 2, 1.5).softmax(1)
        back = functional.linear(a * b * c + d + a, self.fc.weight.T, self.back.bias)
        y: Tensor = self.head(torch.cat([back, fc.relu().log_softmax(-1)], -1).transpose(1, 2))
        return y


def images() -> nn.Module:
    return nn.Sequential(
        nn.Conv2d(4, 4, 3, padding=1, groups=2),
        nn.Tanh(),
        nn.MaxPool2d(3, 2, 1, ceil_mode=True),
        nn.ConvTranspose2d(4, 2, 3, 2, output_padding=1),
        nn.AvgPool2d(3, 2, 1, ceil_mode=True),
        nn.Upsample(scale_factor=2, mode="bilinear"),
        nn.AdaptiveAvgPool2d(4),
        nn.Upsample(scale_factor=2, mode="bilinear", align_corners=True),
        nn.MaxPool2d(2),
        nn.Upsample(scale_factor=(1, 2)),
        LocallyConnected2d((2, 4, 3, 2, 3, 3), (2, 2), 1),
        nn.AvgPool2d(2),
    )


class Signals(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.conv = nn.Conv1d(2, 3, 2, dilation=3)
        self.back = Bias(2)
        self.pools = nn.Sequential(
            nn.MaxPool1d(2, 1),
            nn.Upsample(scale_factor=3),
            nn.AvgPool1d(4, padding=2),
            nn.AdaptiveAvgPool1d(3),
        )

    def forward(self, x: Tensor) -> Tensor:
        code = self.conv(functional.pad(x, (1, 2))).tanh()
        back = functional.conv_transpose1d(code, self.conv.weight, self.back.bias, dilation=3)
        y: Tensor = self.pools(back[..., 1:-2])
        return y


def norms() -> nn.Module:
    return nn.Sequential(
        Standardize(4, dim=1),
        nn.BatchNorm2d(4),
        nn.Tanh(),
        nn.GroupNorm(2, 4, eps=0.5),
        nn.LocalResponseNorm(2, alpha=0.5),
        WithinMap(3, alpha=2, beta=0.5, k=2),
        nn.LayerNorm((5, 6), eps=0.25),
        nn.Flatten(),
        nn.Linear(120, 3),
        nn.BatchNorm1d(3, eps=0.5),
    )


class Encoder(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.add_module("0", nn.Embedding(LENGTH, WIDTH))
        self.add_module(
            "1", nn.TransformerEncoderLayer(WIDTH, 2, 5, 0, layer_norm_eps=0.5, batch_first=True)
        )

    def forward(self, x: Tensor, padding: Tensor) -> Tensor:
        positions, encoder = self.children()
        # PyTorch's fused attention has no second derivative.
        with sdpa_kernel(SDPBackend.MATH):
            y: Tensor = encoder(x + positions(torch.arange(LENGTH)), later_keys(), padding != 0)
        return y


class GradientPenalty(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.critic = nn.Sequential(
            nn.Conv2d(2, 4, 3, 2, 1),
            nn.LeakyReLU(0.2),
            nn.Conv2d(4, 3, 2),
            nn.ReLU(),
            nn.MaxPool2d(2),
            nn.Flatten(),
            nn.Linear(3, 1),
        )

    def forward(self, x: Tensor) -> Tensor:
        x = tracked(x)
        score: Tensor = self.critic(x)
        excess = grad(score, x).square().sum((1, 2, 3)).add(1e-6).sqrt() - 1
        return (score.squeeze(1) + excess**2) / 4


class TableSlope(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.words = nn.Embedding(7, 3, padding_idx=2)

    def forward(self, tokens: Tensor) -> Tensor:
        rows: Tensor = self.words(tokens)
        return rows @ grad(rows**3, self.words.weight).T / 64


def tokens(source: Source) -> list[Tensor]:
    return [source.labels(4 * SAMPLES, classes=7).view(SAMPLES, 4)]


def cases() -> dict[str, Record]:
    double = torch.float64
    return {
        "dense": layers(Case(Derivative(Dense(), second=True), (3, 5), double)),
        "images": layers(Case(Derivative(images(), second=True), (4, 5, 6), double)),
        "signals": layers(Case(Derivative(Signals(), second=True), (2, 9), double)),
        "norms": layers(Case(Derivative(norms()), (4, 5, 6), double)),
        "encoder": layers(Case(Derivative(Encoder()), (LENGTH, WIDTH), double, inputs=padded)),
        "penalty": layers(Case(GradientPenalty(), (2, 6, 6))),
        "table": evaluation(Case(TableSlope(), (4,), double, inputs=tokens)),
    }
