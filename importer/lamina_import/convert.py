"""Turns an ONNX model into a header and its weights."""

import contextlib
from dataclasses import dataclass

import onnx

from .cpp.header import generate
from .cpp.spelling import spell
from .errors import ImportFailure, Unsupported
from .ir import dims
from .ir.graph import Graph
from .ir.value import Array
from .passes import improve
from .reading.inputs import Equalities, repeats_names
from .reading.load import ModelFile, prepare
from .reading.translate import Translator


@dataclass
class Imported:
    name: str
    header: str
    tensors: dict[str, Array]
    graph: Graph


def convert(model: onnx.ModelProto, name: str = "net", origin: str = "model.onnx") -> Imported:
    """Imports a model into the namespace `name`, and uses the model up. Raises ImportFailure."""
    try:
        graph = _graph_of(prepare(model))
    except Unsupported as reason:
        raise ImportFailure(f"the model cannot be imported: {reason}") from None
    code = generate(graph, name, origin)
    return Imported(name, code.header, code.tensors, graph)


def _graph_of(file: ModelFile) -> Graph:
    # Files often give one name to extents that may differ, such as the lengths of two sentences.
    if repeats_names(file):
        with contextlib.suppress(ImportFailure, Unsupported):
            graph = _translated(file, Equalities(trusts_names=False))
            if graph.inputs[0].batch_axis is not None:
                spell(graph)
                return graph
    return _translated(file, Equalities(trusts_names=True))


def _translated(file: ModelFile, equalities: Equalities) -> Graph:
    """Starts again whenever two dynamic extents turn out to be equal, or one to be static."""
    while True:
        try:
            return improve(Translator(file).run(equalities))
        except dims.Equation as equation:
            equalities.solved.append((equation.symbol, equation.value))
