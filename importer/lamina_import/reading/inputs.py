"""Declares the inputs of a graph, with a symbol for each dynamic extent."""

import onnx

from ..errors import Unsupported
from ..ir import dims
from ..ir.graph import Port
from ..ir.value import Kind, Source, Value
from .load import ModelFile
from .problems import Problems


def declare_inputs(
    file: ModelFile, solved: list[tuple[dims.Dim, dims.Dim]], problems: Problems
) -> list[Port]:
    """`solved` lists the symbols that have turned out to equal a number or another symbol."""
    entries = [entry for entry in file.graph.input if entry.name not in file.tensors]
    if not entries:
        problems.add_general("it has no inputs, and a Lamina model needs one")
    ports = []
    for position, entry in enumerate(entries):
        source = Source("Input", entry.name, ())
        try:
            kind = _kind(entry.type)
            shape = _shape(entry, position)
            for symbol, value in solved:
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


def _shape(entry: onnx.ValueInfoProto, position: int) -> dims.Shape:
    if not entry.type.tensor_type.HasField("shape"):
        raise Unsupported("the file does not say how many axes it has")
    shape = []
    for axis, dim in enumerate(entry.type.tensor_type.shape.dim):
        if dim.HasField("dim_value") and dim.dim_value >= 0:
            shape.append(dim.dim_value)
        elif dim.dim_param not in ("", "?", "None", "-1"):
            shape.append(dims.symbol(dim.dim_param))
        else:
            shape.append(dims.symbol(f"input{position}.shape[{axis}]"))
    return tuple(shape)
