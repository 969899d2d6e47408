"""Turns an ONNX model into a header and its weights."""

from dataclasses import dataclass

import onnx

from .cpp.header import generate
from .errors import ImportFailure, Unsupported
from .ir import dims
from .ir.graph import Graph
from .ir.value import Array
from .passes import improve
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
    """Starts again whenever two dynamic extents turn out to be equal, or one to be static."""
    solved: list[tuple[dims.Dim, dims.Dim]] = []
    while True:
        try:
            return improve(Translator(file).run(solved))
        except dims.Equation as equation:
            solved.append((equation.symbol, equation.value))
