"""Looks through arithmetic with numbers, so that a pattern matches however it is written."""

from collections.abc import Iterator, Sequence

import numpy as np
from numpy.polynomial import Polynomial

from ..ir.value import Kind, Value


def number_in(x: Value) -> float | None:
    return x["value"] if x.op == "number" and x.kind is Kind.REAL else None


def either_order(x: Value, op: str) -> Iterator[tuple[Value, Value]]:
    """Yields the operands of a commutative operation both ways round, if `x` is one."""
    if x.op == op:
        yield x.inputs[0], x.inputs[1]
        yield x.inputs[1], x.inputs[0]


def unscaled(x: Value) -> tuple[Value, float]:
    """Returns the value and the factor whose product is `x`."""
    total = 1.0
    while step := _last_factor(x):
        x, total = step[0], total * step[1]
    return x, total


def _last_factor(x: Value) -> tuple[Value, float] | None:
    for other, operand in either_order(x, "mul"):
        if (factor := number_in(operand)) is not None:
            return other, factor
    if x.op == "div" and (divisor := number_in(x.inputs[1])):
        return x.inputs[0], 1 / divisor
    return None


def unshifted(x: Value) -> tuple[Value, float]:
    """Returns the value and the number whose sum is `x`."""
    for other, operand in either_order(x, "add"):
        if (shift := number_in(operand)) is not None:
            return other, shift
    return x, 0.0


def is_polynomial(y: Value, x: Value, coefficients: Sequence[float], tolerance: float) -> bool:
    """Returns whether `y` is this polynomial of `x`, which starts with its constant term."""
    found = _polynomial(y, x, depth=8)
    if found is None or len(found.coef) != len(coefficients):
        return False
    return np.allclose(found.coef, coefficients, rtol=tolerance, atol=0)


def _polynomial(y: Value, x: Value, depth: int) -> Polynomial | None:
    if y is x:
        return Polynomial([0, 1])
    if (value := number_in(y)) is not None:
        return Polynomial([value]) if np.isfinite(value) else None
    if depth == 0 or y.op not in ("add", "mul", "div", "square", "pow"):
        return None
    terms = [term for each in y.inputs if (term := _polynomial(each, x, depth - 1)) is not None]
    if len(terms) < len(y.inputs):
        return None
    last = number_in(y.inputs[-1])
    match y.op:
        case "add":
            return terms[0] + terms[1]
        case "mul" | "square":
            return terms[0] * terms[-1]
        case "div" if last:
            return terms[0] * (1 / last)
        case "pow" if last == 3:
            return terms[0] ** 3
    return None
