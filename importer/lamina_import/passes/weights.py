"""Moves the parameters that follow a layer into it, and decides what else a layer holds."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from ..ir import dims, layers
from ..ir.dims import Shape
from ..ir.value import Layer, Stored, Value, constant
from .algebra import either_order, number_in

CONVOLUTIONS = ("Conv1d", "Conv2d", "ConvTranspose2d")


def absorb(value: Value, uses: Counter[Value]) -> Value | None:
    for y, operand in _layers_combined(value, "mul", uses):
        is_bare = y.is_layer("LayerNorm", "RMSNorm") and not y["layer"].weights
        if is_bare and (weight := _parameter(operand, y)):
            lacks_bias = y.is_layer("LayerNorm")
            return layers.with_weights(y, {"weight": weight}, NoAffine=False, NoBias=lacks_bias)

    for y, operand in _layers_combined(value, "add", uses):
        if y["layer"].options.get("NoBias") and (bias := _parameter(operand, y)):
            return layers.with_weights(y, {"bias": bias}, NoBias=False)

    # A GroupNorm has both a weight and a bias, or neither.
    for scaled, shift in either_order(value, "add"):
        for y, scale in _layers_combined(scaled, "mul", uses):
            is_bare = y.is_layer("GroupNorm") and not y["layer"].weights and uses[scaled] == 1
            fits = is_bare and value.shape == y.shape
            if fits and (weight := _parameter(scale, y)) and (bias := _parameter(shift, y)):
                return layers.with_weights(y, {"weight": weight, "bias": bias}, NoAffine=False)
    return None


def _layers_combined(value: Value, op: str, uses: Counter[Value]) -> Iterator[tuple[Value, Value]]:
    """Yields an operand that is the only use of a layer's result, with the other operand."""
    for y, operand in either_order(value, op):
        if y.op == "layer" and uses[y] == 1 and y.shape == value.shape:
            yield y, operand


def _parameter(x: Value, y: Value) -> Stored | None:
    """Returns `x` in the shape of the weight or bias of the layer that gave `y`, if it is one."""
    layer: Layer = y["layer"]
    shape: Shape
    if layer.type in ("Linear", "LayerNorm", "RMSNorm"):
        shape, after = y.shape[layer.options.get("Dim", -1) :], 0
    elif layer.type in (*CONVOLUTIONS, "GroupNorm"):
        shape, after = y.shape[1:2], y.rank - 2
    else:
        return None
    if dims.with_rank(x.shape, y.rank) != dims.with_rank(shape + (1,) * after, y.rank):
        return None
    if layer.type == "Linear" and (number := number_in(x)) is not None:
        return Stored(np.full(shape, number), trained=True)
    x = x.inputs[0] if x.op == "reshape" else x
    if x.op != "constant" or not x["stored"].trained:
        return None
    stored: Stored = x["stored"]
    return replace(stored, data=stored.data.reshape(shape))


def restore_bias(value: Value, _: Counter[Value], lost: set[str]) -> Value | None:
    """torch.export leaves out a bias that is all zeros, as that of a new output layer may be."""
    if not value.is_layer("Linear", *CONVOLUTIONS) or not value["layer"].options["NoBias"]:
        return None
    layer: Layer = value["layer"]
    name = (layer.weights["weight"].name or "").removesuffix("weight") + "bias"
    bias = Stored(np.zeros(layer.sizes["width"], np.float32), name, trained=True)
    return layers.with_weights(value, {"bias": bias}, NoBias=False) if name in lost else None


def keep_filters_fixed(value: Value, _: Counter[Value]) -> Value | None:
    """A layer would train a filter that was a buffer, such as a blur, so that gets a function."""
    if not value.is_layer("Conv1d", "Conv2d") or value["layer"].weights["weight"].trained:
        return None
    return layers.as_function(value, map(constant, value["layer"].weights.values()))


def stack_recurrent_layers(value: Value, uses: Counter[Value]) -> Value | None:
    """Joins the nodes that one LSTM or GRU of several layers was exported as."""
    if not value.is_layer("LSTM", "GRU"):
        return None
    below, *lengths = value.inputs
    if not below.is_layer(value["layer"].type) or uses[below] > 1 or [*below.inputs[1:]] != lengths:
        return None
    top, stack = value["layer"], below["layer"]
    depth = stack.options["NumLayers"]
    if (top.sizes, top.options | {"NumLayers": depth}) != (stack.sizes, stack.options):
        return None
    if below.source and value.source and below.source.module != value.source.module:
        return None
    weights = {name.replace("_l0", f"_l{depth}"): each for name, each in top.weights.items()}
    options = stack.options | {"NumLayers": depth + 1}
    layer = replace(stack, options=options, weights=stack.weights | weights)
    return replace(below, attributes={"layer": layer})
