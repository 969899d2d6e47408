"""Declares the inputs of a graph, with a symbol for each dynamic extent."""

from dataclasses import dataclass, field

import onnx

from ..errors import Unsupported
from ..ir import dims
from ..ir.graph import Port
from ..ir.value import Kind, Source, Value
from .load import ModelFile
from .problems import Problems

UNNAMED = ("", "?", "None", "-1")


@dataclass
class Equalities:
    """What is assumed about the inputs' dynamic extents."""

    # This says whether extents with one name are equal. For the batch, they always are.
    trusts_names: bool
    # These symbols have turned out to equal a number or another symbol.
    solved: list[tuple[dims.Dim, dims.Dim]] = field(default_factory=list)


def repeats_names(file: ModelFile) -> bool:
    """Returns whether two dynamic extents other than the batch have the same name."""
    shapes = [entry.type.tensor_type.shape.dim for entry in _entries(file)]
    names = [dim.dim_param for shape in shapes for dim in shape if dim.dim_param not in UNNAMED]
    names = [name for name in names if name != _batch_name(file)]
    return len(set(names)) < len(names)


def _entries(file: ModelFile) -> list[onnx.ValueInfoProto]:
    return [entry for entry in file.graph.input if entry.name not in file.tensors]


def _batch_name(file: ModelFile) -> str:
    first = [dim for entry in _entries(file)[:1] for dim in entry.type.tensor_type.shape.dim[:1]]
    return str(first[0].dim_param) if first else ""


def declare_inputs(file: ModelFile, equalities: Equalities, problems: Problems) -> list[Port]:
    entries = _entries(file)
    if not entries:
        problems.add_general("it has no inputs, and a Lamina model needs one")
    ports = []
    for position, entry in enumerate(entries):
        source = Source("Input", entry.name, ())
        try:
            kind = _kind(entry.type)
            shape = _shape(entry, position, equalities.trusts_names, _batch_name(file))
            for symbol, value in equalities.solved:
                shape = tuple(value if extent == symbol else extent for extent in shape)
            attributes = {"position": position}
            ports.append(Port(entry.name, Value("input", (), shape, kind, attributes, source)))
        except Unsupported as reason:
            problems.add(source, str(reason))
    return ports


def _kind(type_: onnx.TypeProto) -> Kind:
    if not type_.HasField("tensor_type"):
        raise Unsupported("it is not a tensor")
    if type_.tensor_type.elem_type not in onnx.helper.get_all_tensor_dtypes():
        raise Unsupported("its element type is not valid")
    return Kind.of(onnx.helper.tensor_dtype_to_np_dtype(type_.tensor_type.elem_type))


def _shape(entry: onnx.ValueInfoProto, position: int, trusts_names: bool, batch: str) -> dims.Shape:
    if not entry.type.tensor_type.HasField("shape"):
        raise Unsupported("the file does not say how many axes it has")
    shape = []
    for axis, dim in enumerate(entry.type.tensor_type.shape.dim):
        if dim.HasField("dim_value") and dim.dim_value >= 0:
            shape.append(dim.dim_value)
        elif dim.dim_param not in UNNAMED and (trusts_names or dim.dim_param == batch):
            shape.append(dims.symbol(dim.dim_param))
        else:
            shape.append(dims.symbol(f"input{position}.shape[{axis}]"))
    return tuple(shape)
