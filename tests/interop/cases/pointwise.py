"""The cases of tests/trace/pointwise_test.cpp."""

import math

import torch
from function_cases import Function, Inputs, functions
from networks import Source
from recording import Record
from torch import Tensor
from torch.nn import functional

INF, NAN = math.inf, math.nan


def hardsigmoid(x: Tensor) -> Tensor:
    """PyTorch's own derivative is 1 / 6 rounded to a float, and cannot be differentiated again."""
    return torch.where(x.abs() < 3, (x + 3) / 6, functional.hardsigmoid(x.detach()))


UNARY: dict[str, Function] = {
    **{
        name: getattr(torch, name)
        for name in (
            *("neg", "abs", "sign", "floor", "ceil", "round", "square", "sqrt", "rsqrt"),
            *("reciprocal", "exp", "expm1", "log", "log1p", "sin", "cos", "tanh", "erf", "isnan"),
        )
    },
    **{
        name: getattr(functional, name)
        for name in ("relu", "leaky_relu", "elu", "gelu", "silu", "softplus", "hardswish")
    },
    "sigmoid": torch.sigmoid,
    "hardsigmoid": hardsigmoid,
    "leaky_relu_2": lambda x: functional.leaky_relu(x, 2),
    "elu_half": lambda x: functional.elu(x, 0.5),
    "gelu_tanh": lambda x: functional.gelu(x, approximate="tanh"),
    "softplus_options": lambda x: functional.softplus(x, beta=2, threshold=1.5),
    "clamp": lambda x: x.clamp(-0.5, 1),
    "clamp_crossed": lambda x: x.clamp(1, -0.5),
    **{f"x^{n}": (lambda x, n=n: x**n) for n in (0, 1, 2, 3, 4, 5, 0.5, -0.5, -1, -2, 1.5)},
    "2^x": lambda x: 2**x,
    "zeros_like": torch.zeros_like,
    "ones_like": torch.ones_like,
    "full_like": lambda x: torch.full_like(x, 2.5),
}

BINARY: dict[str, Function] = {
    "add": torch.add,
    "subtract": torch.sub,
    "multiply": torch.mul,
    "divide": torch.div,
    "numbers": lambda x, y: (2 - x) * 3 + 1.5 / y - x / 4,
    "maximum": torch.maximum,
    "minimum": torch.minimum,
    "pow": torch.pow,
    "less": torch.lt,
    "greater": torch.gt,
    "less_equal": torch.le,
    "greater_equal": torch.ge,
    "equal": lambda x, y: x - y == 0,
    "not_equal": lambda x, y: x - y != 0,
    "logic": lambda x, y: (x > 0) & (y < 1) | ~(x >= -1),
    "logic_of_reals": lambda x, y: torch.logical_and(x, y) | x.logical_not(),
    "where": lambda x, y: torch.where(x > y, x * y, y),
    "where_number": lambda x, y: torch.where(x > y, 0.5, x),
    "where_integers": lambda x, y: torch.where(x > y, 1, 0),
    "masked": lambda x, y: x * (y > 0),
    "clamp": lambda x, y: x.clamp(y, torch.ones_like(y)),
    "clamp_above": lambda x, y: x.clamp(torch.zeros_like(y), y),
    "assignments": lambda x, y: ((x + y) * y - y) / y,
    "softmax": lambda x, y: (x + y).softmax(1),
    "log_softmax": lambda x, y: (x + y).log_softmax(-1),
}

INTEGERS: dict[str, Function] = {
    "add": lambda x, n, b: n + b,
    "wraps": lambda x, n, b: b * 3 - 7,
    "times_reals": lambda x, n, b: n * x,
    "maximum": lambda x, n, b: torch.maximum(n, b),
    "minimum": lambda x, n, b: b.clamp(max=100),
    "clamp": lambda x, n, b: n.clamp(-2, 3),
    "unary": lambda x, n, b: n.abs() * n.sign() + n.relu() - n.square() + (-n).round().floor(),
    "pow": lambda x, n, b: n**5 + n**0,
    "reals_to_integers": lambda x, n, b: x**n,
    "half": lambda x, n, b: n > 0.5,
    "isnan": lambda x, n, b: n.isnan(),
    "where": lambda x, n, b: torch.where(n > 0, n, -1),
    "where_mixed": lambda x, n, b: torch.where(n != 0, n, x),
    "to_bool": lambda x, n, b: b.bool(),
    "to_bytes": lambda x, n, b: n.byte(),
    "to_int32": lambda x, n, b: (x * 3).int(),
    "to_int64": lambda x, n, b: (n > 0).long(),
    "full_like": lambda x, n, b: torch.full_like(n, -3) + torch.ones_like(b) + torch.zeros_like(n),
    "one_hot": lambda x, n, b: functional.one_hot(n.abs().long(), 6),
    "positions": lambda x, n, b: torch.arange(4)[None],
    "positions_in_batch": lambda x, n, b: torch.arange(len(x)),
}


