"""Builds elementwise functions, reductions and matrix products."""

import functools
from collections.abc import Iterable

import sympy

from ..errors import Unsupported
from . import dims, views
from .dims import Dim
from .value import Kind, Value, filled, number, uniform_value

COMPARISONS = {"eq", "ne", "lt", "le", "gt", "ge"}
ON_REALS = {
    *("div", "pow", "sqrt", "rsqrt", "reciprocal", "exp", "log", "sin", "cos", "tanh", "erf"),
    *("sigmoid", "silu", "hardsigmoid", "hardswish", "leaky_relu", "elu", "softplus"),
    *("gelu", "gelu_tanh", "isnan"),
}
ELEMENTWISE = {
    *COMPARISONS,
    *ON_REALS,
    *("add", "sub", "mul", "neg", "trunc_div", "floor_div", "maximum"),
    *("minimum", "clamp", "abs", "sign", "floor", "ceil", "round", "square", "relu"),
    *("and", "or", "not", "where", "cast"),
}
OPPOSITES = {"eq": "ne", "lt": "ge", "gt": "le"}
# An operand that is this number leaves the other one as it is.
NEUTRAL = {"add": 0, "mul": 1, "and": True, "or": False}
NEUTRAL_ON_THE_RIGHT = {"sub": 0, "div": 1, "pow": 1, "trunc_div": 1}


def apply(op: str, *operands: Value | float, kind: Kind | None = None) -> Value:
    """Applies an elementwise function. A plain number gets the other operands' element type."""
    typed = [x for x in operands[op == "where" :] if isinstance(x, Value)]
    common = typed[0].kind if typed else Kind.REAL
    if op in ON_REALS and common is not Kind.REAL:
        raise Unsupported(f"Lamina's {op} takes only real numbers")
    given = [x if isinstance(x, Value) else number(x, common) for x in operands]
    shape = dims.broadcast(*(x.shape for x in given))
    # An operand need not be expanded first, and the function has less to do if it is not.
    inputs = tuple(map(views.unexpanded, given))
    result = _shortcut(op, inputs)
    if result is None:
        kind = kind or (Kind.BOOL if op in COMPARISONS or op == "isnan" else common)
        result = Value(op, inputs, dims.broadcast(*(x.shape for x in inputs)), kind)
    return views.expand(result, shape)


def _shortcut(op: str, inputs: tuple[Value, ...]) -> Value | None:
    numbers = [uniform_value(x) for x in inputs]
    if op == "where" and numbers[0] is not None:
        return inputs[1 if numbers[0] else 2]
    if op in NEUTRAL and NEUTRAL[op] in numbers:
        return inputs[1 - numbers.index(NEUTRAL[op])]
    if op in NEUTRAL_ON_THE_RIGHT and numbers[1] == NEUTRAL_ON_THE_RIGHT[op]:
        return inputs[0]
    if (op == "pow" and numbers[1] == 2) or (op == "mul" and inputs[0] is inputs[1]):
        return apply("square", inputs[0])
    if op == "not" and inputs[0].op == "not":
        return inputs[0].inputs[0]
    if op == "not" and (opposite := OPPOSITES.get(inputs[0].op)):
        # A NaN is neither less than a number nor at least as large.
        is_ordered = inputs[0].inputs[0].kind is not Kind.REAL
        return apply(opposite, *inputs[0].inputs) if is_ordered or opposite == "ne" else None
    return None


def combine(op: str, operands: Iterable[Value]) -> Value:
    return functools.reduce(lambda a, b: apply(op, a, b), operands)


def remainder(a: Value, b: Value | int, division: str = "floor_div") -> Value:
    if a.kind is Kind.REAL:
        raise Unsupported("Lamina has a remainder only for integers")
    return apply("sub", a, apply("mul", apply(division, a, b), b))


def cast(x: Value, kind: Kind) -> Value:
    if x.kind is kind:
        return x
    if (value := uniform_value(x)) in (0, 1):
        return filled(value, kind, x.shape)
    if x.op == "cast" and x.inputs[0].kind is Kind.BOOL:
        return cast(x.inputs[0], kind)
    return apply("cast", x, kind=kind)


def reduce(op: str, x: Value, axes: Iterable[int]) -> Value:
    """Applies `sum`, `mean`, `amax`, `amin`, `argmax` or `argmin`. The axes stay, with extent 1."""
    axes = tuple(sorted({axis % x.rank for axis in axes}))
    if not axes:
        return x
    if op == "mean" and x.kind is not Kind.REAL:
        raise Unsupported("Lamina's mean takes only real numbers")
    shape = tuple(1 if axis in axes else extent for axis, extent in enumerate(x.shape))
    counts = op.startswith("arg") or (op == "sum" and x.kind is not Kind.REAL)
    result = Value(op, (x,), shape, Kind.INT64 if counts else x.kind, {"axes": axes})
    return cast(result, x.kind) if op == "sum" else result


def along(op: str, x: Value, axis: int) -> Value:
    """Applies `softmax`, `log_softmax`, `cumsum` or `flip`, which keep the shape."""
    kind = Kind.INT64 if op == "cumsum" and x.kind is not Kind.REAL else x.kind
    return cast(Value(op, (x,), x.shape, kind, {"axes": (axis % x.rank,)}), x.kind)


def matmul(a: Value, b: Value) -> Value:
    if b.rank == 1:
        return views.squeeze(matmul(a, views.unsqueeze(b, 1)), -1)
    if a.rank == 1:
        return views.squeeze(matmul(views.unsqueeze(a, 0), b), -2)
    if a.kind is not Kind.REAL:
        products = apply("mul", views.unsqueeze(a, -1), views.unsqueeze(b, -3))
        return views.squeeze(reduce("sum", products, [-2]), -2)
    dims.agree(a.shape[-1], b.shape[-2])
    shape = (*dims.broadcast(a.shape[:-2], b.shape[:-2]), a.shape[-2], b.shape[-1])
    return Value("matmul", (a, b), shape, a.kind, {"axes": (len(shape) - 2, len(shape) - 1)})


def size(extent: Dim) -> Value:
    """Returns an extent as a value without axes. It is real if the extent is a fraction."""
    extent = sympy.sympify(extent)
    if extent.is_Integer:
        return number(int(extent), Kind.INT64)
    if extent.is_Symbol:
        return Value("size", (), (), Kind.INT64, {"extent": extent})
    rounds = isinstance(extent, sympy.floor)
    above, below = dims.as_fraction(extent.args[0] if rounds else extent)
    if rounds:
        return apply("floor_div", size(above), size(below))
    if below != 1:
        return apply("div", cast(size(above), Kind.REAL), cast(size(below), Kind.REAL))
    if extent.is_Pow:
        return combine("mul", [size(extent.base)] * int(extent.exp))
    ops = {sympy.Add: "add", sympy.Mul: "mul", sympy.Min: "minimum", sympy.Max: "maximum"}
    if extent.func not in ops:
        raise Unsupported(f"it needs the size {extent}, which Lamina cannot compute")
    return combine(ops[extent.func], map(size, reversed(extent.args)))
