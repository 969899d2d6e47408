"""The cases of tests/trace/function_loss_test.cpp: losses that are written as functions."""

from collections.abc import Callable
from functools import partial

import torch
from networks import Source
from recording import SAMPLES, Case, Record, Run, record
from torch import Tensor, nn
from torch.nn import functional

# A loss takes the logits, the hidden layer, the labels, and real targets with the logits' shape.
Loss = Callable[[Tensor, Tensor, Tensor, Tensor], Tensor]


def focal(logits: Tensor, _hidden: Tensor, labels: Tensor, _y: Tensor) -> Tensor:
    log_p = logits.log_softmax(1).gather(1, labels.unsqueeze(1))
    return -((1 - log_p.exp()) ** 2) * log_p


def two_outputs(logits: Tensor, hidden: Tensor, labels: Tensor, y: Tensor) -> Tensor:
    entropy = functional.cross_entropy(logits, labels, reduction="none")
    return entropy + 0.3 * hidden.square().sum(1) * y.abs().amax(1)


def contrastive(logits: Tensor, _hidden: Tensor, _labels: Tensor, y: Tensor) -> Tensor:
    scores = functional.normalize(logits, dim=1) @ y.T / 0.5
    return functional.cross_entropy(scores, torch.arange(len(y)), reduction="none")


def three_steps(loss: Loss, run: Run) -> None:
    labels = Source("labels").labels(SAMPLES, 3)
    first, activation, last = run.network.children()
    optimizer = run.optimizer()
    losses = []
    for _ in range(3):
        optimizer.zero_grad()
        hidden = activation(first(*run.x))
        losses.append(loss(last(hidden), hidden, labels, run.y).mean())
        torch.autograd.backward(losses[-1])
        optimizer.step()
    run.keep({"labels": labels, "losses": torch.stack(losses)})
    run.keep(run.network.state_dict(), "trained/")


def cases() -> dict[str, Record]:
    case = Case(nn.Sequential(nn.Linear(4, 5), nn.Tanh(), nn.Linear(5, 3)), (4,))
    losses: list[Loss] = [focal, two_outputs, contrastive]
    return {loss.__name__: partial(record, case, [partial(three_steps, loss)]) for loss in losses}
