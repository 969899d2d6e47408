"""Translates the nodes of a file in order, and folds those that do not depend on the inputs."""

import copy
from collections.abc import Iterable, Sequence
from dataclasses import replace

import onnx

from .. import operators  # noqa: F401 (Importing them registers their translations.)
from ..errors import Unsupported
from ..ir.graph import Graph, Port, attribute_to
from ..ir.value import Source, Stored, Value
from .folding import can_fold, fold_constants
from .inputs import Equalities, declare_inputs
from .load import ModelFile, to_array
from .node import TRANSLATIONS, Node
from .operands import Known, Operand, Sizes, as_value
from .problems import Problems
from .sizes import fold_sizes

# A node that breaks the rules of its operator raises one of these, in NumPy or in a translation.
MALFORMED = (ArithmeticError, LookupError, TypeError, ValueError, RuntimeError, AssertionError)


class Translator:
    def __init__(self, file: ModelFile) -> None:
        self.file = file
        self.problems = Problems()
        # The outputs of a node that has failed are missing here.
        self.tensors: dict[str, Operand] = {}
        self.renamed: dict[tuple[str, str], Known] = {}

    def run(self, equalities: Equalities) -> Graph:
        """Raises an ImportFailure that lists every node that cannot be translated."""
        file = self.file
        inputs = declare_inputs(file, equalities, self.problems)
        if file.obstacle:
            self.problems.add_general(file.obstacle)
        else:
            self.tensors |= {port.name: port.value for port in inputs}
            for name, data in file.tensors.items():
                self.tensors[name] = Known(file.origins.stored(name, data))
        self.translate_all(file.graph.node, [output.name for output in file.graph.output])

        outputs = []
        for name in (output.name for output in file.graph.output):
            source = Source("Output", name, ())
            try:
                outputs.append(Port(name, attribute_to(source, as_value(self.tensors[name]))))
            except Unsupported as reason:
                self.problems.add(source, str(reason))
            except KeyError:
                if not self.problems:
                    self.problems.add(source, "no node computes it")
        self.problems.report()
        types = _element_types(file)
        is_double = onnx.TensorProto.DOUBLE in types[: len(inputs) + len(outputs)]
        has_half = onnx.TensorProto.FLOAT16 in types or onnx.TensorProto.BFLOAT16 in types
        classes, lost = file.origins.classes, file.origins.lost_parameters()
        return Graph(inputs, outputs, is_double, has_half, classes, lost)

    def translate_all(self, nodes: Sequence[onnx.NodeProto], outputs: Iterable[str]) -> None:
        for proto in _needed(nodes, outputs):
            source = self.file.origins.source(proto)
            if proto.domain not in ("", "ai.onnx"):
                self.problems.add(replace(source, operator=f"{proto.domain}.{proto.op_type}"))
            elif all(name in self.tensors for name in proto.input if name):
                self.translate_one(proto, source)
            elif proto.op_type not in TRANSLATIONS and proto.op_type != "Constant":
                self.problems.add(source)

    def translate_one(self, proto: onnx.NodeProto, source: Source) -> None:
        operands = [self.operand(name, source) if name else None for name in proto.input]
        try:
            results = self.compute(Node(proto, operands, self.file.opset))
        except Unsupported as reason:
            self.problems.add(source, str(reason))
            return
        except (*MALFORMED, MemoryError) as error:
            self.problems.add(source, f"its inputs or attributes are not valid ({error})")
            return
        for name, result in zip(proto.output, results, strict=False):
            if name and result is not None:
                self.tensors[name] = result
            value = result.formula if isinstance(result, Known) else result
            if isinstance(value, Value):
                attribute_to(source, value)

    def operand(self, name: str, reader: Source) -> Operand:
        operand = self.tensors[name]
        if not isinstance(operand, Known) or operand.formula or not operand.stored.name:
            return operand
        own = self.file.origins.own_name(name, operand.stored.name, reader.module)
        if own == operand.stored.name:
            return operand
        return self.renamed.setdefault((name, own), Known(replace(operand.stored, name=own)))

    def compute(self, node: Node) -> Sequence[Operand | None]:
        operator = node.proto.op_type
        given = [operand for operand in node.operands if operand is not None]
        if operator == "If":
            return self.take_branch(node)
        if operator == "Identity" and self.is_copy_of_initializer(node):
            return [Known(self.file.origins.stored(node.proto.output[0], node.constant(0)))]
        if operator == "Constant" and not self.file.origins.from_pytorch:
            return [Known(self.file.origins.stored(node.proto.output[0], *node.evaluate([])))]
        if can_fold(node):
            return fold_constants(node)
        is_about_sizes = {type(x) for x in given} - {Known} == {Sizes}
        if is_about_sizes and (folded := fold_sizes(node)):
            return folded
        return node.translate()

    def is_copy_of_initializer(self, node: Node) -> bool:
        """The TorchScript exporter stores equal parameters once, and names each copy this way."""
        return self.file.origins.from_pytorch and node.proto.input[0] in self.file.tensors

    def take_branch(self, node: Node) -> list[Operand | None]:
        branch = node.attribute("then_branch" if node.constant(0).item() else "else_branch")
        for tensor in branch.initializer:
            self.tensors[tensor.name] = Known(Stored(to_array(tensor)))
        self.translate_all(branch.node, [output.name for output in branch.output])
        return [self.tensors.get(output.name) for output in branch.output]


def _element_types(file: ModelFile) -> list[int]:
    """Returns the types of the inputs and the outputs, and then those that any node casts to."""
    ports = [x for x in [*file.graph.input, *file.graph.output] if x.name not in file.tensors]
    casts = [a.i for node in file.graph.node for a in node.attribute if a.name == "to"]
    return [port.type.tensor_type.elem_type for port in ports] + casts


def _needed(nodes: Sequence[onnx.NodeProto], outputs: Iterable[str]) -> list[onnx.NodeProto]:
    """Leaves out the nodes that no output depends on, and blanks the outputs that none reads."""
    wanted, kept = set(outputs), []
    for node in reversed(nodes):
        if wanted.intersection(node.output):
            kept.append(copy.copy(node))
            kept[-1].output[:] = [name if name in wanted else "" for name in node.output]
            wanted.update(_names_read(node))
    return kept[::-1]


def _names_read(node: onnx.NodeProto) -> list[str]:
    names = [name for name in node.input if name]
    for attribute in node.attribute:
        names += [name for inner in attribute.g.node for name in _names_read(inner)]
        names += [output.name for output in attribute.g.output]
    return names
