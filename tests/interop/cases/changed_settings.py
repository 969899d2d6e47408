"""The cases of tests/optim/changed_settings_test.cpp, whose settings change between steps."""

from collections.abc import Callable
from functools import partial

from recording import Case, Record, Run, record
from torch import nn
from torch.optim import SGD, Adadelta, Adagrad, Adam, Optimizer, RMSprop

STEPS = 6

Change = Callable[[int, Optimizer], None]


def six_steps(run: Run, change: Change) -> None:
    """The layers "0" and "2" are a group each, and `change` is called before each step."""
    layers = [layer for layer in run.network.children() if isinstance(layer, nn.Linear)]
    optimizer = run.case.optimizer([{"params": layer.parameters()} for layer in layers])
    for step in range(STEPS):
        change(step, optimizer)
        run.step(optimizer, slice(None))
    run.keep(run.network.state_dict(), "trained/")


def case(optimizer: Callable[..., Optimizer], change: Change) -> Record:
    network = nn.Sequential(nn.Linear(4, 5), nn.Tanh(), nn.Linear(5, 3))
    stage = partial(six_steps, change=change)
    return partial(record, Case(network, (4,), optimizer=optimizer), [stage])


def in_turn(**values: list[object]) -> Change:
    """Gives every group each setting's value for the step."""

    def change(step: int, optimizer: Optimizer) -> None:
        for group in optimizer.param_groups:
            group.update({name: each[step] for name, each in values.items()})

    return change


def staggered(step: int, optimizer: Optimizer) -> None:
    for group, first in zip(optimizer.param_groups, (1, 3), strict=True):
        group["momentum"] = 0.9 if step >= first else 0


def frozen_meanwhile(step: int, optimizer: Optimizer) -> None:
    """Layer "0" is frozen in steps 1 to 3, during which the momentum starts."""
    in_turn(momentum=[0, 0, 0.9, 0.9, 0.9, 0.9])(step, optimizer)
    for parameter in optimizer.param_groups[0]["params"]:
        parameter.requires_grad_(step not in (1, 2, 3))


def cases() -> dict[str, Record]:
    sgd = partial(SGD, lr=0.1, dampening=0.5)
    return {
        "sgd_late": case(sgd, in_turn(momentum=[0, 0, 0.9, 0.9, 0.9, 0.9])),
        "sgd_paused": case(sgd, in_turn(momentum=[0, 0.9, 0.9, 0, 0.9, 0.9])),
        "sgd_groups": case(sgd, staggered),
        "sgd_frozen": case(sgd, frozen_meanwhile),
        "adagrad": case(
            partial(Adagrad, lr=0.1, initial_accumulator_value=0.05),
            in_turn(
                initial_accumulator_value=[0.05, 0.05, 2, 2, 0, 0], lr_decay=[0, 0, 0, 0.3, 0.3, 0]
            ),
        ),
        "rmsprop": case(
            partial(RMSprop, alpha=0.7, eps=0.1),
            in_turn(
                momentum=[0.9, 0.9, 0, 0, 0.5, 0.5], centered=[True, False, False, True, True, True]
            ),
        ),
        "adam": case(
            partial(Adam, lr=0.05, eps=0.1),
            in_turn(betas=[(beta, 0.8) for beta in (0, 0, 0.9, 0.9, 0.5, 0.5)]),
        ),
        "adadelta": case(partial(Adadelta, eps=0.01), in_turn(rho=[0, 0, 0.9, 0.9, 1, 0.5])),
    }
