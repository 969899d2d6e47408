"""Computes the nodes whose inputs are all constants, with onnx's reference implementation."""

import contextlib
import math

import numpy as np
import onnx

from ..errors import Unsupported
from ..ir.value import Array, Stored, Value
from .node import Node
from .operands import Known

# These operators are random, or they loop or give sequences.
NEVER_FOLDED = {
    *("RandomNormal", "RandomUniform", "RandomNormalLike", "RandomUniformLike", "Bernoulli"),
    *("Multinomial", "Dropout", "Loop", "Scan", "SequenceEmpty", "SequenceConstruct"),
    "SplitToSequence",
}
# A constant with more elements than this is broadcast when the model runs, and is not stored.
LARGEST_EXPANSION = 2**22


def can_fold(node: Node) -> bool:
    operator = node.proto.op_type
    if not node.is_constant(*range(len(node.operands))):
        return False
    if operator in ("Expand", "ConstantOfShape"):
        return math.prod(node.integers(len(node.operands) - 1)) <= LARGEST_EXPANSION
    return operator not in NEVER_FOLDED and onnx.defs.has(operator)


def fold_constants(node: Node) -> list[Known]:
    results = node.evaluate(_arrays(node))
    # The second input of CastLike gives only its type.
    count = 1 if node.proto.op_type == "CastLike" else len(node.operands)
    read = [node.stored(position) for position in range(count) if node.has(position)]
    parameters = [stored for stored in read if stored.trained]
    if not parameters or results[0].dtype.kind != "f":
        return [Known(Stored(data, read[0].name if read else None)) for data in results]

    folded = [Known(Stored(data, parameters[0].name, trained=True)) for data in results]
    with contextlib.suppress(Unsupported):
        for result, formula in zip(folded, node.translate(), strict=False):
            result.formula = formula if isinstance(formula, Value) else None
    return folded


def _arrays(node: Node) -> list[Array | None]:
    """The graph has one kind of real number, so a cast to float64 may have been left out."""
    arrays = {i: node.constant(i) for i in range(len(node.operands)) if node.has(i)}
    if node.proto.op_type != "Resize" and any(x.dtype == np.float64 for x in arrays.values()):
        arrays |= {i: x.astype(np.float64) for i, x in arrays.items() if x.dtype.kind == "f"}
    return [arrays.get(position) for position in range(len(node.operands))]
