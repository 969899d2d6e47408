"""The cases of tests/{trace,layers}/conversions_test.cpp."""

import torch
from function_cases import Function, functions
from networks import Source
from recording import Case, Record, layers
from torch import Tensor, nn
from torch.nn.functional import interpolate as resize
from torch.nn.functional import pad

SEQUENCE = (4, 3)


def signed(ids: Tensor) -> Tensor:
    return ids * 5 - 7


FUNCTIONS: dict[str, Function] = {
    "reshape": lambda x, ids: x.reshape(-1, 6, 4).exp(),
    "reshape_rows": lambda x, ids: x.reshape(-1, 8),
    "reshape_scalar": lambda x, ids: x.sum().reshape(1, 1).reshape(()),
    "expand": lambda x, ids: x[:, :1, :, :1].expand(-1, 3, 3, 2).exp(),
    "numel": lambda x, ids: x / (x.shape[1] * x.shape[3]),
    "unfold": lambda x, ids: x.unfold(3, 2, 1).exp(),
    "unfold_apart": lambda x, ids: x.unfold(2, 2, 2).exp(),
    "unfold_dilated": lambda x, ids: x.unfold(-1, 3, 1)[..., ::2].exp(),
    "unfold_integers": lambda x, ids: ids.unfold(2, 2, 1),
    "take": lambda x, ids: x[:, :, torch.tensor([[-3, 2], [-1, 0]])].exp(),
    "take_two": lambda x, ids: x[:, torch.tensor([[1], [-2]]), torch.tensor([[2, -1, 0]])].exp(),
    "take_table": lambda x, ids: x.sum((0, 1))[ids[:, 0] - 3].exp(),
    "take_batch_last": lambda x, ids: x.sum((0, 1))[:, ids[:, 0, 0].T].permute(2, 0, 1),
    "take_samples": lambda x, ids: x[torch.arange(len(x))[:, None], ids[:, 0, 0] - 2].exp(),
    "div": lambda x, ids: signed(ids).div(2, rounding_mode="trunc"),
    "div_floor": lambda x, ids: signed(ids).div(signed(ids.flip(3)), rounding_mode="floor"),
    "div_large": lambda x, ids: (ids.long() + 2**60).div(-3, rounding_mode="floor") + 2**60 // 3,
    "pad_as": lambda x, ids: pad(x[:, :, 1:, 3:], (1, 2, 0, 1)).exp(),
    "nearest_exact": lambda x, ids: resize(x, (5, 3), mode="nearest-exact").exp(),
    "bicubic": lambda x, ids: resize(x / 4, (5, 3), mode="bicubic").exp(),
    "bicubic_corners": lambda x, ids: resize(x / 4, (2, 7), mode="bicubic", align_corners=True),
    "bicubic_scaled": lambda x, ids: resize(x / 4, scale_factor=1.25, mode="bicubic"),
}


class Stateful(nn.Module):
    """Starts an LSTM from a computed state, and a GRU from the state that the LSTM ends with."""

    def __init__(self) -> None:
        super().__init__()
        self.start = nn.Linear(3, 40)
        self.lstm = nn.LSTM(3, 5, num_layers=2, bidirectional=True, batch_first=True)
        self.gru = nn.GRU(10, 5, batch_first=True)

    def forward(self, x: Tensor) -> Tensor:
        h, c = self.start(x[:, 0]).unflatten(1, (8, 5)).transpose(0, 1).chunk(2)
        y, (h, c) = self.lstm(x, (h.contiguous(), c.contiguous()))
        z, last = self.gru(y, c[1:2])
        states = torch.cat([h, c, last]).transpose(0, 1)
        return torch.cat([z.mean(1), states.flatten(1)], dim=1)


def with_ids(source: Source) -> list[Tensor]:
    ids = source.labels(24, classes=3).reshape(2, 2, 3, 2).int()
    return [source.uniform((2, 2, 3, 4)), ids]


def cases() -> dict[str, Record]:
    pools = nn.Sequential(
        nn.AvgPool2d(3, 2, 1, ceil_mode=True, count_include_pad=False),
        nn.Flatten(2),
        nn.AvgPool1d(4, 1, 2, count_include_pad=False),
        nn.Linear(13, 2),
    )
    return {
        "functions": functions(with_ids, FUNCTIONS),
        "states": layers(Case(Stateful(), SEQUENCE, torch.float64)),
        "pools": layers(Case(pools, (3, 5, 6), torch.float64)),
    }
