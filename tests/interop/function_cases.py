"""Runs a list of functions in PyTorch, for the comparison in tests/trace/function_parity.hpp.

A case stores its inputs as "input0", "input1" and so on. A function's value is stored under its
name, and each derivative has one more prime after it. The inputs are floats, and the arithmetic is
in double.
"""

from collections.abc import Callable, Mapping, Sequence
from functools import partial

import torch
from networks import Source, Tensors
from recording import Record, leaf
from torch import Tensor

Function = Callable[..., Tensor]
Inputs = Callable[[Source], Sequence[Tensor]]


def weighted_sum(rows: Tensor) -> Tensor:
    """The weights are those of `weights_for` in the C++ half."""
    row, column = torch.arange(rows.shape[0])[:, None], torch.arange(rows.shape[1])
    return (rows * (((7 * row + 3 * column) % 11 - 5) / 4 + 0.125)).sum()


def derivative(rows: Tensor, inputs: Sequence[Tensor]) -> Tensor:
    """Returns the gradients of the rows' weighted sum side by side, with a row for each sample."""
    reals = [x for x in inputs if x.is_floating_point()]
    gradients: Sequence[Tensor] = [torch.zeros_like(x) for x in reals]
    if rows.requires_grad:
        total = weighted_sum(rows)
        gradients = torch.autograd.grad(total, reals, create_graph=True, materialize_grads=True)
    return torch.cat([each.reshape(len(each), -1) for each in gradients], dim=1)


def record(
    inputs: Inputs, listed: Mapping[str, Function], orders: Callable[[str], int], name: str
) -> Tensors:
    given = inputs(Source(name))
    kept = {f"input{i}": x.clone() for i, x in enumerate(given)}
    x = [leaf(each.double() if each.is_floating_point() else each) for each in given]
    samples = len(x[0])
    for key, function in listed.items():
        y = function(*x)
        kept[key] = y.detach().clone()
        if not (y.is_floating_point() and any(each.requires_grad for each in x)):
            continue
        has_batch = function(*(torch.cat([each, each]) for each in x)).shape != y.shape
        rows = y.reshape(samples, -1) if has_batch else y.reshape(1, -1).expand(samples, -1)
        for order in range(1, orders(key) + 1):
            rows = derivative(rows, x)
            kept[key + "'" * order] = rows.detach().clone()
    return kept


def functions(
    inputs: Inputs,
    listed: Mapping[str, Function],
    order: int = 2,
    orders: Mapping[str, int] | None = None,
) -> Record:
    """Every function takes all the inputs, which have the batch on axis 0.

    Derivatives are stored up to `order`, or up to the order that `orders` gives for a function.
    """
    return partial(record, inputs, listed, lambda key: (orders or {}).get(key, order))
