"""Folds the arithmetic that a graph does on its tensors' shapes into formulas."""

import functools
from collections.abc import Callable

import numpy as np
import onnx
import sympy

from ..ir import dims
from ..ir.dims import Dim
from ..ir.value import Array, Kind
from .node import Node
from .operands import Known, Operand, Sizes, sizes_or_known

# These operators only move the elements of their first input, or for Concat of all its inputs.
MOVING = {"Gather", "Slice", "Concat", "Squeeze", "Unsqueeze", "Reshape", "Transpose", "Split"}
MOVING |= {"Expand", "Flatten", "Identity"}
LONGEST = 64


class Undecided(Exception):
    """The result is no formula of the extents, so it has to be computed for each batch."""


def _truncated(a: Dim, b: Dim = 1) -> Dim:
    above, below = dims.as_fraction(a / b)
    if below == 1:
        return above
    if dims.sign(below) != 1:
        raise Undecided
    if not dims.keeps_sign(above):
        positive, negative = (dims.maximum(part, 0) for part in (above, -above))
        return dims.floor_divide(positive, below) - dims.floor_divide(negative, below)
    return dims.sign(above) * dims.floor_divide(dims.tidy(dims.sign(above) * above), below)


def _floor(a: Dim) -> Dim:
    return dims.floor_divide(*dims.as_fraction(a))


def _decided(relation: Callable[[Dim, Dim], object]) -> Callable[[Dim, Dim], bool]:
    def decide(a: Dim, b: Dim) -> bool:
        if (truth := relation(a, b)) not in (sympy.true, sympy.false):
            raise Undecided
        return bool(truth)

    return decide


def _equal(a: Dim, b: Dim) -> object:
    # An extent is never -1, with which exporters compare it to find a placeholder.
    is_placeholder = any(x == -1 and dims.sign(dims.tidy(y)) == 1 for x, y in ((a, b), (b, a)))
    return sympy.false if is_placeholder and a != b else sympy.Eq(a, b)


COMPARISONS = {
    "Equal": _decided(_equal),
    "Less": _decided(sympy.Lt),
    "LessOrEqual": _decided(sympy.Le),
    "Greater": _decided(sympy.Gt),
    "GreaterOrEqual": _decided(sympy.Ge),
}
FUNCTIONS: dict[str, Callable[..., Dim]] = {
    "Add": lambda a, b: a + b,
    "Sub": lambda a, b: a - b,
    "Mul": lambda a, b: a * b,
    "Div": lambda a, b: a / b,
    "Neg": lambda a: -a,
    "Mod": lambda a, b: a - b * _floor(a / b),
    "Floor": _floor,
    "Ceil": lambda a: -_floor(-a),
    "Min": sympy.Min,
    "Max": sympy.Max,
    "Where": lambda condition, a, b: a if condition else b,
    **COMPARISONS,
}


def fold_sizes(node: Node) -> list[Operand] | None:
    """Computes a node whose inputs are sizes and constants, if its result is a formula too."""
    given = [x for x in node.operands if isinstance(x, Known | Sizes)]
    if any(x.data.size > LONGEST or (isinstance(x, Known) and x.stored.trained) for x in given):
        return None
    kind = next(x.kind for x in given if isinstance(x, Sizes))
    try:
        if node.proto.op_type in MOVING:
            return _moved(node, kind)
        return [_computed(node, [_formulas(x) for x in given], kind)]
    except Undecided:
        return None


def _formulas(operand: Known | Sizes) -> Array:
    def formula(element: Dim) -> Dim:
        if isinstance(element, float):
            # Only with a simple fraction is exact arithmetic the same as that of float32.
            if not (element * 1024).is_integer():
                raise Undecided
            return sympy.Rational(element)
        return sympy.sympify(element)

    return np.array(np.frompyfunc(formula, 1, 1)(operand.data.astype(object)), object)


def _moved(node: Node, kind: Kind) -> list[Operand]:
    """Lets onnx move the positions of the elements, and then looks the elements up."""
    elements: list[Dim] = []
    arrays: list[Array | None] = []
    for position, operand in enumerate(node.operands):
        if isinstance(operand, Known | Sizes) and (position == 0 or node.proto.op_type == "Concat"):
            arrays.append(len(elements) + np.arange(operand.data.size).reshape(operand.data.shape))
            elements += _formulas(operand).flat
        elif operand is None or isinstance(operand, Known):
            arrays.append(operand.data if operand else None)
        else:
            raise Undecided
    table = np.array(elements, object)
    return [sizes_or_known(table[positions], kind) for positions in node.evaluate(arrays)]


def _computed(node: Node, arrays: list[Array], kind: Kind) -> Operand:
    operator = node.proto.op_type
    function = FUNCTIONS.get(operator)
    if operator == "ReduceProd" and arrays[0].ndim == 1:
        total = functools.reduce(sympy.Mul, arrays[0], sympy.Integer(1))
        return sizes_or_known([total] if node.attribute("keepdims", 1) else total, kind)
    if operator == "Cast":
        kind = Kind.of(onnx.helper.tensor_dtype_to_np_dtype(node.attribute("to")))
        casts = {Kind.REAL: sympy.sympify, Kind.INT32: _truncated, Kind.INT64: _truncated}
        function = casts.get(kind)
    elif operator == "Div" and kind is not Kind.REAL:
        function = _truncated
    if function is None or node.attribute("fmod", 0):
        raise Undecided
    results = np.frompyfunc(function, len(arrays), 1)(*arrays)
    return sizes_or_known(results, Kind.BOOL if operator in COMPARISONS else kind)
