"""Translates LSTM and GRU, as Lamina's layers if their cells are PyTorch's."""

from dataclasses import replace

import numpy as np

from ..ir import layers, parts, views
from ..ir.arithmetic import along, apply, cast
from ..ir.value import Kind, Layer, Stored, Value, filled, uniform_value
from ..reading.node import Node, translates
from .unrolling import Recurrence, unroll

# These are the places in ONNX's order of the gates, in PyTorch's order.
GATES = {"LSTM": (0, 2, 3, 1), "GRU": (1, 0, 2)}


@translates("LSTM", "GRU")
def recurrent(node: Node) -> list[Value]:
    is_time_first = not node.attribute("layout", 0)

    def swapped(x: Value) -> Value:
        return views.move_axis(x, 1, 0) if is_time_first else x

    x = swapped(layers.with_static_extent(node.value(), 2, node.shape(1)[2]))
    directions, _, width = node.shape(2)
    lengths = cast(node.value(4), Kind.INT64) if node.has(4) else None
    if lengths and uniform_value(lengths) == x.shape[1]:
        lengths = None
    zeros = filled(0, Kind.REAL, (x.shape[0], directions, width))
    places = (5, 6) if node.proto.op_type == "LSTM" else (5,)
    states = [swapped(node.value(i)) if node.has(i) else zeros for i in places]

    recurrence = Recurrence(node, x, lengths, states)
    y, *finals = _as_layer(recurrence) or unroll(recurrence)
    return [views.permute(y, (1, 2, 0, 3)) if is_time_first else y, *map(swapped, finals)]


def _as_layer(recurrence: Recurrence) -> list[Value] | None:
    """Returns the outputs as (batch, time, directions, width), and the final states."""
    node, x, lengths, states = recurrence
    directions, _, width = node.shape(2)
    is_reversed = node.attribute("direction") == "reverse"
    needs_states = node.has_output(2)
    needs_states = needs_states or any(uniform_value(state) != 0 for state in states)
    if not recurrence.is_standard() or not node.is_constant(1, 2, 3):
        return None
    if lengths and (needs_states or is_reversed):
        return None

    weights = _weights(node)
    options = {"NumLayers": 1, "Bidirectional": directions == 2, "NoBias": not node.has(3)}
    layer = Layer(node.proto.op_type, {"width": width}, options, weights)
    x = along("flip", x, 1) if is_reversed else x
    shape = (*x.shape[:2], directions * width)
    if needs_states:
        states = [views.expand(state, (x.shape[0], directions, width)) for state in states]
        results = replace(layers.apply_layer(layer, [x, *states], shape), op="layer_with_state")
        shapes = enumerate([shape, *(state.shape for state in states)])
        y, *finals = (Value("get", (results,), s, Kind.REAL, {"position": i}) for i, s in shapes)
    else:
        y = layers.apply_layer(layer, [x, lengths] if lengths else [x], shape)
        finals = [_last_step(y, lengths, directions)]
    y = along("flip", y, 1) if is_reversed else y
    return [views.reshape(y, (*x.shape[:2], directions, width)), *finals]


def _last_step(y: Value, lengths: Value | None, directions: int) -> Value:
    both = y.shape[2]
    forward = parts.slice_(y, 2, 0, both // directions)
    if lengths:
        last = views.expand(
            views.unsqueeze(apply("sub", lengths, 1), 1, 2), (1, 1, both // directions)
        )
        ends = [parts.gather(forward, 1, last)]
    else:
        ends = [parts.slice_(forward, 1, -1)]
    if directions == 2:
        ends.append(parts.slice_(parts.slice_(y, 2, both // 2), 1, 0, 1))
    return parts.cat(ends, 1)


def _weights(node: Node) -> dict[str, Stored]:
    gates = GATES[node.proto.op_type]
    directions, _, width = node.shape(2)
    given = {
        "weight_ih": (node.stored(1), node.constant(1)),
        "weight_hh": (node.stored(2), node.constant(2)),
    }
    if node.has(3):
        halves = np.split(node.constant(3), 2, axis=1)
        given |= {"bias_ih": (node.stored(3), halves[0]), "bias_hh": (node.stored(3), halves[1])}
    weights = {}
    for name, (stored, data) in given.items():
        blocks = data.reshape(directions, len(gates), width, *data.shape[2:])[:, gates]
        for suffix, block in zip(("", "_reverse"), blocks, strict=False):
            weights[f"{name}_l0{suffix}"] = replace(stored, data=np.concatenate(block))
    return weights
