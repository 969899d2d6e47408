"""Spells elementwise functions, as operators where C++ has them."""

from collections.abc import Callable

from ..ir import dims
from ..ir.value import Kind, Value
from .call import Call, Precedence, call_for, listed, literal
from .extents import with_rank
from .layers import converted

OPERATORS = {
    Precedence.UNARY: {"neg": "-", "not": "!"},
    Precedence.PRODUCT: {"mul": "*", "div": "/"},
    Precedence.SUM: {"add": "+", "sub": "-"},
    Precedence.COMPARISON: {"lt": "<", "le": "<=", "gt": ">", "ge": ">=", "eq": "==", "ne": "!="},
    Precedence.LOGIC: {"and": "&&", "or": "||"},
}
# These functions are another one with options.
WITH_OPTIONS = {
    "gelu_tanh": ("gelu", "{.approximate_tanh = true}"),
    "trunc_div": ("div", "{.rounding_mode = RoundingMode::trunc}"),
    "floor_div": ("div", "{.rounding_mode = RoundingMode::floor}"),
}


def elementwise(value: Value, call_of: Callable[[Value], Call], is_double: bool) -> Call:
    inputs: list[Call] = []
    operands: list[str] = []
    # A function needs one operand that is no literal, and `clamp` needs that to be its first.
    keeps_first = value.op == "clamp" or all(x.op == "number" for x in value.inputs)
    for x in value.inputs:
        if x.op == "number" and (operands or not keeps_first):
            operands.append(literal(x["value"], is_double))
        else:
            operands.append(f"${len(inputs)}")
            inputs.append(with_rank(call_of(x), _rank_for(x, value)))

    for precedence, symbols in OPERATORS.items():
        if symbol := symbols.get(value.op):
            text = symbol + operands[0] if len(operands) == 1 else f" {symbol} ".join(operands)
            return call_for(value, text, inputs, precedence=precedence)
    if value.op == "cast":
        return converted(inputs[0], value.kind)
    function, *options = WITH_OPTIONS.get(value.op, [value.op])
    call = call_for(value, f"{function}({listed([*operands, *options])})", inputs)
    if function == "where" and len(inputs) == 1 and value.kind in (Kind.UINT8, Kind.INT32):
        return converted(call, value.kind)  # Two integer literals give std::int64_t.
    return call


def _rank_for(x: Value, result: Value) -> int:
    """Lamina broadcasts a constant with fewer axes, but only if nothing else has to stretch."""
    if x.rank in (0, result.rank) or x.traced:
        return result.rank if x.rank else 0
    longest = dims.broadcast(*(y.shape for y in result.inputs if y.rank == result.rank))
    return x.rank if longest == result.shape else result.rank
