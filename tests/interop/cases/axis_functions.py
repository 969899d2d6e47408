"""The cases of tests/trace/{reductions,rearrangements,products}_test.cpp."""

import math

import torch
from function_cases import Function, functions
from networks import Source
from recording import Record
from torch import Tensor
from torch.nn import functional
from torch.nn.functional import conv1d, conv2d, pad
from torch.nn.functional import interpolate as resize

INF, NAN = math.inf, math.nan
PICTURES = (2, 2, 3, 4)


def wide(x: Tensor) -> Tensor:
    return x[..., :1].expand_as(x)


def matrix(y: Tensor) -> Tensor:
    return y.sum(0)[1]


def filters(y: Tensor) -> Tensor:
    return y.sum(0).transpose(0, 1).reshape(3, 2, 2, 2)


def rows(x: Tensor) -> Tensor:
    return x[:, 1, 0]


def similarity(x: Tensor) -> Tensor:
    return rows(x) @ rows(x).T


REDUCTIONS: dict[str, Function] = {
    "sum": lambda x: x.sum(1),
    "sum_apart": lambda x: (x.sum((-1, 1)) / 4).exp(),
    "mean": lambda x: x.mean((2, 3)).exp(),
    "amax": lambda x: x.amax(2).square(),
    "amax_apart": lambda x: x.amax((1, 3)),
    "amin": lambda x: x.amin((-1, -2)).square(),
    "var": lambda x: x.var(-1),
    "var_biased": lambda x: x.var((1, 2), correction=0),
    "logsumexp": lambda x: x.logsumexp(3),
    "logsumexp_apart": lambda x: x.logsumexp((1, 3)),
    "argmax": lambda x: x.argmax(3),
    "argmin": lambda x: x.argmin(-2),
    "cumsum": lambda x: x.cumsum(2).square(),
    "normalize": lambda x: functional.normalize(x, dim=3),
    "normalize_1": lambda x: functional.normalize(x, 1, 2, 0.75),
    "normalize_3": lambda x: functional.normalize(x, 3, eps=0.5),
    "normalize_inf": lambda x: functional.normalize(x, INF, 3, 0.25),
    "count": lambda x: (x > 0).sum((1, 2)),
    "running_count": lambda x: (x > 0).cumsum(-1),
    "least_integer": lambda x: ((x > 0).int() - 3).amin((1, 2)),
    "first_byte": lambda x: (x > 0).byte().argmin(3),
}

REARRANGEMENTS: dict[str, Function] = {
    "unsqueeze": lambda x, ids: x[..., None],
    "squeeze_all": lambda x, ids: x,
    "flatten": lambda x, ids: x.flatten(1, 2).exp(),
    "flatten_batch": lambda x, ids: x.flatten(0, 1).exp(),
    "unflatten_batch": lambda x, ids: x.flatten(0, 1),
    "unflatten": lambda x, ids: x.unflatten(-1, (-1, 2)),
    "transpose": lambda x, ids: x.transpose(1, -1).exp(),
    "permute": lambda x, ids: x.permute(0, 2, -1, 1).flatten(1),
    "expand_as": lambda x, ids: wide(x).exp(),
    "flip": lambda x, ids: x.flip(1, -1).exp(),
    "select": lambda x, ids: x[:, :, -1].exp(),
    "slice": lambda x, ids: x[..., -3:100:2].exp(),
    "slice_clamped": lambda x, ids: x[:, :, -9:-1],
    "chunk": lambda x, ids: x.chunk(2, 2)[1],
    "chunk_fewer": lambda x, ids: x.chunk(3, 3)[0] * x.chunk(3, 3)[1],
    "split": lambda x, ids: x.split([1, 2, 1], -1)[1].exp(),
    "cat": lambda x, ids: torch.cat([x[..., 2:], wide(x), x[..., :2]], 3).exp(),
    "cat_promotes": lambda x, ids: torch.cat([ids, x[..., :2]], -1),
    "stack": lambda x, ids: torch.stack([x[..., :2], x[..., 2:]], 2).exp(),
    "pad": lambda x, ids: pad(x, (1, -2, 0, 1), value=0.5).exp(),
    "pad_integers": lambda x, ids: pad(ids, (0, 1), value=-7),
    "reflect": lambda x, ids: pad(x, (3, -2, 1, 2), "reflect").exp(),
    "replicate": lambda x, ids: pad(x, (-1, 2, 2, 0), "replicate").exp(),
    "circular": lambda x, ids: pad(x, (2, -1, 1, 1), "circular").exp(),
    "nearest": lambda x, ids: resize(x, (6, 3)).exp(),
    "bilinear": lambda x, ids: resize(x, (5, 3), mode="bilinear").exp(),
    "corners": lambda x, ids: resize(x, (1, 7), None, "bilinear", True),
    "linear": lambda x, ids: resize(x.flatten(2), 7, mode="linear"),
    "trilinear": lambda x, ids: resize(x[:, None], (3, 2, 5), mode="trilinear"),
    "gather": lambda x, ids: x.gather(3, ids.long()).exp(),
    "gather_less": lambda x, ids: x.gather(2, ids.long()).exp(),
    "gather_broadcast": lambda x, ids: wide(x).gather(3, ids.long()).exp(),
    "gather_integers": lambda x, ids: ids.gather(2, ids.long()),
    "index_select": lambda x, ids: x[:, :, [2, 0, 2, 2]].exp(),
    "scatter_add": lambda x, ids: x.scatter_add(3, ids.long(), wide(x)[..., :2]).exp(),
    "scatter_less": lambda x, ids: wide(x).scatter_add(2, ids.long(), x[..., :2]).exp(),
    "embedding": lambda x, ids: functional.embedding(ids, x.mean((0, 1))).exp(),
    "tril": lambda x, ids: x.tril().exp(),
    "triu": lambda x, ids: x.triu(2) + x.triu(-1),
}

