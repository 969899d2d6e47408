"""Translates the normalisations.

Most are built without weights and then scaled and shifted, as a file that spells them out has them.
passes/weights.py moves the scale and the shift into the layer in both cases.
"""

import numpy as np

from ..ir import dims, layers, parts, views
from ..ir.arithmetic import apply, reduce
from ..ir.value import Layer, Value
from ..reading.node import Node, translates


def _per_channel(node: Node, position: int) -> Value:
    vector = node.value(position)
    return views.reshape(vector, vector.shape + (1,) * (len(node.shape()) - 2))


def _moments(x: Value, axes: list[int]) -> tuple[Value, Value]:
    mean = reduce("mean", x, axes)
    return mean, reduce("mean", apply("square", apply("sub", x, mean)), axes)


def _inverse_deviation(node: Node, variance: Value) -> Value:
    return apply("rsqrt", apply("add", variance, node.attribute("epsilon", 1e-5)))


def _affine(node: Node, y: Value) -> Value:
    return apply("add", apply("mul", y, _per_channel(node, 1)), _per_channel(node, 2))


@translates("LayerNormalization")
def layer_norm(node: Node) -> list[Value]:
    x = node.value()
    axes = list(range(node.axis(-1), x.rank))
    mean, variance = _moments(x, axes)
    inverse = _inverse_deviation(node, variance)
    y = apply("mul", apply("mul", apply("sub", x, mean), inverse), node.value(1))
    return [apply("add", y, node.value(2)) if node.has(2) else y, mean, inverse]


@translates("RMSNormalization")
def rms_norm(node: Node) -> Value:
    x = node.value()
    mean_square = reduce("mean", apply("square", x), range(node.axis(-1), x.rank))
    return apply("mul", apply("mul", x, _inverse_deviation(node, mean_square)), node.value(1))


@translates("InstanceNormalization")
def instance_norm(node: Node) -> Value:
    (channels,) = node.shape(1)
    x = layers.with_static_extent(node.value(), 1, channels)
    y = layers.group_norm(x, channels, node.attribute("epsilon", 1e-5))
    # PyTorch exports a GroupNorm as this operator, with ones and zeros that were no parameters.
    is_unnamed = node.is_constant(1, 2) and not node.stored(1).name
    if is_unnamed and np.all(node.constant(1) == 1) and np.all(node.constant(2) == 0):
        return y
    return _affine(node, y)


@translates("GroupNormalization")
def group_norm(node: Node) -> Value:
    x, groups = node.value(), node.attribute("num_groups")
    x = layers.with_static_extent(x, 1, node.shape(1)[0])
    dims.agree(x.shape[1] % groups, 0)
    return _affine(node, layers.group_norm(x, groups, node.attribute("epsilon", 1e-5)))


@translates("BatchNormalization")
def batch_norm(node: Node) -> list[Value]:
    x, momentum = node.value(), node.attribute("momentum", 0.9)
    is_training = node.attribute("training_mode")
    if node.is_constant(1, 2, 3, 4) and x.traced and not is_training:
        return [_batch_norm_layer(node, x, momentum)]

    mean, variance = _per_channel(node, 3), _per_channel(node, 4)
    running = []
    if is_training:
        mean, variance = _moments(x, [0, *range(2, x.rank)])
        for old, new in ((node.value(3), mean), (node.value(4), variance)):
            change = apply("mul", views.reshape(new, old.shape), 1 - momentum)
            running.append(apply("add", apply("mul", old, momentum), change))
    y = apply("mul", apply("sub", x, mean), _inverse_deviation(node, variance))
    return [_affine(node, y), *running]


def _batch_norm_layer(node: Node, x: Value, momentum: float) -> Value:
    names = ("weight", "bias", "running_mean", "running_var")
    weights = {name: node.stored(position) for position, name in enumerate(names, 1)}
    for stored in weights.values():
        x = layers.with_static_extent(x, 1, *stored.data.shape)
    options = {"Eps": node.attribute("epsilon", 1e-5), "Momentum": round(1 - momentum, 6)}
    layer = Layer("BatchNorm2d" if x.rank >= 4 else "BatchNorm1d", {}, options, weights)
    shape = (*x.shape[:3], dims.product(x.shape[3:])) if x.rank > 4 else x.shape
    return views.reshape(layers.apply_layer(layer, [views.reshape(x, shape)], shape), x.shape)


@translates("LRN")
def local_response_norm(node: Node) -> Value:
    x, count = node.value(), node.attribute("size")
    squares = parts.pad(apply("square", x), {1: ((count - 1) // 2, count // 2)})
    mean = views.squeeze(reduce("mean", parts.unfold(squares, 1, count, 1, 1), [-1]), -1)
    scaled = apply("mul", mean, node.attribute("alpha", 1e-4))
    divisor = apply("add", scaled, node.attribute("bias", 1.0))
    return apply("mul", x, apply("pow", divisor, -node.attribute("beta", 0.75)))