def cross_entropy(x: Tensor, target: Tensor, ignore: int = -100, smooth: float = 0) -> Tensor:
    return functional.cross_entropy(
        x, target, reduction="none", ignore_index=ignore, label_smoothing=smooth
    )


LOSSES: dict[str, Function] = {
    "labels": lambda x, p, n: cross_entropy(x, n),
    "ignored": lambda x, p, n: cross_entropy(x, n.clamp(min=1), ignore=1),
    "smoothed": lambda x, p, n: cross_entropy(x, n, smooth=0.25),
    "probabilities": lambda x, p, n: cross_entropy(x, p),
    "smoothed_probabilities": lambda x, p, n: cross_entropy(x, p, smooth=0.25),
    "binary": lambda x, p, n: functional.binary_cross_entropy_with_logits(x, p, reduction="none"),
    "mse": lambda x, p, n: functional.mse_loss(x, p, reduction="none"),
    "kl": lambda x, p, n: functional.kl_div(x, p, reduction="none"),
    "kl_of_logs": lambda x, p, n: functional.kl_div(x, p, reduction="none", log_target=True),
    "kl_of_zeros": lambda x, p, n: functional.kl_div(x, p.floor().detach(), reduction="none"),
    "softmax": lambda x, p, n: x.softmax(1),
    "log_softmax": lambda x, p, n: x.log_softmax(1),
}


def binary_by_definition(x: Tensor, p: Tensor, _: Tensor) -> Tensor:
    """PyTorch's own loss is NaN for a logit of minus infinity, where this is infinite."""
    return -p * functional.logsigmoid(x) - (1 - p) * functional.logsigmoid(-x)


def kl_with_zeros(x: Tensor, p: Tensor, _: Tensor) -> Tensor:
    """PyTorch's own gradient for a target of 0 is NaN, where this is that of -p x."""
    return p * (p.masked_fill(p == 0, 1).log() - x)


def given(*inputs: list[list[float]]) -> Inputs:
    return lambda _: [torch.tensor(each, dtype=torch.float32) for each in inputs]


def integers(source: Source) -> list[Tensor]:
    n = torch.tensor([[0, 1, -1, 5], [-4, 2, 3, 0]], dtype=torch.int32)
    b = torch.tensor([[0, 1, 255, 100], [128, 2, 101, 7]], dtype=torch.uint8)
    return [source.uniform((2, 4), 0.5, 2), n, b]


def logits(source: Source) -> list[Tensor]:
    labels = torch.tensor([[0, 2], [-100, 1]])
    return [source.uniform((2, 3, 2), -3, 3), source.uniform((2, 3, 2), 0.1, 1), labels]


def huge_logits(source: Source) -> list[Tensor]:
    x = torch.tensor([[[1000, 0], [0, 0], [-1000, 0]], [[50, -100], [-50, 100], [0, 100.0]]])
    return [x, *logits(source)[1:]]


def masked_logits(source: Source) -> list[Tensor]:
    x, p, labels = logits(source)
    x[0, 1, 0] = x[1, 0, 0] = x[0, 2, 1] = -INF
    p[0, 0, 0] = p[0, 1, 0] = 0
    return [x, p, labels]


def cases() -> dict[str, Record]:
    # In "extremes", some derivatives are not PyTorch's own where the value is NaN. For hardswish,
    # its scalar and SIMD loops disagree. The two powers have the derivatives of sqrt and rsqrt.
    return {
        "positive": functions(given([[0.3, 0.8, 1.7], [2.2, 3.4, 0.6]]), UNARY),
        "kinks": functions(given([[0, -0.5, 1], [-3, 3, 2.5], [-1.25, -4.5, -1]]), UNARY),
        "extremes": functions(
            given([[1000, -1000, 30], [INF, -INF, NAN]]),
            UNARY | {"hardswish": lambda x: x * hardsigmoid(x)},
            orders={"x^0.5": 0, "x^-0.5": 0},
        ),
        "pairs": functions(given([[0.3, 0.8, 1.7], [2.2, 1.4, 0.6]], [[0.5], [-1.2]]), BINARY),
        "ties": functions(given([[0, 1, -2], [0, 1, 2], [0, 2, 3]], [[0], [1], [2]]), BINARY),
        "non_finite": functions(
            given([[NAN, INF, -INF], [1, NAN, INF], [INF, -INF, 2]], [[0.5], [NAN], [INF]]),
            BINARY,
            order=1,
        ),
        "integers": functions(integers, INTEGERS),
        "losses": functions(logits, LOSSES),
        "huge_logits": functions(huge_logits, LOSSES),
        "masked_logits": functions(
            masked_logits, LOSSES | {"binary": binary_by_definition, "kl": kl_with_zeros}, order=1
        ),
    }
