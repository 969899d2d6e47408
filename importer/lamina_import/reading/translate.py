"""Translates the nodes of a file in order, and folds those that do not depend on the inputs."""

import contextlib
import copy
import math
from collections.abc import Iterable, Sequence
from dataclasses import replace

import numpy as np
import onnx

from .. import operators  # noqa: F401 (Importing them registers their translations.)
from ..errors import Unsupported
from ..ir.graph import Graph, Port, attribute_to
from ..ir.value import Source, Stored, Value
from .inputs import Equalities, declare_inputs
from .load import ModelFile, to_array
from .node import TRANSLATIONS, Node
from .operands import Known, Operand, Sizes, as_value
from .problems import Problems
from .sizes import fold_sizes

RANDOM = {"RandomNormal", "RandomUniform", "RandomNormalLike", "RandomUniformLike"}
RANDOM |= {"Bernoulli", "Multinomial", "Dropout"}
# These are never folded, since they loop or do not give tensors.
NEVER_FOLDED = RANDOM | {"Loop", "Scan", "SequenceEmpty", "SequenceConstruct", "SplitToSequence"}
# A constant with more elements than this is broadcast when the model runs, and is not stored.
LARGEST_EXPANSION = 2**22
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
        if all(isinstance(x, Known) for x in given) and _can_fold(node):
            return _fold_constants(node)
        is_about_sizes = {type(x) for x in given} - {Known} == {Sizes}
        if is_about_sizes and (folded := fold_sizes(node)):
            return folded
        return _lower(node)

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


def _lower(node: Node) -> Sequence[Operand | None]:
    if node.proto.op_type not in TRANSLATIONS:
        raise Unsupported("")
    results = TRANSLATIONS[node.proto.op_type](node)
    return results if isinstance(results, Sequence) else [results]


def _can_fold(node: Node) -> bool:
    operator = node.proto.op_type
    if operator in ("Expand", "ConstantOfShape"):
        return math.prod(node.integers(len(node.operands) - 1)) <= LARGEST_EXPANSION
    return operator not in NEVER_FOLDED and onnx.defs.has(operator)


def _fold_constants(node: Node) -> list[Known]:
    known = [x if isinstance(x, Known) else None for x in node.operands]
    arrays = [x.data if x else None for x in known]
    # The graph has one kind of real number, so a cast to float64 may have been left out.
    if node.proto.op_type != "Resize" and any(x and x.data.dtype == np.float64 for x in known):
        arrays = [
            x.astype(np.float64) if x is not None and x.dtype.kind == "f" else x for x in arrays
        ]
    results = node.evaluate(arrays)
    # The second input of CastLike gives only its type.
    read = known[:1] if node.proto.op_type == "CastLike" else known
    parameters = [x.stored for x in read if x and x.stored.trained]
    if not parameters or results[0].dtype.kind != "f":
        name = next((x.stored.name for x in read[:1] if x), None)
        return [Known(Stored(data, name)) for data in results]

    folded = [Known(Stored(data, parameters[0].name, trained=True)) for data in results]
    with contextlib.suppress(Unsupported):
        for result, formula in zip(folded, _lower(node), strict=False):
            result.formula = formula if isinstance(formula, Value) else None
    return folded
