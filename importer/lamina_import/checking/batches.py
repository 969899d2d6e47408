"""Draws random batches that an imported model can take."""

import math
from collections.abc import Iterator

import numpy as np

from ..ir import dims
from ..ir.graph import Graph
from ..ir.value import Array, Kind, Value

# The dynamic extents are taken from each of these lists in turn, until the file accepts enough.
LENGTHS = (
    (37, 50),
    (64, 96),
    (32, 48),
    (5, 9),
    (128, 128),
    (224, 224),
    (16, 16),
    (4000, 4000),
    (1, 1),
)
# A batch with more elements than this is not tried.
LARGEST = 2**24


def random_batches(graph: Graph) -> Iterator[list[Array]]:
    rng = np.random.default_rng(0)
    shapes = [port.value.shape for port in graph.inputs]
    symbols = dict.fromkeys(n for shape in shapes for n in shape[1:] if not dims.is_static(n))
    limits = _index_limits(graph)
    for attempt, lengths in enumerate(LENGTHS):
        sizes = {symbol: lengths[place % 2] for place, symbol in enumerate(symbols)}
        sizes[graph.batch] = (graph.samples_in_file or 1) * (3, 2)[attempt % 2]
        concrete = [[n if dims.is_static(n) else sizes[n] for n in shape] for shape in shapes]
        if attempt > 1 and max(map(math.prod, concrete)) > LARGEST:
            continue
        yield [
            _draw(rng, port.value, shape, limits.get(port.value["position"]), graph.is_double)
            for port, shape in zip(graph.inputs, concrete, strict=True)
        ]


def _draw(
    rng: np.random.Generator, x: Value, shape: list[int], limit: range | None, is_double: bool
) -> Array:
    if x.kind is Kind.REAL:
        return rng.standard_normal(shape, np.float64 if is_double else np.float32)
    if limit or x.kind is Kind.UINT8:
        limit = limit or range(256)
        return rng.integers(limit.start, limit.stop, shape).astype(x.kind.value)
    # Any other integers are likely to be a mask, which must not hide a whole sequence.
    mask = rng.random(shape) < 0.8
    mask[..., 0] = True
    return mask.astype(x.kind.value)


def _index_limits(graph: Graph) -> dict[int, range]:
    """Returns the valid values of each input that holds indices or lengths, by its position."""
    limits: dict[int, range] = {}
    for value in graph.values():
        if value.is_layer("Embedding"):
            index, valid = value.inputs[0], range(value["layer"].sizes["rows"])
        elif value.op == "embedding":
            index, valid = value.inputs[0], range(value.inputs[1].shape[0])
        elif value.is_layer("LSTM", "GRU") and len(value.inputs) == 2:
            steps = value.shape[1]
            index, valid = value.inputs[1], range(1, 1 + (steps if dims.is_static(steps) else 5))
        else:
            continue
        while index.op in ("reshape", "permute", "cast", "slice"):
            index = index.inputs[0]
        if index.op == "input":
            limits[index["position"]] = min(valid, limits.get(index["position"], valid), key=len)
    return limits
