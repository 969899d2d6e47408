"""The cases of tests/layers/pytorch*_test.cpp."""

from collections.abc import Callable

import torch
from networks import Residual, repeat, wide
from recording import Case, Record, evaluation, initialisation, layers
from torch import Tensor, nn

IMAGE = (4, 5, 6)


def same_conv(bias: bool = True) -> nn.Module:
    return nn.Conv2d(4, 4, 3, padding=1, bias=bias)


def with_each_activation(layer: Callable[[], nn.Module]) -> nn.Module:
    return nn.Sequential(layer(), nn.ReLU(), layer(), nn.Tanh(), layer(), nn.Sigmoid())


def normalised(layer: nn.Module, channels: int = 4) -> nn.Module:
    return nn.Sequential(layer, nn.BatchNorm2d(channels))


def dense() -> nn.Module:
    return nn.Linear(9, 9)


def mixed() -> nn.Module:
    return nn.Sequential(
        nn.Conv2d(2, 5, (2, 3), padding=1),
        nn.BatchNorm2d(5),
        nn.ReLU(),
        nn.MaxPool2d(2),
        nn.Tanh(),
        nn.AvgPool2d(2, stride=1),
        nn.Flatten(),
        nn.Linear(20, 7),
        nn.Sigmoid(),
        nn.Linear(7, 4),
        nn.Softmax(dim=1),
    )


def three_levels(x: Tensor) -> Tensor:
    return x.round()


def cases() -> dict[str, Record]:
    return {
        "linear": layers(Case(nn.Sequential(nn.Linear(9, 19), nn.Linear(19, 3, bias=False)), (9,))),
        "linear_rows": layers(Case(nn.Linear(7, 4), (4, 7))),
        "linear_activations": layers(Case(with_each_activation(dense), (9,))),
        "conv": layers(Case(nn.Conv2d(3, 5, (2, 3), stride=2), (3, 5, 8))),
        "conv_padded": layers(
            Case(nn.Conv2d(1, 17, (3, 2), (2, 1), (1, 2), bias=False), (1, 4, 3))
        ),
        "conv_activations": layers(Case(with_each_activation(same_conv), IMAGE)),
        "max_pool": layers(Case(nn.MaxPool2d((2, 3)), (3, 5, 7))),
        "max_pool_overlapping": layers(Case(nn.MaxPool2d(3, 2, 1), (17, 3, 4))),
        "max_pool_ties": layers(Case(nn.MaxPool2d(3, 2, 1), (17, 3, 4), prepare=three_levels)),
        "avg_pool": layers(Case(nn.AvgPool2d((2, 3)), (3, 5, 7))),
        "avg_pool_padded": layers(Case(nn.AvgPool2d(3, 2, 1), (17, 3, 4))),
        "adaptive_uneven": layers(Case(nn.AdaptiveAvgPool2d((3, 4)), (3, 5, 7))),
        "adaptive_larger": layers(Case(nn.AdaptiveAvgPool2d((5, 4)), (3, 2, 3))),
        "batch_norm_1d": layers(Case(nn.BatchNorm1d(19), (19,))),
        "batch_norm_rows": layers(Case(nn.Sequential(nn.Linear(7, 4), nn.BatchNorm1d(4)), (4, 7))),
        "batch_norm_2d": layers(Case(nn.BatchNorm2d(4, eps=0.01, momentum=0.3), IMAGE)),
        "batch_norm_activations": layers(
            Case(with_each_activation(lambda: normalised(same_conv())), IMAGE)
        ),
        "batch_norm_after_linear": layers(
            Case(nn.Sequential(dense(), nn.BatchNorm1d(9), nn.ReLU(), nn.BatchNorm1d(9)), (9,))
        ),
        "dropout": evaluation(Case(nn.Sequential(dense(), nn.Dropout(0.25), nn.Tanh()), (9,))),
        "dropout_none_and_all": layers(
            Case(
                Residual(
                    nn.Sequential(dense(), nn.Dropout(0)), nn.Sequential(dense(), nn.Dropout(1))
                ),
                (9,),
            )
        ),
        "flatten": layers(Case(nn.Sequential(same_conv(), nn.Identity(), nn.Flatten()), IMAGE)),
        "identity": layers(Case(nn.Identity(), (9,))),
        "relu": layers(Case(nn.ReLU(), (19,), prepare=wide)),
        "tanh": layers(Case(nn.Tanh(), (19,), prepare=wide)),
        "sigmoid": layers(Case(nn.Sigmoid(), (19,), prepare=wide)),
        "softmax": layers(Case(nn.Softmax(), (19,))),
        "softmax_image": layers(Case(nn.Sequential(nn.BatchNorm2d(4), nn.Softmax()), IMAGE)),
        "softmax_dims": layers(Case(Residual(nn.Softmax(dim=2), nn.Softmax(dim=-1)), (2, 3, 5))),
        "residual": layers(Case(nn.Sequential(Residual(dense()), nn.Tanh()), (9,))),
        "residual_block": layers(
            Case(nn.Sequential(Residual(normalised(same_conv(bias=False))), nn.ReLU()), IMAGE)
        ),
        "residual_projection": layers(
            Case(
                nn.Sequential(
                    Residual(
                        normalised(nn.Conv2d(4, 6, 3, stride=2, padding=1, bias=False), 6),
                        normalised(nn.Conv2d(4, 6, 1, stride=2, bias=False), 6),
                    ),
                    nn.ReLU(),
                    nn.AdaptiveAvgPool2d(1),
                ),
                IMAGE,
            )
        ),
        "nested": layers(
            Case(
                nn.Sequential(
                    nn.Sequential(nn.Identity(), nn.Sequential(dense(), nn.Tanh())),
                    repeat(2, Residual(nn.Sequential(dense(), nn.Sigmoid()))),
                ),
                (9,),
            )
        ),
        "mixed_double": layers(Case(mixed(), (2, 5, 6), dtype=torch.float64)),
        "initialisation": initialisation(mixed),
    }
