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
    # This says why the model is still in an older opset than the operators are written for.
    conversion_error: str | None = None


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
        origins = Origins(model)
        tensors = _take_large_initializers(model.graph)
        _check(model)
        if model.functions:
            model = onnx.inliner.inline_local_functions(model, convert_version=True)
    except ONNX_ERRORS as error:
        raise ImportFailure(f"the model is not valid ONNX: {_summary(error)}") from None

    standard = (entry.version for entry in model.opset_import if entry.domain in ("", "ai.onnx"))
    opset, problem = next(standard, OPSET), None
    if opset > onnx.defs.onnx_opset_version():
        raise ImportFailure(f"the model's opset {opset} is newer than the package onnx. Upgrade it")
    if opset < OPSET:
        try:
            model, opset = onnx.version_converter.convert_version(model, OPSET), OPSET
        except ONNX_ERRORS as error:
            problem = f"onnx cannot convert the model from opset {opset}: {_summary(error)}"
    tensors |= {tensor.name: to_array(tensor) for tensor in model.graph.initializer}
    return ModelFile(model.graph, opset, tensors, origins, problem)


def to_array(tensor: onnx.TensorProto) -> Array:
    return widened(onnx.numpy_helper.to_array(tensor))


def widened(data: Array) -> Array:
    """Returns 16-bit real numbers as float32, in which the imported model computes."""
    return data.astype(np.float32) if data.dtype.name in ("float16", "bfloat16") else data


def _take_large_initializers(graph: onnx.GraphProto) -> dict[str, Array]:
    """Turns large initializers into inputs, since protobuf cannot copy more than 2 GB."""
    declared = {entry.name for entry in graph.input}
    tensors = {}
    for position, tensor in reversed(list(enumerate(graph.initializer))):
        if math.prod(tensor.dims) > LARGE:
            tensors[tensor.name] = to_array(tensor)
            if tensor.name not in declared:
                info = onnx.helper.make_tensor_value_info(
                    tensor.name, tensor.data_type, tensor.dims
                )
                graph.input.append(info)
            del graph.initializer[position]
    return tensors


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
