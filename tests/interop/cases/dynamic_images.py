"""The cases of tests/layers/dynamic_images_test.cpp, which are a few networks at several sizes."""

import warnings
from functools import partial

import torch
from recording import Case, Record, Run, record
from torch import Tensor, nn
from torch.nn import functional


def every_layer() -> nn.Module:
    return nn.Sequential(
        nn.Conv2d(2, 4, (2, 3), padding="same"),
        nn.Tanh(),
        nn.MaxPool2d(3, stride=2, padding=1, ceil_mode=True),
        nn.ConvTranspose2d(4, 2, 3, stride=2, padding=(2, 1), output_padding=(1, 0), groups=2),
        nn.LocalResponseNorm(2, alpha=0.5),
        nn.AvgPool2d((2, 3), stride=2, padding=(0, 1), ceil_mode=True),
        nn.Upsample(scale_factor=(2, 3), mode="bilinear", align_corners=True),
        nn.AdaptiveAvgPool2d((3, 1)),
    )


class WithSlope(nn.Module):
    """Returns the input's gradient, so that the backward pass has second derivatives."""

    def __init__(self) -> None:
        super().__init__()
        self.net = every_layer()

    def forward(self, x: Tensor) -> Tensor:
        x = x if x.requires_grad else x.clone().requires_grad_()
        (slope,) = torch.autograd.grad(self.net(x).square().sum(), x, create_graph=True)
        return slope


class UNet(nn.Module):
    """The outer level takes any size, but the inner one needs an even size."""

    def __init__(self) -> None:
        super().__init__()
        self.outer = nn.Conv2d(2, 3, 3, padding=1)
        self.inner = nn.Conv2d(3, 3, 3, padding=1)
        self.up = nn.ConvTranspose2d(3, 2, 2, stride=2)
        self.head = nn.Conv2d(8, 1, 1)

    def forward(self, x: Tensor) -> Tensor:
        outer = self.outer(x).tanh()
        inner = self.inner(functional.max_pool2d(outer, 2)).tanh()
        joined = torch.cat([inner, self.up(functional.avg_pool2d(inner, 2))], 1)
        enlarged = functional.interpolate(joined, size=outer.shape[2:], mode="bilinear")
        result: Tensor = self.head(torch.cat([outer, enlarged], 1))
        return result


class Sequence(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.taps = nn.Parameter(torch.zeros(2, 2, 3))
        self.tied = nn.Module()
        self.tied.encode = nn.Conv1d(2, 3, 2, dilation=2)
        self.tied.decode = nn.ParameterDict({"bias": torch.zeros(2)})

    def forward(self, x: Tensor) -> Tensor:
        x = functional.interpolate(x, scale_factor=1.5, mode="linear")
        x = functional.conv1d(x, self.taps, stride=2)
        x = functional.interpolate(x, scale_factor=2.5)
        x = functional.interpolate(x, scale_factor=2)
        weight, bias = (self.get_parameter(f"tied.{n}") for n in ("encode.weight", "decode.bias"))
        code = self.get_submodule("tied.encode")(x).tanh()
        x = functional.conv_transpose1d(code, weight, bias, dilation=2)
        x = functional.interpolate(functional.max_pool1d(x, 2), scale_factor=3)
        return x + functional.interpolate(
            functional.adaptive_avg_pool1d(x, 2),
            size=x.shape[2:],
            mode="linear",
            align_corners=True,
        )


def passes(network: nn.Module, *size: int) -> Record:
    return partial(record, Case(network, (2, *size)), [Run.forward_and_backward])


def refused(network: nn.Module, *size: int) -> bool:
    try:
        network(torch.zeros(1, 2, *size))
    except RuntimeError:
        return True
    return False


def cases() -> dict[str, Record]:
    warnings.filterwarnings("ignore", "Using padding='same' with even kernel")
    # The tests expect Lamina to refuse these sizes too.
    assert refused(UNet(), 10, 8) and refused(UNet(), 8, 3) and refused(UNet(), 1, 8)
    assert refused(every_layer(), 1, 5) and refused(Sequence(), 1)
    return {
        "every_small": passes(every_layer(), 2, 1),
        "every_odd": passes(every_layer(), 9, 7),
        "slope_small": passes(WithSlope(), 2, 1),
        "slope_even": passes(WithSlope(), 10, 6),
        "unet_even": passes(UNet(), 8, 4),
        "unet_odd": passes(UNet(), 5, 9),
        "sequence_short": passes(Sequence(), 2),
        "sequence_long": passes(Sequence(), 11),
    }
