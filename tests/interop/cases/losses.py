"""The cases of tests/losses/pytorch*_test.cpp."""

from functools import partial

import torch
from networks import Source, wide
from recording import Case, Record, Run, loss, record
from torch import Tensor, nn


class ClassesLast(nn.CrossEntropyLoss):
    """For logits of (batch, length, classes)."""

    def forward(self, logits: Tensor, target: Tensor) -> Tensor:
        return super().forward(logits.movedim(-1, 1), target)


def rising(count: int) -> Tensor:
    return (2 + torch.arange(count)) / 8


def labels(source: Source, shape: torch.Size, axis: int = -1, ignored: int = -100) -> Tensor:
    """Every fourth is ignored."""
    places = list(shape)
    classes = places.pop(axis)
    drawn = source.labels(shape.numel() // classes, classes)
    drawn[1::4] = ignored
    return drawn.reshape(places)


def row_labels(source: Source, shape: torch.Size) -> Tensor:
    return source.labels(*shape)


def probabilities(source: Source, shape: torch.Size) -> Tensor:
    return (3 * source.uniform(shape)).softmax(-1)


def chances(source: Source, shape: torch.Size) -> Tensor:
    """A third are 0, and a third are 1."""
    return source.uniform(shape, -1, 2).clamp(0, 1)


def score_channels(run: Run) -> None:
    """Run.score, with the accuracy along the first axis of a sample. It needs equal extents."""
    run.score()
    hits = run.network(*run.x).argmax(1) == run.y
    run.keep({"accuracy": hits.double().sum().reshape(1) / (run.y >= 0).sum()})


def by_channels(case: Case) -> Record:
    return partial(record, case, [score_channels, Run.three_steps])


def cases() -> dict[str, Record]:
    entropy, binary = nn.CrossEntropyLoss, nn.BCEWithLogitsLoss
    row = partial(Case, nn.Linear(19, 19), (19,))
    rows = partial(Case, nn.Linear(4, 5), (5, 4))
    image = partial(Case, nn.Linear(4, 3), (3, 3, 4))
    channels = partial(labels, axis=1)
    return {
        "cross_entropy": loss(row(loss=entropy())),
        "cross_entropy_confident": loss(row(loss=entropy(), prepare=wide)),
        "cross_entropy_double": loss(Case(nn.Linear(19, 3), (19,), torch.float64, loss=entropy())),
        "cross_entropy_weight": loss(row(loss=entropy(rising(19)), target=labels)),
        "cross_entropy_smoothing": loss(row(loss=entropy(label_smoothing=0.125))),
        "cross_entropy_options": loss(
            row(
                loss=entropy(rising(19), ignore_index=3, label_smoothing=0.25),
                target=partial(labels, ignored=3),
            )
        ),
        "cross_entropy_soft": loss(
            row(loss=entropy(rising(19), label_smoothing=0.25), target=probabilities)
        ),
        "cross_entropy_sequence": loss(
            rows(loss=ClassesLast(rising(5), label_smoothing=0.25), target=labels)
        ),
        "cross_entropy_channels": by_channels(rows(loss=entropy(), target=channels)),
        "cross_entropy_image": by_channels(
            image(loss=entropy(rising(3), label_smoothing=0.25), target=channels)
        ),
        "bce": loss(rows(loss=binary(), target=chances, prepare=wide)),
        "bce_one_weight": loss(rows(loss=binary(pos_weight=torch.tensor([3.0])), target=chances)),
        "bce_weights": loss(rows(loss=binary(pos_weight=rising(5)), target=chances)),
        "bce_channel_weights": loss(
            rows(loss=binary(pos_weight=rising(5)[:, None]), target=chances)
        ),
        "margin": loss(row(loss=nn.MultiMarginLoss(), target=row_labels)),
        "margin_options": loss(row(loss=nn.MultiMarginLoss(2, 0.5, rising(19)), target=row_labels)),
        "l1": loss(row(loss=nn.L1Loss())),
        "huber": loss(row(loss=nn.HuberLoss())),
        "huber_delta": loss(row(loss=nn.HuberLoss(delta=0.25))),
        "mse": loss(row()),
        "mse_rows": loss(rows()),
        "mse_double": loss(Case(nn.Linear(19, 3), (19,), dtype=torch.float64)),
    }
