"""The cases of tests/{layers,losses,optim}/pytorch_test.cpp, under the names that they use.

To add one, write a line here and a line there, and run make_fixtures.py.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import torch
from networks import Residual, repeat
from recording import Case, Record, evaluation, fit, initialisation, layers, loss, steps
from torch import Tensor, nn
from torch.optim import SGD, Adam, AdamW
from torch.optim.lr_scheduler import CosineAnnealingLR

IMAGE = (4, 5, 6)


def same_conv(bias: bool = True) -> nn.Module:
    return nn.Conv2d(4, 4, 3, padding=1, bias=bias)


def with_each_activation(layer: Callable[[], nn.Module]) -> nn.Module:
    return nn.Sequential(layer(), nn.ReLU(), layer(), nn.Tanh(), layer(), nn.Sigmoid())


def normalised(layer: nn.Module, channels: int = 4) -> nn.Module:
    return nn.Sequential(layer, nn.BatchNorm2d(channels))


def dense() -> nn.Module:
    return nn.Linear(9, 9)


def perceptron() -> nn.Module:
    return nn.Sequential(nn.Linear(4, 5), nn.Tanh(), nn.Linear(5, 3))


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


def wide(x: Tensor) -> Tensor:
    """Reaches the flat ends of the activations, and their exact zero."""
    return torch.where(x.abs() < 0.2, 0, 20 * x**3)


def layer_cases() -> dict[str, Record]:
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


def loss_cases() -> dict[str, Record]:
    classes = partial(Case, shape=(19,), loss=nn.CrossEntropyLoss())
    return {
        "cross_entropy": loss(classes(nn.Linear(19, 19))),
        "cross_entropy_confident": loss(classes(nn.Linear(19, 19), prepare=wide)),
        "cross_entropy_double": loss(classes(nn.Linear(19, 3), dtype=torch.float64)),
        "mse": loss(Case(nn.Linear(19, 19), (19,))),
        "mse_rows": loss(Case(nn.Linear(4, 5), (3, 4))),
        "mse_double": loss(Case(nn.Linear(19, 3), (19,), dtype=torch.float64)),
    }


def optimizer_cases() -> dict[str, Record]:
    def case(optimizer: Callable[..., torch.optim.Optimizer], **settings: object) -> Case:
        return Case(perceptron(), (4,), optimizer=partial(optimizer, **settings))

    def precise(optimizer: Callable[..., torch.optim.Optimizer], **settings: object) -> Case:
        return replace(case(optimizer, **settings), dtype=torch.float64)

    return {
        "sgd": steps(case(SGD, lr=0.1)),
        "sgd_defaults": steps(precise(SGD)),
        "sgd_weight_decay": steps(case(SGD, lr=0.1, weight_decay=0.2)),
        "sgd_momentum": steps(case(SGD, lr=0.1, momentum=0.9)),
        "sgd_dampening": steps(case(SGD, lr=0.1, momentum=0.9, dampening=0.3, weight_decay=0.2)),
        "sgd_idle_dampening": steps(case(SGD, lr=0.1, dampening=0.3)),
        "sgd_nesterov": steps(case(SGD, lr=0.1, momentum=0.9, weight_decay=0.2, nesterov=True)),
        "adam": steps(case(Adam, lr=0.05)),
        "adam_defaults": steps(precise(Adam)),
        "adam_betas": steps(case(Adam, lr=0.05, betas=(0.5, 0.8))),
        "adam_zero_betas": steps(case(Adam, lr=0.05, betas=(0.0, 0.0))),
        "adam_eps": steps(case(Adam, lr=0.05, eps=0.1)),
        "adam_weight_decay": steps(case(Adam, lr=0.05, weight_decay=0.2)),
        "adamw": steps(case(AdamW, lr=0.05, betas=(0.5, 0.8), eps=0.1, weight_decay=0.2)),
        "adamw_defaults": steps(precise(AdamW)),
        "cosine": fit(precise(AdamW, lr=0.05), partial(CosineAnnealingLR, T_max=6)),
        "cosine_short": fit(
            precise(AdamW, lr=0.05), partial(CosineAnnealingLR, T_max=3, eta_min=0.01)
        ),
    }