PRODUCTS: dict[str, Function] = {
    "stacks": lambda x, y: x @ y.mT,
    "one_right": lambda x, y: x @ matrix(y).T,
    "one_left": lambda x, y: matrix(y).T @ x,
    "stretched": lambda x, y: x[:, :1].mT @ y,
    "lower_rank": lambda x, y: x @ y.sum(0).mT,
    "outer": lambda x, y: x[..., :1] @ y[:, :, 1:2],
    "broadcast": lambda x, y: wide(x) @ y.mT,
    "vector_right": lambda x, y: x @ matrix(y)[0],
    "vector_left": lambda x, y: matrix(y)[:, 1] @ x,
    "dot": lambda x, y: matrix(y)[0] @ x.sum((0, 1, 2)) / 4,
    "linear": lambda x, y: functional.linear(x, matrix(y), matrix(y)[:, 1]),
    "linear_vector": lambda x, y: functional.linear(matrix(y)[0], matrix(y)),
    "conv2d": lambda x, y: conv2d(x, filters(y), matrix(y)[:, 1], 2, 1),
    "conv2d_same": lambda x, y: conv2d(pad(x, (1, 2, 1, 1)), y.sum(0)[:, None], groups=2),
    "conv1d": lambda x, y: conv1d(x.flatten(2), filters(y).flatten(2), matrix(y)[:, 1], dilation=2),
}

ACROSS_SAMPLES: dict[str, Function] = {
    "sum": lambda x: x.sum(0).exp(),
    "mean": lambda x: x.mean((0, 2)).exp(),
    "amax": lambda x: x.amax().square(),
    "var": lambda x: x.var(0),
    "logsumexp": lambda x: x.logsumexp((0, 3)),
    "argmin": lambda x: x.argmin(0),
    "cumsum": lambda x: x.cumsum(0).exp(),
    "normalize": lambda x: functional.normalize(x, dim=0),
    "flip": lambda x: x * x.flip(0),
    "cat": lambda x: torch.cat([x, x.flip(1)]).exp(),
    "cat_constant": lambda x: torch.cat([rows(x), rows(x).mean(0)[None]]).logsumexp(0),
    "stack": lambda x: torch.cat([rows(x), -rows(x)]).exp(),
    "contrastive": lambda x: similarity(x).logsumexp(1),
    "triangle": lambda x: similarity(x).tril() @ rows(x),
    "covariance": lambda x: rows(x).T @ rows(x),
    "neighbour": lambda x: rows(x)[similarity(x).argmin(1)].exp(),
    "gather": lambda x: rows(x).gather(0, similarity(x).argmin(1)[:, None]).exp(),
    "histogram": lambda x: rows(x).mean(0).scatter_add(0, rows(x).argmax(1), rows(x)[:, 0]).exp(),
    "time_major": lambda x: x.cumsum(1).exp(),
}


def ties(source: Source) -> list[Tensor]:
    x = source.uniform((1, 2, 3, 4)).round()
    x[0, 0, 1] = 0
    x[0, 1, 2] = torch.tensor([1, -1, 1, 0])
    return [x]


def with_nan(source: Source) -> list[Tensor]:
    x = source.uniform((1, 2, 3, 4))
    x[0, 0, 0, 1:3] = NAN
    return [x]


def with_infinities(source: Source) -> list[Tensor]:
    x = source.uniform((1, 2, 3, 4))
    x[0, :, 0] = -INF
    x[0, 0, 1, 2] = -INF
    x[0, 1, 2, 1] = INF
    return [x]


def with_ids(source: Source) -> list[Tensor]:
    return [source.uniform(PICTURES), source.labels(24, classes=3).reshape(2, 2, 3, 2).int()]


def cases() -> dict[str, Record]:
    return {
        "reductions": functions(lambda source: [source.uniform(PICTURES)], REDUCTIONS),
        "ties": functions(ties, REDUCTIONS, order=1),
        "nan": functions(with_nan, REDUCTIONS, order=1),
        # The variance of infinities is NaN. So is its gradient, which PyTorch makes infinite.
        "infinities": functions(with_infinities, REDUCTIONS, 1, {"var": 0, "var_biased": 0}),
        "rearrangements": functions(with_ids, REARRANGEMENTS),
        "products": functions(
            lambda source: [source.uniform(PICTURES) / 2 for _ in "xy"], PRODUCTS
        ),
        "across_samples": functions(lambda source: [source.uniform((3, 2, 3, 4))], ACROSS_SAMPLES),
    }
