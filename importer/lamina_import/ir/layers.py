"""Builds applications of Lamina's layers."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

import numpy as np

from ..errors import Unsupported
from . import dims, views
from .arithmetic import cast
from .dims import Shape
from .value import Kind, Layer, Stored, Value

# These layers treat each position alike, so any of the leading axes may be their batch.
POSITIONWISE = ("Linear", "Embedding", "LayerNorm", "RMSNorm")
# Each of these layers has a function that takes the weights as operands.
WITH_FUNCTIONS = ("Linear", "Embedding", "Conv1d", "Conv2d")


def apply_layer(layer: Layer, inputs: Sequence[Value], shape: Shape) -> Value:
    """Applies a layer, which takes axis 0 of its inputs as a batch."""
    if not inputs[0].traced:
        raise Unsupported(f"Lamina's {layer.type} needs an input that is not a constant")
    if inputs[0].kind is not Kind.REAL and layer.type != "Embedding":
        raise Unsupported(f"Lamina's {layer.type} takes only real numbers")
    return Value("layer", tuple(inputs), tuple(map(dims.tidy, shape)), Kind.REAL, {"layer": layer})


def with_static_extent(x: Value, axis: int, extent: int) -> Value:
    """Returns `x` with the static extent that a layer's weights need on one axis."""
    axis %= x.rank
    dims.agree(x.shape[axis], extent)
    return views.reshape(x, dims.with_extent(x.shape, axis, extent))


def with_weights(x: Value, weights: dict[str, Stored], **options: bool) -> Value:
    """Returns the application of a layer with more weights, and other options."""
    layer: Layer = x["layer"]
    layer = replace(layer, options=layer.options | options, weights=layer.weights | weights)
    return replace(x, attributes={"layer": layer})


def as_function(x: Value, weights: Iterable[Value]) -> Value:
    """Returns the application of a layer as a call of its function, with these weights."""
    layer: Layer = x["layer"]
    inputs, function = (*x.inputs, *weights), layer.type.lower()
    if x.is_layer("Linear", "Embedding"):
        return Value(function, inputs, x.shape, x.kind)
    options = Layer(function, options=layer.options | {"NoBias": False})
    return Value("convolution", inputs, x.shape, x.kind, {"options": options})


def linear(x: Value, weight: Stored) -> Value:
    """Multiplies the last axis by a weight of (outputs, inputs)."""
    if x.rank == 1:
        return views.squeeze(linear(views.unsqueeze(x, 0), weight), 0)
    outputs, inputs = weight.data.shape
    layer = Layer("Linear", {"width": outputs}, {"NoBias": True}, {"weight": weight})
    return apply_layer(layer, [with_static_extent(x, -1, inputs)], (*x.shape[:-1], outputs))


def embedding(ids: Value, table: Stored) -> Value:
    rows, width = table.data.shape
    # ONNX does not record `padding_idx`, but only such a row is likely to be all zeros.
    (zeros,) = np.nonzero(~table.data.any(axis=1))
    options = {"PaddingIdx": int(zeros[0])} if len(zeros) == 1 and width > 1 else {}
    layer = Layer("Embedding", {"rows": rows, "width": width}, options, {"weight": table})
    batch = cast(views.with_rank(ids, 1), Kind.INT64)
    return views.reshape(apply_layer(layer, [batch], (*batch.shape, width)), (*ids.shape, width))


def norm(type_: str, x: Value, count: int, eps: float) -> Value:
    """Applies a `LayerNorm` or an `RMSNorm` without weights to the last `count` axes."""
    layer = Layer(type_, {}, {"Dim": -count, "Eps": eps, "NoAffine": True})
    batch = views.with_rank(x, count + 1)
    return views.reshape(apply_layer(layer, [batch], batch.shape), x.shape)


def group_norm(x: Value, groups: int, eps: float) -> Value:
    """Applies a `GroupNorm` without weights."""
    layer = Layer("GroupNorm", {"groups": groups}, {"Eps": eps, "NoAffine": True})
    return apply_layer(layer, [x], x.shape)
