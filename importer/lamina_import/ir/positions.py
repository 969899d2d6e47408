"""Builds ranges of indices, and recognises the values that are computed from those alone.

transformers makes its attention masks by indexing with ranges. Knowing that such an index picks
every element in order turns the indexing into a reshape.
"""

from typing import NamedTuple

import numpy as np
import sympy

from . import dims
from .dims import Dim
from .value import Kind, Value, constant


def arange(count: Dim) -> Value:
    if dims.is_static(count):
        return constant(np.arange(count))
    return Value("arange", (), (count,), Kind.INT64)


class Ramp(NamedTuple):
    """Describes integers that are `start` plus the sum of each index times its axis's step."""

    start: Dim
    steps: tuple[Dim, ...]

    def is_never_negative(self) -> bool:
        return all(sympy.sympify(term).is_nonnegative for term in (self.start, *self.steps))


def ramp_of(x: Value) -> Ramp | None:
    if x.varies or x.kind not in (Kind.INT32, Kind.INT64):
        return None
    match x.op:
        case "arange":
            return Ramp(0, (1,))
        case "number" | "size":
            return Ramp(x["value" if x.op == "number" else "extent"], ())
        case "constant":
            return _fitted(x)
        case "add" | "sub" | "mul" | "expand" | "cast" | "reshape":
            ramps = [ramp for operand in x.inputs if (ramp := ramp_of(operand)) is not None]
            return _combined(x, ramps) if len(ramps) == len(x.inputs) else None
    return None


def counts_up(index: Value) -> bool:
    """Returns whether the elements are 0, 1, 2 and so on, in row-major order."""
    steps = (0 if n == 1 else dims.product(index.shape[i + 1 :]) for i, n in enumerate(index.shape))
    return ramp_of(index) == Ramp(0, tuple(steps))


def _fitted(x: Value) -> Ramp | None:
    data = x["stored"].data.astype(np.int64)
    start = int(data.flat[0])
    steps = [int(data.take(1, i).flat[0]) - start if n > 1 else 0 for i, n in enumerate(data.shape)]
    grids = np.indices(data.shape, sparse=True)
    fitted = start + sum(step * grid for step, grid in zip(steps, grids, strict=True))
    return Ramp(start, tuple(steps)) if (data == fitted).all() else None


def _combined(x: Value, ramps: list[Ramp]) -> Ramp | None:
    if x.op == "reshape":
        before = x.inputs[0].shape
        if dims.without_ones(before) != dims.without_ones(x.shape):
            return None
        kept = (step for step, n in zip(ramps[0].steps, before, strict=True) if n != 1)
        return Ramp(ramps[0].start, tuple(0 if n == 1 else next(kept) for n in x.shape))

    rows = [np.array([r.start, *[0] * (x.rank - len(r.steps)), *r.steps], object) for r in ramps]
    if x.op == "mul":
        factor, other = sorted(rows, key=lambda row: any(step != 0 for step in row[1:]))
        if any(step != 0 for step in factor[1:]):
            return None
        terms = other * factor[0]
    else:
        terms = rows[0] - rows[1] if x.op == "sub" else sum(rows[1:], rows[0])
    start, *steps = map(dims.tidy, terms)
    return Ramp(start, tuple(steps))
