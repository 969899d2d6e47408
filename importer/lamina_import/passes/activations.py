"""Recovers GELU, SiLU and the hard activations, each of which is x times a function of x."""

import math
from collections import Counter

from ..ir.arithmetic import apply
from ..ir.value import Value
from .algebra import either_order, is_polynomial, number_in, unscaled, unshifted

TANH_SLOPE = math.sqrt(2 / math.pi)


def recover(value: Value, _: Counter[Value], tolerance: float) -> Value | None:
    """The constants of a formula may differ from the exact ones by this fraction."""
    for left, right in either_order(value, "mul"):
        gate, gate_factor = unscaled(right)
        for x, factor in ((left, 1.0), unscaled(left)):
            if found := _activation(x, gate, tolerance):
                name, multiple = found
                return _scaled(apply(name, x), multiple * factor * gate_factor)
    if value.op == "reciprocal" and value.inputs[0].op == "sqrt":
        return apply("rsqrt", *value.inputs[0].inputs)
    return None


def merge_factors(value: Value, _: Counter[Value]) -> Value | None:
    """Removes factors that cancel, such as the half that follows twice a GELU."""
    base, factor = unscaled(value)
    return base if base is not value and math.isclose(factor, 1, rel_tol=1e-7) else None


def _scaled(x: Value, factor: float) -> Value:
    return x if math.isclose(factor, 1, rel_tol=1e-6) else apply("mul", x, factor)


def _activation(x: Value, gate: Value, tolerance: float) -> tuple[str, float] | None:
    """Returns the function f and the number c for which x times the gate is c f(x)."""
    if gate.op in ("sigmoid", "hardsigmoid") and gate.inputs[0] is x:
        return ("silu" if gate.op == "sigmoid" else "hardswish"), 1
    if gate.op == "clamp" and number_in(gate.inputs[1]) == 0:
        top = number_in(gate.inputs[2]) or 0
        is_hard = top > 0 and is_polynomial(gate.inputs[0], x, (top / 2, top / 6), tolerance)
        return ("hardswish", top) if is_hard else None

    scaled_curve, shift = unshifted(gate)
    curve, factor = unscaled(scaled_curve)
    if factor != shift:
        return None
    if curve.op == "erf" and is_polynomial(curve.inputs[0], x, (0, math.sqrt(0.5)), tolerance):
        return "gelu", 2 * shift
    cubic = (0, TANH_SLOPE, 0, 0.044715 * TANH_SLOPE)
    if curve.op == "tanh" and is_polynomial(curve.inputs[0], x, cubic, tolerance):
        return "gelu_tanh", 2 * shift
    return None
