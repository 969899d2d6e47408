"""Loads and checks a file with the package onnx, and converts it to a recent opset."""

import math
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx
import onnx.inliner
import onnx.version_converter
from google.protobuf.message import DecodeError

from ..errors import ImportFailure
from ..ir.value import Array
from ..names import quoted
from .origins import Origins

# The operators are translated as they are defined from this opset on.
OPSET = 18
# The standard defines these in terms of other operators, and onnx writes them out.
DEFINED = ("Attention", "RotaryEmbedding", "Celu", "Softsign", "Swish", "ThresholdedRelu")
# Initializers with more elements than this are kept out of the model that onnx's C++ code copies.
LARGE = 256
ONNX_ERRORS = (
    onnx.checker.ValidationError,
    onnx.shape_inference.InferenceError,
    onnx.version_converter.ConvertError,
    RuntimeError,
    ValueError,
    TypeError,
    KeyError,
    OSError,
)


@dataclass
class ModelFile:
    graph: onnx.GraphProto
    opset: int
    tensors: dict[str, Array]
    origins: Origins
    # This says why no node can be translated, such as that the opset could not be converted.
    obstacle: str | None = None


def read_model(path: Path) -> onnx.ModelProto:
    """Reads a file, and the external data that lies in its folder."""
    try:
        model = onnx.load(path, format="protobuf", load_external_data=False)
    except OSError as error:
        raise ImportFailure(f"cannot read {path}: {error.strerror}") from None
    except DecodeError:
        raise ImportFailure(f"{path} is truncated, or is not an ONNX file") from None
    if not model.graph.output or not model.opset_import:
        raise ImportFailure(f"{path} is truncated, or is not an ONNX file")
    try:
        onnx.load_external_data_for_model(model, str(path.absolute().parent))
    except ONNX_ERRORS as error:
        raise ImportFailure(
            f"cannot read the external data of {path}, which must be whole, and must be a regular "
            f"file in the model's folder: {_summary(error)}"
        ) from None
    return model


def prepare(model: onnx.ModelProto) -> ModelFile:
    """Checks a model, inlines its functions and converts its opset. The model is used up."""
    try:
        _check_names(model.graph)
        origins = Origins(model)
        tensors = _take_initializers(model.graph)
        _check(model)
        if model.functions:
            model = onnx.inliner.inline_local_functions(model, convert_version=True)
        if any(node.op_type in DEFINED for node in model.graph.node):
            model = onnx.inliner.inline_selected_functions(
                onnx.shape_inference.infer_shapes(model),
                [("", operator) for operator in DEFINED],
                inline_schema_functions=True,
            )
    except ONNX_ERRORS as error:
        raise ImportFailure(f"the model is not valid ONNX: {_summary(error)}") from None

    standard = (entry.version for entry in model.opset_import if entry.domain in ("", "ai.onnx"))
    opset, problem = next(standard, OPSET), None
    if opset > onnx.defs.onnx_opset_version():
        raise ImportFailure(f"the model's opset {opset} is newer than the package onnx. Upgrade it")
    if opset < 11 and any(node.op_type in ("Resize", "Upsample") for node in model.graph.node):
        problem = f"Resize needs opset 11 or later, and the model has {opset}. Export it again"
    elif model.graph.sparse_initializer:
        problem = "it has sparse initializers"
    elif opset < OPSET:
        try:
            model, opset = onnx.version_converter.convert_version(model, OPSET), OPSET
        except ONNX_ERRORS as error:
            problem = f"onnx cannot convert the model from opset {opset}: {_summary(error)}"
    tensors |= {t.name: to_array(t) for t in model.graph.initializer if t.name not in tensors}
    return ModelFile(model.graph, opset, tensors, origins, problem)


def to_array(tensor: onnx.TensorProto) -> Array:
    return widened(onnx.numpy_helper.to_array(tensor))


def widened(data: Array) -> Array:
    """Returns 16-bit real numbers as float32, in which the imported model computes."""
    return data.astype(np.float32) if data.dtype.name in ("float16", "bfloat16") else data


def _take_initializers(graph: onnx.GraphProto) -> dict[str, Array]:
    """Returns them all. The large ones become inputs, since protobuf cannot copy over 2 GB."""
    declared = {entry.name for entry in graph.input}
    tensors = {tensor.name: to_array(tensor) for tensor in graph.initializer}
    for position, tensor in reversed(list(enumerate(graph.initializer))):
        if math.prod(tensor.dims) > LARGE:
            if tensor.name not in declared:
                info = onnx.helper.make_tensor_value_info(
                    tensor.name, tensor.data_type, tensor.dims
                )
                graph.input.append(info)
            del graph.initializer[position]
    return tensors


def _check_names(graph: onnx.GraphProto) -> None:
    """Protobuf gives bytes for a string that is not UTF-8."""
    ports = [*graph.input, *graph.output]
    names = [entry.name for entry in [*ports, *graph.initializer, *graph.node]]
    names += [dim.dim_param for port in ports for dim in port.type.tensor_type.shape.dim]
    names += [name for n in graph.node for name in (n.op_type, n.domain, *n.input, *n.output)]
    if not all(isinstance(name, str) for name in names):
        raise ValueError("a name is not UTF-8")


def _check(model: onnx.ModelProto) -> None:
    """Runs onnx's checks, unless an unknown operator would hide the other missing ones."""
    if all(node.domain or onnx.defs.has(node.op_type) for node in model.graph.node):
        for output in model.graph.output:
            if output.type.HasField("tensor_type") and not output.type.tensor_type.HasField(
                "shape"
            ):
                return  # The checker insists on this shape, which ONNX Runtime does not need.
        onnx.checker.check_model(model)


def _summary(error: Exception) -> str:
    return quoted(" ".join(str(error).split()), limit=400)[1:-1].replace('\\"', '"')
