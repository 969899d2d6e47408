"""The cases of tests/trace/attention_test.cpp, and the decoders of tests/layers/."""

import torch
from function_cases import Function, functions
from networks import Source
from recording import SAMPLES, Case, Record, layers
from torch import Tensor, nn
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.functional import scaled_dot_product_attention

WIDTH = 6


def attend(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    mask: Tensor | None = None,
    scale: float | None = None,
    *,
    causal: bool = False,
) -> Tensor:
    # Only this backend has second derivatives.
    with sdpa_kernel(SDPBackend.MATH):
        return scaled_dot_product_attention(
            q, k, v, mask, is_causal=causal, scale=scale, enable_gqa=q.dim() == 4
        )


def rotate(x: Tensor, base: float) -> Tensor:
    """As in Hugging Face's Llama."""
    length, width = x.shape[-2:]
    frequencies = base ** -(torch.arange(0, width, 2, dtype=x.dtype) / width)
    angles = torch.outer(torch.arange(length, dtype=x.dtype), frequencies).repeat(1, 2)
    first, second = x.chunk(2, -1)
    return x * angles.cos() + torch.cat([-second, first], -1) * angles.sin()


def rotate_neighbours(x: Tensor, base: float) -> Tensor:
    halves = torch.cat([x[..., 0::2], x[..., 1::2]], -1)
    return torch.stack(rotate(halves, base).chunk(2, -1), -1).flatten(-2)


def earlier_keys(mask: Tensor) -> Tensor:
    return torch.ones(mask.shape[-2:], dtype=torch.bool).tril()


FUNCTIONS: dict[str, Function] = {
    "self": lambda q, _k, _m: attend(q, q, q, causal=True),
    "grouped": lambda q, k, _m: attend(q, k, k[..., 1:], scale=0.75),
    "added": lambda q, k, m: attend(q, k, k * k, m),
    "flags": lambda q, k, m: attend(q, k, k * k, (m > 0.25) & earlier_keys(m)),
    "padding": lambda q, k, m: attend(q, k, k * k, m[:, :1, :1] > 0),
    "shared_mask": lambda q, k, m: attend(q, k, k * k, m.sum(0)),
    "shared_keys": lambda q, k, _m: attend(q, k.sum(0, keepdim=True), k),
    "one_head": lambda q, k, m: attend(q[:, 0], k[:, 0], k[:, 1], m[:, 0]),
    "rotary": lambda q, _k, _m: rotate(q, 10000),
    "interleaved": lambda _q, k, _m: rotate_neighbours(k, 50),
}


def operands(source: Source) -> list[Tensor]:
    return [source.uniform(shape) for shape in [(2, 4, 3, 4), (2, 2, 5, 4), (2, 4, 3, 5)]]


class Decoders(nn.Module):
    """One decoder with the defaults and both masks, one with every option, and then the norms."""

    def __init__(self) -> None:
        super().__init__()
        self.plain = nn.TransformerDecoderLayer(WIDTH, 2, 9, dropout=0, batch_first=True)
        self.changed = nn.TransformerDecoderLayer(
            WIDTH, 3, 9, 0, "gelu", 0.01, batch_first=True, norm_first=True, bias=False
        )
        self.rms = nn.RMSNorm(WIDTH, eps=0.1)
        self.whole = nn.RMSNorm((4, WIDTH), elementwise_affine=False)
        self.groups = nn.GroupNorm(2, WIDTH)

    def forward(self, x: Tensor, memory: Tensor, padding: Tensor, unused: Tensor) -> Tensor:
        x = self.plain(
            x, memory, tgt_key_padding_mask=padding != 0, memory_key_padding_mask=unused != 0
        )
        x = self.changed(x, memory, tgt_mask=torch.ones(4, 4, dtype=torch.bool).triu(1))
        y: Tensor = self.groups(self.whole(self.rms(x)).transpose(1, 2))
        return y


def two_sequences(source: Source) -> list[Tensor]:
    sequences = [source.uniform((SAMPLES, length, WIDTH)) for length in (4, 7)]
    return sequences + [(each[..., 0] > 0.4).to(torch.uint8) for each in sequences]


def cases() -> dict[str, Record]:
    return {
        "functions": functions(operands, FUNCTIONS),
        "decoders": layers(Case(Decoders(), (4, WIDTH), inputs=two_sequences)),
    }
