"""Defines the view of one node that the translation of its operator gets."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np
import onnx
from onnx.reference import ReferenceEvaluator

from ..errors import Unsupported
from ..ir import dims
from ..ir.value import Array, Attribute, Stored, Value
from .load import widened
from .operands import Known, Operand, as_value, shape_of
from .problems import MISSING_OPERATOR


@dataclass
class Node:
    proto: onnx.NodeProto
    operands: list[Operand | None]
    opset: int

    def attribute(self, name: str, default: Attribute = None) -> Attribute:
        for attribute in self.proto.attribute:
            if attribute.name == name:
                value = onnx.helper.get_attribute_value(attribute)
                return value.decode() if isinstance(value, bytes) else value
        return default

    def has(self, position: int) -> bool:
        return position < len(self.operands) and self.operands[position] is not None

    def has_output(self, position: int) -> bool:
        return position < len(self.proto.output) and bool(self.proto.output[position])

    def operand(self, position: int) -> Operand:
        if position >= len(self.operands) or (operand := self.operands[position]) is None:
            raise Unsupported(f"it lacks its input {self._name(position)}")
        return operand

    def shape(self, position: int = 0) -> dims.Shape:
        return shape_of(self.operand(position))

    def value(self, position: int = 0) -> Value:
        return as_value(self.operand(position))

    def values(self) -> list[Value]:
        return [self.value(position) for position in range(len(self.operands))]

    def is_constant(self, *positions: int) -> bool:
        """Returns whether each of these inputs is absent or a constant."""
        return all(not self.has(i) or isinstance(self.operands[i], Known) for i in positions)

    def stored(self, position: int) -> Stored:
        if not isinstance(operand := self.operand(position), Known):
            raise Unsupported(f"its input {self._name(position)} is not a constant")
        return operand.stored

    def constant(self, position: int) -> Array:
        return self.stored(position).data

    def integers(self, position: int, default: Sequence[int] = ()) -> list[int]:
        return [*map(int, self.constant(position).flat)] if self.has(position) else [*default]

    def extents(self, position: int) -> list[dims.Dim]:
        """Returns an input whose integers may depend on the inputs' extents."""
        if isinstance(operand := self.operand(position), Value):
            raise Unsupported(f"its input {self._name(position)} depends on the inputs' values")
        return [dims.tidy(element) for element in operand.data.flat]

    def axes(self, axes: Sequence[int], rank: int | None = None) -> list[int]:
        """Checks some axes of the first input, or of this rank, and counts them from the front."""
        rank = len(self.shape()) if rank is None else rank
        if any(not -rank <= axis < rank for axis in axes):
            raise Unsupported(f"it needs the axes {list(axes)} of a tensor that has {rank}")
        return [axis % rank for axis in axes]

    def axis(self, default: int) -> int:
        return self.axes([self.attribute("axis", default)])[0]

    def evaluate(self, arrays: Sequence[Array | None]) -> list[Array]:
        """Computes the node on these inputs with onnx's reference implementation."""
        return evaluate(self.proto, arrays, self.opset)

    def translate(self) -> Sequence[Operand | None]:
        """Returns the outputs that the operator's translation gives."""
        if self.proto.op_type not in TRANSLATIONS:
            raise Unsupported(MISSING_OPERATOR)
        results = TRANSLATIONS[self.proto.op_type](self)
        return results if isinstance(results, Sequence) else [results]

    def _name(self, position: int) -> str:
        inputs = onnx.defs.get_schema(self.proto.op_type, self.opset).inputs
        return f"`{inputs[min(position, len(inputs) - 1)].name}`"


def evaluate(proto: onnx.NodeProto, arrays: Sequence[Array | None], opset: int) -> list[Array]:
    # One tensor may be two of the inputs, and is then not always given the same array.
    feeds = {f"input{i}": array for i, array in enumerate(arrays) if array is not None}
    inputs = [f"input{i}" * (array is not None) for i, array in enumerate(arrays)]
    outputs = [f"output{i}" for i in range(len(proto.output))]
    node = onnx.helper.make_node(proto.op_type, inputs, outputs)
    node.attribute.extend(proto.attribute)
    untyped = onnx.helper.make_empty_tensor_value_info
    graph = onnx.helper.make_graph([node], "", [*map(untyped, feeds)], [*map(untyped, outputs)])
    with np.errstate(all="ignore"):
        results = ReferenceEvaluator(graph, opsets={"": opset}).run(None, feeds)
    return [widened(np.asarray(result)) for result in results]


Translation: TypeAlias = Callable[[Node], Operand | Sequence[Operand | None]]
TRANSLATIONS: dict[str, Translation] = {}


def translates(*operators: str) -> Callable[[Translation], Translation]:
    """Registers a function as the translation of these operators."""

    def register(translation: Translation) -> Translation:
        TRANSLATIONS.update(dict.fromkeys(operators, translation))
        return translation

    return register
