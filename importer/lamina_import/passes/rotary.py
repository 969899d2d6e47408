"""Recovers `rotary_embedding` from x cos(a) + rotate_half(x) sin(a), as Llama computes it."""

from collections import Counter

import numpy as np

from ..ir import dims, parts, views
from ..ir.positions import counts_up
from ..ir.value import Kind, Value
from .algebra import either_order


def recover(value: Value, _: Counter[Value]) -> Value | None:
    for straight, turned in either_order(value, "add"):
        for x, cosine in either_order(straight, "mul"):
            for rotated, sine in either_order(turned, "mul"):
                if x.rank < 3 or x.shape != value.shape or not _is_rotated_half(rotated, x):
                    continue
                if base := _base(cosine, sine, x.shape[-2:]):
                    attributes = {"axes": (x.rank - 2, x.rank - 1), "base": base}
                    return Value("rotary_embedding", (x,), x.shape, x.kind, attributes)
    return None


def _is_same(a: Value, b: Value) -> bool:
    """Compares a value with one that was just built from the same operand."""
    if a is b:
        return True
    is_alike = (a.op, a.shape, a.attributes) == (b.op, b.shape, b.attributes)
    return is_alike and a.op in ("slice", "permute", "reshape") and _is_same(*a.inputs, *b.inputs)


def _is_rotated_half(rotated: Value, x: Value) -> bool:
    width = x.shape[-1]
    if rotated.op != "cat" or rotated.axes != (x.rank - 1,) or len(rotated.inputs) != 2:
        return False
    negated, first = rotated.inputs
    if negated.op != "neg" or not dims.is_static(width) or width % 2:
        return False
    halves = parts.slice_(x, -1, 0, width // 2), parts.slice_(x, -1, width // 2)
    return _is_same(first, halves[0]) and _is_same(negated.inputs[0], halves[1])


def _plain(x: Value, shape: dims.Shape) -> Value | None:
    """Returns what `x` is a broadcast or a reshape of, if both have only these last axes."""
    x = views.unexpanded(x)
    for candidate in (x.inputs[0], x) if x.op == "reshape" else (x,):
        if all(each.shape == dims.with_rank(shape, each.rank) for each in (x, candidate)):
            return candidate
    return None


def _base(cosine: Value, sine: Value, shape: dims.Shape) -> float | None:
    """Returns the base of the frequencies, if the angles are those that Lamina computes."""
    cos, sin = _plain(cosine, shape), _plain(sine, shape)
    if not cos or not sin or (cos.op, sin.op) != ("cos", "sin") or cos.inputs != sin.inputs:
        return None
    (angles,) = cos.inputs
    if angles.op != "cat" or angles.axes != (angles.rank - 1,) or len(angles.inputs) != 2:
        return None
    half, other = angles.inputs
    length, count = shape[0], shape[1] // 2
    for column, row in either_order(half, "mul") if half is other and count > 1 else ():
        is_column = column.shape == dims.with_rank((length, 1), column.rank)
        frequencies = _plain(row, (count,))
        while column.op == "reshape" or (column.op == "cast" and column.kind is Kind.REAL):
            column = column.inputs[0]
        if not (is_column and counts_up(column) and frequencies and frequencies.op == "constant"):
            continue
        stored = frequencies["stored"]
        if stored.trained or stored.data.min() <= 0:
            return None
        base = float(f"{float(stored.data.flat[-1]) ** (count / (1 - count)):.5g}")
        expected = base ** (-np.arange(count) / count)
        return base if np.allclose(stored.data.ravel(), expected, rtol=5e-7, atol=0) else None
    return None
